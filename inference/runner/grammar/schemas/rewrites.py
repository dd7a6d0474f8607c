"""Rewrites the keywords that Zod and Pydantic emit into those that llguidance supports.

A rewrite never allows a value that the original schema forbids.
"""

import re
from collections.abc import Callable
from typing import Any

from inference.jobs import JsonSchema

KNOWN_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}
_FORMATS_WITHOUT_RULES = {"password", "binary", "path", "file-path", "directory-path"}
_HEX = "[0-9a-fA-F]"
_FORMATS_IN_OTHER_WORDS: dict[str, JsonSchema] = {
    **{
        f"uuid{n}": {"pattern": f"^{_HEX}{{8}}-{_HEX}{{4}}-{n}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}$"}
        for n in range(1, 9)
    },
    "base64": {"pattern": "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"},
    "base64url": {"pattern": "^([A-Za-z0-9_-]{4})*([A-Za-z0-9_-]{2}==|[A-Za-z0-9_-]{3}=)?$"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    "jwt": {"pattern": r"^[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*$"},
    "fraction": {"pattern": "^-?[0-9]+(/[1-9][0-9]*)?$"},
}
_ANNOTATIONS = {"title", "description", "default", "examples", "$comment", "$schema"}
_PATTERN_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|.", re.DOTALL)
_CHARACTER = r"(\\\W|[\w@ /:,])"
_DOUBLED = re.compile(rf"\.\*{_CHARACTER}\1")
_ONLY_FROM = re.compile(r"\^?\[((?!\^)(?:\\.|[^\]\\])+)\]\*\$")


def rewritten(schema: JsonSchema, follow: Callable[[Any], Any]) -> JsonSchema | bool:
    """One subschema, without looking into its parts. `follow` gives what a `$ref` points at."""
    if schema.get("not") in ({}, True):
        return False
    schema = dict(schema)
    if not schema.get("uniqueItems") or schema.get("maxItems") in (0, 1):
        schema.pop("uniqueItems", None)
    if "then" not in schema and "else" not in schema:
        schema.pop("if", None)
    for keyword in ("unevaluatedProperties", "unevaluatedItems", "dependentRequired", "dependencies"):
        if schema.get(keyword) in ({}, True):
            del schema[keyword]
    if "format" in schema:
        _rewrite_format(schema)
    if isinstance(schema.get("pattern"), str) and isinstance(schema.get("allOf", []), list):
        rest, conditions = _without_look_aheads(schema["pattern"])
        if conditions:
            schema["pattern"] = rest
            schema["allOf"] = [*schema.get("allOf", ()), *({"pattern": each} for each in conditions)]
    if "propertyNames" in schema:
        _rewrite_names(schema, follow)
    match schema:
        case {"oneOf": list(parts), "discriminator": {"propertyName": str(tag)}} if "required" not in schema:
            # Pydantic leaves a tag that has a default optional, though it cannot do without it.
            stated = (each.get("required") for each in map(follow, parts) if isinstance(each, dict))
            if not all(isinstance(names, list) and tag in names for names in stated):
                schema |= {"type": "object", "required": [tag]}
    return schema


def top_level_alternatives(pattern: str) -> list[list[str]]:
    alternatives: list[list[str]] = [[]]
    depth = 0
    for part in _PATTERN_PART.findall(pattern):
        depth += (part == "(") - (part == ")")
        if part == "|" and not depth:
            alternatives.append([])
        else:
            alternatives[-1].append(part)
    return alternatives


def _rewrite_format(schema: JsonSchema) -> None:
    name, parts = str(schema["format"]), schema.get("allOf")
    if name in KNOWN_FORMATS:
        return
    spelled_out = [schema, *(parts if isinstance(parts, list) else ())]
    # A pattern or a list of values says what the format means, and only strings have formats.
    if (
        name in _FORMATS_WITHOUT_RULES
        or schema.get("type") in ("integer", "number", "boolean", "array", "object")
        or any(isinstance(each, dict) and each.keys() & {"pattern", "enum", "const"} for each in spelled_out)
    ):
        del schema["format"]
    elif name in _FORMATS_IN_OTHER_WORDS and "anyOf" not in schema:
        del schema["format"]
        schema |= _FORMATS_IN_OTHER_WORDS[name]


def _without_look_aheads(pattern: str) -> tuple[str, list[str]]:
    """A look-ahead at the very start is a second pattern that the string must match."""
    parts, *others = top_level_alternatives(pattern)
    if others or parts[:1] != ["^"]:
        return pattern, []
    conditions, start, depth = [], 1, 0
    for end, part in enumerate(parts[1:], 1):
        if not depth and parts[end : end + 3] not in (["(", "?", "="], ["(", "?", "!"]):
            break
        depth += (part == "(") - (part == ")")
        if not depth:
            ahead = "".join(parts[start + 3 : end])
            condition = _from_start(ahead) if parts[start + 2] == "=" else _negated(ahead)
            if condition is None or parts[end + 1 : end + 2] in (["?"], ["*"], ["+"], ["{"]):
                return pattern, []
            conditions.append(condition)
            start = end + 1
    return "^" + "".join(parts[start:]), conditions


def _from_start(pattern: str) -> str:
    alternatives = ("".join(parts).removeprefix("^") for parts in top_level_alternatives(pattern))
    return "|".join(f"^{each}" for each in alternatives)


def _negated(ahead: str) -> str | None:
    """For the forms that are common: not this first, not this twice in a row, and not these alone."""
    if re.fullmatch(_CHARACTER, ahead):
        return f"^[^{ahead}]|^$"
    if doubled := _DOUBLED.fullmatch(ahead):
        return f"^([^{doubled[1]}]|{doubled[1]}[^{doubled[1]}])*{doubled[1]}?$"
    only = _ONLY_FROM.fullmatch(ahead)
    return only and f"[^{only[1]}]"


def _rewrite_names(schema: JsonSchema, follow: Callable[[Any], Any]) -> None:
    names = follow(schema["propertyNames"])
    if not (names is True or isinstance(names, dict)):
        return
    rules = {} if names is True else {key: each for key, each in names.items() if key not in _ANNOTATIONS}
    if rules.get("type") == "string":  # As every key is.
        del rules["type"]
    if rules and schema.keys() & {"properties", "patternProperties"}:
        return
    if rules:
        if not (allowed := _allowed_keys(rules)):
            return
        keyword, keys = allowed
        values = schema.get("additionalProperties", True)
        schema |= {keyword: dict.fromkeys(keys, values), "additionalProperties": False}
    del schema["propertyNames"]


def _allowed_keys(rules: JsonSchema) -> tuple[str, list[str]] | None:
    """As the keyword that can list them, and its names or patterns."""
    match rules:
        case {"enum": list(keys), **others} if not others:
            return "properties", [key for key in keys if isinstance(key, str)]
        case {"const": str(key), **others} if not others:
            return "properties", [key]
        case {"pattern": str(pattern), **others} if others.keys() <= {"format"}:
            return "patternProperties", [pattern]
        case {"format": "uuid", **others} if not others:
            return "patternProperties", [f"^{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}$"]
    if rules.keys() <= {"minLength", "maxLength"}:
        return "patternProperties", [rf"^[\s\S]{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}}$"]
    return None
