"""Rules for arguments in Gemma's and Python's notations."""

import json
from abc import abstractmethod
from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.layouts import (
    KeywordArguments,
    QuotedArguments,
)
from inference.runner.grammar.rules.lark import SPACE, Lark, Regular, exactly, one_of, text_without
from inference.runner.grammar.rules.members import ArgumentRules
from inference.runner.grammar.rules.strings import string_conditions
from inference.runner.grammar.schemas.shapes import Shapes

_COMMA = (SPACE, exactly(","), SPACE)


class _Nested(ArgumentRules):
    """Values that nest as JSON's do, with other spellings for keys, strings and constants."""

    @abstractmethod
    def key(self, key: Regular) -> list[str]: ...

    @abstractmethod
    def string(self, shape: JsonSchema) -> str: ...

    @abstractmethod
    def constants(self, values: list[Any]) -> list[str]: ...

    def value(self, schema: Any) -> str:
        key = json.dumps(schema)
        if key not in self._rules:
            name = self._rules[key] = self.lark.name()  # Named first, since it may contain itself.
            self.lark.define(
                name, [option for shape in self.possible(schema) for option in self._options(shape)]
            )
        return self._rules[key]

    def object(self, shape: JsonSchema) -> str:
        def member(key: Regular, schema: Any) -> str:
            return self.lark.rule(self.lark.sequence(*self.key(key), exactly(":"), SPACE, self.value(schema)))

        return self.enclosed("{", self.members(shape, member, _COMMA), "}")

    def enclosed(self, opener: str, rule: str, closer: str) -> str:
        return self.lark.sequence(exactly(opener), SPACE, rule, SPACE, exactly(closer))

    def _options(self, shape: JsonSchema) -> list[str]:
        match shape.get("type"):
            case None:
                return self.constants(shape["enum"])
            case "boolean":
                return self.constants([True, False])
            case "null":
                return self.constants([None])
            case "string":
                return [self.string(shape)]
            case "object":
                return [self.object(shape)]
            case "array":
                return [self.enclosed("[", self.items(shape, self.value, self.lark.sequence(*_COMMA)), "]")]
        return [self.json(shape)]


class QuotedRules(_Nested):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool, style: QuotedArguments) -> None:
        super().__init__(lark, shapes, strict)
        self._style = style

    def arguments(self, shape: JsonSchema) -> str:
        return self.object(shape)

    def key(self, key: Regular) -> list[str]:
        return [key]

    def string(self, shape: JsonSchema) -> str:
        return self._quoted(
            text_without([exactly(self._style.quote)], *string_conditions(shape, strict=self.strict))
        )

    def constants(self, values: list[Any]) -> list[str]:
        strings = [exactly(value) for value in values if isinstance(value, str)]
        others = [self._style.write(value) for value in values if not isinstance(value, str)]
        quoted = [self._quoted(one_of(strings))] if strings else []
        return quoted + [self.lark.sequence(*self.lark.markup(text)) for text in others]

    def _quoted(self, text: Regular) -> str:
        quote = self.lark.markup(self._style.quote)
        return self.lark.sequence(*quote, text, *quote)


class KeywordRules(_Nested):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool, style: KeywordArguments) -> None:
        super().__init__(lark, shapes, strict)
        self._style = style

    def arguments(self, shape: JsonSchema) -> str:
        def member(key: Regular, schema: Any) -> str:
            return self.lark.rule(self.lark.sequence(key, exactly("="), self.value(schema)))

        return self.enclosed("(", self.members(shape, member, _COMMA), ")")

    def key(self, key: Regular) -> list[str]:
        return [exactly('"'), key, exactly('"')]

    def string(self, shape: JsonSchema) -> str:
        return self.json(shape)

    def constants(self, values: list[Any]) -> list[str]:
        # Models write Python's constants, and JSON's inside a dict.
        spellings = [
            text
            for value in values
            for text in (self._style.literal(value), json.dumps(value, ensure_ascii=False))
        ]
        return [self.lark.sequence(one_of(map(exactly, dict.fromkeys(spellings))))]
