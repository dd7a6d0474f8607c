"""Rules for arguments that stand between tags, where a string has no quotes and no escapes."""

import json
from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.layouts import (
    NestedArguments,
    TaggedArguments,
)
from inference.runner.grammar.rules.lark import SPACE, Lark, Regular, exactly
from inference.runner.grammar.rules.members import ArgumentRules
from inference.runner.grammar.schemas.shapes import Shapes


class TaggedRules(ArgumentRules):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool, style: TaggedArguments) -> None:
        super().__init__(lark, shapes, strict)
        self._style = style

    def arguments(self, shape: JsonSchema) -> str:
        return self.members(shape, self._member, ())

    def _member(self, key: Regular, schema: Any) -> str:
        lark, style, tags = self.lark, self._style, self._style.tags
        # The space goes with the closer. Ahead of the call's own, the lexer could not leave it for a key.
        closer = [*lark.markup(tags.padding + tags.value_closer), SPACE]
        by_label: dict[str, list[str]] = {}
        for shape in self.possible(schema):
            for type, value in self.untyped(shape, tags.value_closer, *(tags.verbatim or ())[:1]):
                by_label.setdefault(style.after_key(type), []).append(lark.sequence(value, *closer))
            if tags.verbatim and shape.get("type") == "string":
                ((_, text),) = self.untyped(shape, tags.verbatim[1])
                before, after = map(lark.markup, tags.verbatim)
                # llguidance panics if a token is forced right after such text, so a space may come between.
                by_label[style.after_key("string")].append(
                    lark.sequence(*before, text, *after, SPACE, *closer)
                )
        markup = lark.markup if tags.label else lark.loose_markup  # A line break would end the key.
        opener, padding = lark.markup(style.before_key), lark.markup(tags.padding)
        return lark.rule(
            *(
                lark.sequence(*opener, key, *markup(after_key), *padding, lark.rule(*values))
                for after_key, values in by_label.items()
            )
        )


class ElementRules(ArgumentRules):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool, style: NestedArguments) -> None:
        super().__init__(lark, shapes, strict)
        self._style = style
        self._prefix = style.elements.prefix

    def arguments(self, shape: JsonSchema) -> str:
        return self.members(shape, self._element, ())

    def _element(self, key: Regular, schema: Any) -> str:
        """A rule cannot repeat a free key, so its closing tag may have any name. The parser allows that."""
        lark, known = self.lark, key + json.dumps(schema)
        if known not in self._rules:
            name = self._rules[known] = lark.name()  # Named first, since it may contain itself.
            opener, closer = ([*lark.markup(self._prefix + each), key, exactly(">")] for each in ("<", "</"))
            values = [value for shape in self.possible(schema) for value in self._values(shape)]
            lark.define(name, [lark.sequence(*opener, *value, *closer) for value in values])
        return self._rules[known]

    def _values(self, shape: JsonSchema) -> list[list[str]]:
        if shape.get("type") == "object":
            return [[self.arguments(shape)]]
        if shape.get("type") == "array":
            item = exactly(self._style.elements.item)
            return [[self.items(shape, lambda schema: self._element(item, schema), "")]]
        if "enum" in shape:
            return [self.lark.markup(self._style.write(value)) for value in shape["enum"]]
        return [[value] for _, value in self.untyped(shape, self._prefix)]
