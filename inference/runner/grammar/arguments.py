"""Rules for a tool's arguments, in each of the ways in which formats write them.

llguidance compiles JSON itself. For the other ways, objects, arrays and raw strings get rules here, and
their keys may come in any order, since some models sort them.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.lark import SPACE, Lark, Regular, exactly, one_of, text_without
from inference.runner.grammar.layouts import (
    Arguments,
    JsonArguments,
    KeywordArguments,
    QuotedArguments,
    TaggedArguments,
)
from inference.runner.grammar.schemas import Unenforceable
from inference.runner.grammar.shapes import Shapes, of_key
from inference.runner.grammar.strings import string_conditions

TRACKED_KEYS = 64  # A rule remembers which keys have come in the bits of its one parameter.
_FREE_KEY = Regular("/[a-zA-Z_][a-zA-Z0-9_]{0,63}/")
_COMMA = (SPACE, exactly(","), SPACE)
_UNSUPPORTED = ("patternProperties", "minProperties", "maxProperties")

Member = Callable[[Regular, Any], str]  # Gives the rule for a key and the schema of its value.


def arguments_rule(lark: Lark, style: Arguments, schema: JsonSchema, *, strict: bool) -> str:
    if isinstance(style, JsonArguments):
        return lark.json(schema, strict=strict)
    shapes = Shapes(schema.get("$defs", {}))
    compiler: _Compiler
    if isinstance(style, TaggedArguments):
        compiler = _Tagged(lark, shapes, strict, style)
    elif isinstance(style, QuotedArguments):
        compiler = _Quoted(lark, shapes, strict, style)
    else:
        compiler = _Keywords(lark, shapes, strict, style)
    objects = [shape for shape in shapes.of(schema) if shape.get("type") == "object"]
    if not objects:
        raise Unenforceable("it must describe an object by its properties")
    return lark.rule(*map(compiler.arguments, objects))


class _Compiler(ABC):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool) -> None:
        self.lark = lark
        self.shapes = shapes
        self.strict = strict

    @abstractmethod
    def arguments(self, shape: JsonSchema) -> str: ...

    def members(self, shape: JsonSchema, member: Member, separator: tuple[str, ...]) -> str:
        for keyword in _UNSUPPORTED:
            if keyword in shape and self.strict:
                raise Unenforceable(f"{keyword!r} is not supported in this model's tool format")
        required = list(dict.fromkeys(shape.get("required", ())))
        if not self.strict:
            required = required[:TRACKED_KEYS]
        if len(required) > TRACKED_KEYS:
            raise Unenforceable(f"this model's tool format allows {TRACKED_KEYS} required keys in an object")
        names = list(dict.fromkeys([*required, *shape.get("properties", ())]))
        possible = [name for name in names if name in required or self.shapes.of(of_key(shape, name))]
        rules = [member(exactly(name), of_key(shape, name)) for name in possible]
        tracked, repeatable = rules[:TRACKED_KEYS], rules[TRACKED_KEYS:]
        others = shape.get("additionalProperties", True)
        if self.shapes.of(others):
            key = Regular(f"({_FREE_KEY} & ~{one_of(map(exactly, names))})") if names else _FREE_KEY
            repeatable.append(member(key, others))
        return self._any_order(tracked, len(required), repeatable, self.lark.sequence(*separator))

    def _any_order(self, tracked: list[str], required: int, repeatable: list[str], separator: str) -> str:
        if not tracked:
            member = f"({' | '.join(repeatable)})"
            return self.lark.rule(f"({member} ({separator} {member})*)?" if repeatable else '""')
        first, more = self.lark.name(), self.lark.name()
        end = f'"" %if is_ones([0:{required}])' if required else '""'
        steps = [f"{rule} {more}::set_bit({bit}) %if bit_clear({bit})" for bit, rule in enumerate(tracked)]
        steps += [f"{rule} {more}::_" for rule in repeatable]
        self.lark.define(f"{first}::_", [end, *steps])
        self.lark.define(f"{more}::_", [end, *(f"{separator} {step}" for step in steps)])
        return self.lark.rule(f"{first}::0x0")

    def json(self, shape: JsonSchema) -> str:
        needed = {"$defs": self.shapes.definitions} if '"$ref"' in json.dumps(shape) else {}
        return self.lark.json(shape | needed, strict=self.strict)

    def possible(self, schema: Any) -> list[JsonSchema]:
        found = self.shapes.of(schema)
        if not found:
            raise Unenforceable("one of its values can be nothing at all")
        return found


class _Tagged(_Compiler):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool, style: TaggedArguments) -> None:
        super().__init__(lark, shapes, strict)
        self._style = style

    def arguments(self, shape: JsonSchema) -> str:
        return self.members(shape, self._member, (SPACE,))

    def _member(self, key: Regular, schema: Any) -> str:
        lark, style = self.lark, self._style
        tags = style.after_key.rstrip()  # Whitespace that touches the value is exact.
        after_key = [*lark.loose_markup(tags), *lark.markup(style.after_key.removeprefix(tags))]
        closer = lark.markup(style.after_value)
        values = [
            lark.sequence(value, *closer) for shape in self.possible(schema) for value in self._values(shape)
        ]
        return lark.rule(lark.sequence(*lark.markup(style.before_key), key, *after_key, lark.rule(*values)))

    def _values(self, shape: JsonSchema) -> list[str]:
        if "enum" in shape:
            texts = (each if isinstance(each, str) else json.dumps(each) for each in shape["enum"])
            return [one_of(map(exactly, texts))]
        if shape["type"] == "string":
            conditions = string_conditions(shape, strict=self.strict)
            return [text_without([exactly(self._style.after_value.strip())], *conditions)]
        return [self.json(shape)]


class _Nested(_Compiler):
    """Values that nest as JSON's do, with other spellings for keys, strings and constants."""

    def __init__(self, lark: Lark, shapes: Shapes, strict: bool) -> None:
        super().__init__(lark, shapes, strict)
        self._rules: dict[str, str] = {}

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
                return [self.enclosed("[", self._items(shape), "]")]
        return [self.json(shape)]

    def _items(self, shape: JsonSchema) -> str:
        comma = self.lark.sequence(*_COMMA)
        fixed, others = shape.get("prefixItems", []), shape.get("items", True)
        least, most = int(shape.get("minItems", 0)), shape.get("maxItems")
        if not self.shapes.of(others):
            most = len(fixed) if most is None else min(most, len(fixed))
        if most == 0:
            return '""'
        fixed = (fixed or [others])[: None if most is None else int(most)]
        rest = ""
        if most is None or most > len(fixed):
            counts = f"{max(least - len(fixed), 0)},{'' if most is None else int(most) - len(fixed)}"
            rest = f"({comma} {self.value(others)}){{{counts}}}"
        for index in reversed(range(len(fixed))):
            item = f"{comma if index else ''} {self.value(fixed[index])} {rest}"
            rest = self.lark.rule(item if index < least else f"({item})?")
        return rest


class _Quoted(_Nested):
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


class _Keywords(_Nested):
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
