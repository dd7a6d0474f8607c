"""Takes a reduced schema apart, for the formats whose arguments are not JSON and so need rules of our own."""

import re
from typing import Any

from llguidance import regex_to_lark

from inference.jobs import JsonSchema
from inference.runner.grammar.lark import ANYTHING, Regular, one_of
from inference.runner.grammar.schemas import DEFINITIONS, MAX_DEPTH, Unenforceable

MAX_SHAPES = 200
_ALL_TYPES = ("string", "number", "boolean", "null", "array", "object")
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}

_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP_YEAR = r"[1-9]\d(0[48]|[2468][048]|[13579][26])|2000"
_DATE = rf"([1-9]\d{{3}}-({_DAY})|({_LEAP_YEAR})-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_CLOCK_SPAN = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_LABEL = r"[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_GROUP = r"[\da-fA-F]{1,4}"
_STRING_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(\d+W|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_CLOCK_SPAN})?|{_CLOCK_SPAN})",
    "email": rf"[\w+-]+(\.[\w+-]+)*@{_LABEL}(\.{_LABEL})+",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": rf"{_GROUP}(:{_GROUP}){{7}}|({_GROUP}(:{_GROUP}){{0,3}})?::({_GROUP}(:{_GROUP}){{0,2}})?",
    "uri": r"[a-z][a-z\d+.-]*:([\w.~:/?@!$&'()*+,;=-]|%[\da-fA-F]{2})+(#[\w.~/-]*)?",
    "uuid": r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
}
_PATTERN_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def shapes(schema: Any, definitions: JsonSchema) -> list[JsonSchema]:
    """Alternatives that together mean the schema. Each has one `type` or an `enum`, and joins nothing."""
    found = []
    for branch in _branches(schema, definitions, 0):
        kinds = _types(branch)
        if "const" in branch or "enum" in branch:
            values = [branch["const"]] if "const" in branch else branch["enum"]
            fitting = [value for value in values if _fits(value, kinds)]
            found += [{"enum": fitting}] if fitting else []
        else:
            found += [branch | {"type": kind} for kind in kinds]
    return found


def string_conditions(shape: JsonSchema, *, strict: bool) -> list[Regular]:
    conditions = []
    if "minLength" in shape or "maxLength" in shape:
        most = int(shape["maxLength"]) if "maxLength" in shape else ""
        conditions.append(Regular(f"/(?s:.{{{int(shape.get('minLength', 0))},{most}}})/"))
    if "pattern" in shape:
        conditions.append(one_of(map(_searched, _top_level_alternatives(shape["pattern"]))))
    if shape.get("format") in _STRING_FORMATS:
        conditions.append(Regular(f"/{regex_to_lark(_STRING_FORMATS[shape['format']], 'dw')}/"))
    elif "format" in shape and strict:
        raise Unenforceable(f"the format {shape['format']!r} is not supported")
    return conditions


def _branches(schema: Any, definitions: JsonSchema, depth: int) -> list[JsonSchema]:
    if isinstance(schema, bool):
        return [{}] if schema else []
    if depth > MAX_DEPTH:
        raise Unenforceable("its references go round in a circle")
    own = {
        key: value for key, value in schema.items() if key not in ("$ref", "allOf", "anyOf", "oneOf", "$defs")
    }
    choices = [[part] for part in schema.get("allOf", ())] + [
        schema[k] for k in ("anyOf", "oneOf") if k in schema
    ]
    if "$ref" in schema:
        choices.append([definitions[schema["$ref"].removeprefix(DEFINITIONS)]])
    branches = [own]
    for choice in choices:
        options = [branch for part in choice for branch in _branches(part, definitions, depth + 1)]
        if len(branches) * len(options) > MAX_SHAPES:
            raise Unenforceable(f"one of its values has more than {MAX_SHAPES} alternatives")
        branches = [_both(one, other) for one in branches for other in options]
    return branches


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
    return [stated] if isinstance(stated, str) else list(stated)


def _includes(kinds: list[str], kind: str) -> bool:
    return kind in kinds or (kind == "integer" and "number" in kinds)


def _fits(value: Any, kinds: list[str]) -> bool:
    return _includes(kinds, _TYPE_OF.get(type(value), "null"))


def _top_level_alternatives(pattern: str) -> list[list[str]]:
    alternatives: list[list[str]] = [[]]
    depth = 0
    for part in _PATTERN_PART.findall(pattern):
        depth += (part == "(") - (part == ")")
        if part == "|" and not depth:
            alternatives.append([])
        else:
            alternatives[-1].append(part)
    return alternatives


def _searched(parts: list[str]) -> Regular:
    """A schema's pattern may match anywhere unless it is anchored, and a terminal must match the whole."""
    from_start, to_end = parts[:1] == ["^"], parts[-1:] == ["$"]
    body = regex_to_lark("".join(parts[from_start : len(parts) - to_end]), "dw")
    return Regular(f"{'' if from_start else ANYTHING} /({body})/ {'' if to_end else ANYTHING}")
