"""What the rules for all arguments that are not JSON share: an object's members, and an array's items."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.rules.lark import Lark, Regular, exactly, one_of, text_without
from inference.runner.grammar.rules.strings import string_conditions
from inference.runner.grammar.schemas.reduction import Unenforceable
from inference.runner.grammar.schemas.shapes import Shapes, of_key, type_of

TRACKED_KEYS = 64  # A rule remembers which keys have come in the bits of its one parameter.
_FREE_KEY = Regular("/[a-zA-Z_][a-zA-Z0-9_]{0,63}/")
_UNSUPPORTED = ("patternProperties", "minProperties", "maxProperties")

Member = Callable[[Regular, Any], str]  # Gives the rule for a key and the schema of its value.


class ArgumentRules(ABC):
    def __init__(self, lark: Lark, shapes: Shapes, strict: bool) -> None:
        self.lark = lark
        self.shapes = shapes
        self.strict = strict
        self._rules: dict[str, str] = {}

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

    def items(self, shape: JsonSchema, value: Callable[[Any], str], comma: str) -> str:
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
            rest = f"({comma} {value(others)}){{{counts}}}"
        for index in reversed(range(len(fixed))):
            item = f"{comma if index else ''} {value(fixed[index])} {rest}"
            rest = self.lark.rule(item if index < least else f"({item})?")
        return rest

    def untyped(self, shape: JsonSchema, *forbidden: str) -> list[tuple[str, str]]:
        """The types of a value that has no quotes, each with its piece."""
        if "enum" in shape:
            texts: dict[str, list[Regular]] = {}
            for each in shape["enum"]:
                texts.setdefault(type_of(each), []).append(
                    exactly(each if isinstance(each, str) else json.dumps(each))
                )
            return [(type, one_of(options)) for type, options in texts.items()]
        if shape["type"] == "string":
            conditions = string_conditions(shape, strict=self.strict)
            return [("string", text_without(map(exactly, forbidden), *conditions))]
        return [(shape["type"], self.json(shape))]

    def json(self, shape: JsonSchema) -> str:
        needed = {"$defs": self.shapes.definitions} if '"$ref"' in json.dumps(shape) else {}
        return self.lark.json(shape | needed, strict=self.strict)

    def possible(self, schema: Any) -> list[JsonSchema]:
        found = self.shapes.of(schema)
        if not found:
            raise Unenforceable("one of its values can be nothing at all")
        return found
