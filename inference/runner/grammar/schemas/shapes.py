"""Splits a reduced schema into shapes: alternatives that each have one `type`, or an `enum`.

Formats whose arguments are not JSON need this, because their rules are written here and not by llguidance.
"""

from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.schemas.reduction import DEFINITIONS, JOINS, MAX_DEPTH, Unenforceable

MAX_STEPS = 20_000
MAX_VALUES = 2_000_000  # In all the alternatives, counted at each use.
_CHARACTERS_PER_VALUE = 16
_ALL_TYPES = ("string", "number", "boolean", "null", "array", "object")
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


class Shapes:
    """Finds the alternatives that together mean a subschema. Each has one `type`, or an `enum`."""

    def __init__(self, definitions: JsonSchema) -> None:
        self.definitions = definitions
        self._steps = 0
        self._values = 0

    def of(self, schema: Any) -> list[JsonSchema]:
        found: list[JsonSchema] = []
        for branch in self._branches(schema, 0):
            self._weigh(branch)
            kinds = _types(branch)
            if "const" in branch or "enum" in branch:
                values = [branch["const"]] if "const" in branch else branch["enum"]
                fitting = [value for value in values if _fits(value, kinds)]
                found += [{"enum": fitting}] if fitting else []
            else:
                found += [branch | {"type": kind} for kind in kinds]
        return found

    def _branches(self, schema: Any, depth: int) -> list[JsonSchema]:
        if isinstance(schema, bool):
            return [{}] if schema else []
        choices = [[part] for part in schema.get("allOf", ())]
        choices += [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]
        if "$ref" in schema:
            choices.append([self.definitions[schema["$ref"].removeprefix(DEFINITIONS)]])
        branches = [{key: value for key, value in schema.items() if key not in JOINS and key != "$defs"}]
        for choice in choices:
            self._spend(len(choice), depth)
            options = [branch for part in choice for branch in self._branches(part, depth + 1)]
            self._spend(len(branches) * len(options), depth)
            pairs = [[one, other] for one in branches for other in options]
            self._weigh(pairs)
            branches = [_both(one, other) for one, other in pairs]
        return branches

    def _spend(self, steps: int, depth: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS or depth > MAX_DEPTH:
            raise Unenforceable(
                "its $ref, anyOf and allOf combine in too many ways for this model's tool format"
            )

    def _weigh(self, value: Any) -> None:
        """One step may bring in a definition of any size, so steps alone do not bound the work."""
        pending = [value]
        while pending:
            value = pending.pop()
            if isinstance(value, str):
                self._values += len(value) // _CHARACTERS_PER_VALUE
            elif isinstance(value, dict | list):
                self._values += len(value)
                pending += [*value, *value.values()] if isinstance(value, dict) else value
            if self._values > MAX_VALUES:
                raise Unenforceable(
                    f"written out for this model's tool format, it has more than {MAX_VALUES} values"
                )


def _both(one: JsonSchema, other: JsonSchema) -> JsonSchema:
    both = one | other
    for key in one.keys() & other.keys() - {"properties"}:
        if key == "required":
            both[key] = list(dict.fromkeys(one[key] + other[key]))
        elif key == "type":
            kinds = dict.fromkeys(_types(one) + _types(other))
            both[key] = [
                kind for kind in kinds if _includes(_types(one), kind) and _includes(_types(other), kind)
            ]
        elif key in ("items", "additionalProperties"):
            both[key] = {"allOf": [one[key], other[key]]}
        elif key.startswith(("min", "max")):
            both[key] = (max if key.startswith("min") else min)(one[key], other[key])
        elif key in ("pattern", "allOf"):  # In a shape, `allOf` holds a string's further patterns.
            further = [{"pattern": one["pattern"]}] if "pattern" in one and "pattern" in other else []
            both["allOf"] = [*one.get("allOf", ()), *other.get("allOf", ()), *further]
        elif one[key] != other[key]:
            raise Unenforceable(f"it gives one value two different {key!r} keywords")
    if one and other and "properties" in both:
        names = one.get("properties", {}) | other.get("properties", {})
        both["properties"] = {name: {"allOf": [of_key(one, name), of_key(other, name)]} for name in names}
    return both


def of_key(shape: JsonSchema, name: str) -> Any:
    """The schema of an object's value under this key."""
    return shape.get("properties", {}).get(name, shape.get("additionalProperties", True))


def _types(schema: JsonSchema) -> list[str]:
    stated = schema.get("type", _ALL_TYPES)
    return [stated] if isinstance(stated, str) else list(dict.fromkeys(stated))


def _includes(kinds: list[str], kind: str) -> bool:
    return kind in kinds or (kind == "integer" and "number" in kinds)


def _fits(value: Any, kinds: list[str]) -> bool:
    return _includes(kinds, type_of(value))


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")
