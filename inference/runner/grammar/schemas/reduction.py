"""Reduces a client's JSON Schema to the keywords that decide whether a value is valid.

In the result, every `$ref` names an entry of its own `$defs`, some finite value fits, and the size is within
the limits below. Otherwise `Unenforceable` says why. Nothing is ever fetched.
"""

from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from inference.jobs import JsonSchema
from inference.runner.grammar.schemas.ecmascript import in_rust_syntax
from inference.runner.grammar.schemas.quoting import safe_to_quote
from inference.runner.grammar.schemas.rewrites import rewritten

MAX_PARTS = 10_000
MAX_DEPTH = 40
MAX_REFERENCES = 500
MAX_OPTIONAL_KEYS = 500  # Of one object. The work for each token grows with them.
DEFINITIONS = "#/$defs/"

ONE_SCHEMA = {"items", "additionalProperties", "additionalItems", "contains", "propertyNames", "not", "if"}
MANY_SCHEMAS = {"anyOf", "oneOf", "allOf", "prefixItems"}
NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
# All else is annotation, by the specification, and that includes llguidance's own `x-guidance`.
_ASSERTIONS = {
    *("type", "enum", "const", "required", "minProperties", "maxProperties", "dependentRequired"),
    *("minItems", "maxItems", "uniqueItems", "minLength", "maxLength", "pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "dependencies"),
    *("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"),
}
JOINS = {"anyOf", "oneOf", "allOf", "$ref"}
_NEED_MORE_KEYS = {"additionalProperties", "patternProperties", "minProperties", *JOINS}


class Unenforceable(Exception):
    """The message says why, to the schema's author."""


def reduced(schema: JsonSchema, *, strict: bool) -> JsonSchema:
    """Every `$ref` of the result names an entry of its own `$defs`. Nothing is ever fetched."""
    reducer = _Reducer(schema, strict)
    result = reducer.reduce(schema)
    if result is False:
        raise Unenforceable("no value fits it")
    definitions: JsonSchema = {}
    while len(definitions) < len(reducer.targets):  # Each may bring more.
        target, joined = reducer.targets[len(definitions)]
        definitions[str(len(definitions))] = reducer.reduce(target, joined=joined)
    if not _can_end(result, definitions):
        raise Unenforceable("its references go round in a circle that no value could leave")
    return {**result, "$defs": definitions} if definitions else dict(result)


class _Reducer:
    def __init__(self, root: JsonSchema, strict: bool) -> None:
        self._root = root
        self._strict = strict
        self._parts = 0
        self._numbers: dict[tuple[str, bool], int] = {}
        self.targets: list[tuple[Any, bool]] = []

    def reduce(self, schema: Any, depth: int = 0, *, joined: bool = False) -> Any:
        """`joined` says that other schemas describe the same value."""
        self._parts += 1
        if self._parts > MAX_PARTS or depth > MAX_DEPTH:
            raise Unenforceable(f"it has more than {MAX_PARTS} subschemas or {MAX_DEPTH} levels")
        if isinstance(schema, dict):
            schema = rewritten(schema, self._follow)
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise Unenforceable(f"a subschema must be an object, and one is {str(schema)[:40]!r}")
        joins = len(schema.keys() & JOINS)
        crowded = joined or joins > 1 or bool(joins and schema.keys() & {"properties", "required"})
        result: JsonSchema = {}
        for keyword, value in schema.items():
            result |= self._keyword(keyword, value, depth + 1, crowded)
        required = result.get("required", [])
        _expect("required", required, list)
        if len(result.get("properties", ())) - len(required) > MAX_OPTIONAL_KEYS:
            raise Unenforceable(f"an object has more than {MAX_OPTIONAL_KEYS} optional properties")
        if not joined and _lists_all_its_keys(result):
            # Allowed or not, invented keys help nobody, and a weak model never stops inventing them.
            result["additionalProperties"] = False
        return result

    def _keyword(self, keyword: str, value: Any, depth: int, crowded: bool) -> JsonSchema:
        if keyword == "$ref":
            return self._reference(value, crowded)
        if keyword in MANY_SCHEMAS or (keyword == "items" and isinstance(value, list)):
            _expect(keyword, value, list)
            joined = keyword in JOINS and (crowded or (keyword == "allOf" and len(value) > 1))
            parts = [self.reduce(part, depth, joined=joined) for part in value]
            return {"prefixItems" if keyword == "items" else keyword: parts}
        if keyword in NAMED_SCHEMAS:
            _expect(keyword, value, dict)
            if keyword == "patternProperties":
                value = {safe_to_quote(in_rust_syntax(name)): part for name, part in value.items()}
            return {keyword: {name: self.reduce(part, depth, joined=crowded) for name, part in value.items()}}
        if keyword == "pattern" and isinstance(value, str):
            return {keyword: safe_to_quote(in_rust_syntax(value))}
        if keyword in ONE_SCHEMA:
            return {keyword: self.reduce(value, depth)}
        return {keyword: value} if keyword in _ASSERTIONS else {}

    def _follow(self, schema: Any) -> Any:
        match schema:
            case {"$ref": str(reference), **others} if not others:
                with suppress(Unenforceable):
                    return _resolve(reference, self._root)
        return schema

    def _reference(self, reference: Any, joined: bool) -> JsonSchema:
        key = (str(reference), joined)
        if key not in self._numbers:
            try:
                target = _resolve(key[0], self._root)
            except Unenforceable:
                if self._strict:
                    raise
                return {}
            if len(self.targets) == MAX_REFERENCES:
                raise Unenforceable(f"it refers to more than {MAX_REFERENCES} definitions")
            self._numbers[key] = len(self.targets)
            self.targets.append((target, joined))
        return {"$ref": f"{DEFINITIONS}{self._numbers[key]}"}


def _resolve(reference: str, root: JsonSchema) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise Unenforceable(
            f"$ref {reference[:200]!r} is never fetched: only '#/...' within the schema works"
        )
    target: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            target = target[
                int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, TypeError, ValueError):
        raise Unenforceable(f"$ref {reference[:200]!r} points at nothing") from None
    return target


def _lists_all_its_keys(schema: JsonSchema) -> bool:
    properties, required = schema.get("properties"), schema.get("required", [])
    if not properties or schema.keys() & _NEED_MORE_KEYS:
        return False
    return all(isinstance(name, str) and name in properties for name in required)


def _can_end(root: Any, definitions: JsonSchema) -> bool:
    """Whether some finite value fits it. Works up from the leaves, so that no part is judged twice."""
    unmet: dict[int, set[int]] = {}  # The numbers of each schema's open needs, by its id.
    meets = defaultdict[int, list[tuple[int, int]]](list)
    pending = [root]
    while pending:
        schema = pending.pop()
        if id(schema) not in unmet:
            needs = _needs(schema, definitions)
            unmet[id(schema)] = set(range(len(needs)))
            for number, parts in enumerate(needs):
                pending += parts
                for part in parts:
                    meets[id(part)].append((id(schema), number))
    ending = [key for key, numbers in unmet.items() if not numbers]
    while ending:
        for owner, number in meets[ending.pop()]:
            if unmet[owner] == {number}:
                ending.append(owner)
            unmet[owner].discard(number)
    return not unmet[id(root)]


def _needs(schema: Any, definitions: JsonSchema) -> list[list[Any]]:
    """A schema can end if one part in each of these lists can."""
    if isinstance(schema, bool):
        return []
    needs = [[part] for part in schema.get("allOf", ())]
    needs += [schema[keyword] for keyword in ("anyOf", "oneOf") if schema.get(keyword)]
    if "$ref" in schema:
        needs.append([definitions[schema["$ref"].removeprefix(DEFINITIONS)]])
    if schema.get("type") == "object":
        required = set(map(str, schema.get("required", ())))
        needs += [[part] for name, part in schema.get("properties", {}).items() if name in required]
    if schema.get("type") == "array" and schema.get("minItems") and "prefixItems" not in schema:
        needs.append([schema.get("items", True)])
    return needs


def _expect(keyword: str, value: Any, kind: type[list[Any] | dict[str, Any]]) -> None:
    if not isinstance(value, kind):
        raise Unenforceable(f"{keyword!r} must be {'an array' if kind is list else 'an object'}")
