"""The little of JSON Schema that parsing needs: which types an argument may have, and whether a call fits.

Schemas come from clients, so nothing here trusts their shape, runs their patterns or fetches a reference.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

Node = Mapping[str, Any]

ANY_TYPE = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})

_TYPE_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}
# Schemas that were generated from Python signatures often keep Python's names.
_TYPE_ALIASES = {python.__name__: name for python, name in _TYPE_NAMES.items()} | {t: t for t in ANY_TYPE}
_PLAIN = {"type", "description", "title", "default"}  # With no other keyword, only the type can be wrong.
_COMBINERS = {"anyOf", "oneOf", "allOf", "$ref"}
_MAX_BRANCHES = 1000
_MAX_REFERENCE = 1000
_MAX_DEPTH = 64
_STEPS_PER_CHARACTER = 8
_MIN_STEPS = 4000


class Schema:
    """The schema of one tool's parameters or, given the `nodes` that apply to it, of a value within them."""

    def __init__(self, root: object, nodes: list[Any] | None = None) -> None:
        self._root = root
        self._nodes = [root] if nodes is None else nodes
        self._steps = 0
        self._members: dict[str | None, Schema] = {}  # All undeclared keys share one, under None.

    def declares(self, key: str) -> bool:
        return key in self.keys

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for branch in self._own_branches for key in _mapping(branch, "properties"))

    def mentions(self, key: str) -> bool:
        """Whether an object at any depth declares the key."""
        return key in self._all_keys

    def member(self, key: str) -> "Schema":
        declared = key if key in self.keys else None
        if declared not in self._members:
            self._members[declared] = self._member(declared)
        return self._members[declared]

    def _member(self, key: str | None) -> "Schema":
        branches = self._own_branches
        if key is not None:
            nodes = [_mapping(branch, "properties").get(key) for branch in branches]
        else:
            nodes = [branch.get("additionalProperties") for branch in branches]
            nodes += [node for branch in branches for node in _mapping(branch, "patternProperties").values()]
        return Schema(self._root, nodes)

    def item(self, index: int) -> "Schema":
        return Schema(self._root, [_item(branch, index) for branch in self._own_branches])

    @cached_property
    def allowed(self) -> frozenset[str]:
        """The types that the value may have: all of them, if the schema does not say."""
        return frozenset(name for node in self._own_branches for name in _implied_types(node)) or ANY_TYPE

    def types(self, key: str) -> frozenset[str]:
        return self.member(key).allowed

    def violation(self, arguments: str) -> str | None:
        """The first way in which a JSON object breaks the schema, if it does."""
        self._steps = _MIN_STEPS + _STEPS_PER_CHARACTER * len(arguments)
        try:
            return self._check(json.loads(arguments), self._root, "arguments", 0)
        except (ValueError, RecursionError):  # Thousands of digits, or of brackets.
            return None

    @cached_property
    def _own_branches(self) -> list[Node]:
        return list(self._branches(list(self._nodes)))

    @cached_property
    def _all_keys(self) -> set[str]:
        keys: set[str] = set()
        pending = [self._root]
        for node in self._branches(pending):
            keys.update(properties := _mapping(node, "properties"))
            pending += [*properties.values(), node.get("items"), node.get("additionalProperties")]
        return keys

    def _branches(self, nodes: list[Any]) -> Iterator[Node]:
        """The nodes, and all that they refer to or combine, once each."""
        seen: set[int] = set()
        while nodes and len(seen) < _MAX_BRANCHES:
            node = nodes.pop()
            if isinstance(node, Mapping) and id(node) not in seen:
                seen.add(id(node))
                yield node
                nodes += [self._referent(node), node.get("then"), node.get("else")]
                nodes += [*_list(node, "anyOf"), *_list(node, "oneOf"), *_list(node, "allOf")]

    def _referent(self, node: Node) -> object:
        reference = node.get("$ref")
        if (
            not isinstance(reference, str)
            or len(reference) > _MAX_REFERENCE
            or reference[:2] not in ("#", "#/")
        ):
            return None
        target = self._root
        for escaped in reference.split("/")[1:]:
            part = unquote(escaped).replace("~1", "/").replace("~0", "~")
            if isinstance(target, list) and part.isdecimal() and int(part) < len(target):
                target = target[int(part)]
            else:
                target = target.get(part) if isinstance(target, Mapping) else None
        return target

    def _check(self, value: object, node: object, path: str, depth: int) -> str | None:
        # What is too deep or too costly to check gets the benefit of the doubt.
        self._steps -= 1
        if self._steps < 0 or depth > _MAX_DEPTH:
            return None
        if not isinstance(node, Mapping) or (value is None and node.get("nullable")):
            return f"{path} is not allowed" if node is False else None
        if node.keys() <= _PLAIN and node.get("type") == _TYPE_NAMES.get(type(value), ""):
            return None  # Most values end here.
        self._steps -= len(_choices(node)) + len(_list(node, "required")) + len(_list(node, "type"))
        if fault := _own_fault(value, node):
            return f"{path} {fault}"
        also = []
        if node.keys() & _COMBINERS:
            for options in (_list(node, "anyOf"), _list(node, "oneOf")):
                if options and all(self._check(value, option, path, depth + 1) for option in options):
                    return f"{path} fits none of its alternatives"
            also = [(value, other, path) for other in (self._referent(node), *_list(node, "allOf")) if other]
        for part, part_node, part_path in (*also, *_children(value, node, path)):
            if fault := self._check(part, part_node, part_path, depth + 1):
                return fault
        return None


def _own_fault(value: object, node: Node) -> str | None:
    if (declared := _declared_types(node)) and not declared & types_of(value):
        return f"must be {' or '.join(sorted(declared))}"
    if (choices := _choices(node)) and not any(
        c == value and types_of(c) == types_of(value) for c in choices
    ):
        return "is none of the allowed values"
    if isinstance(value, dict):
        missing = (key for key in _list(node, "required") if isinstance(key, str) and key not in value)
        return next((f"lacks {key}" for key in missing), None)
    return None


def _children(value: object, node: Node, path: str) -> Iterator[tuple[object, object, str]]:
    if isinstance(value, dict):
        others = None if "patternProperties" in node else node.get("additionalProperties")
        properties = _mapping(node, "properties")
        for key, member in value.items():
            yield member, properties.get(key, others), f"{path}.{key[:64]}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield item, _item(node, index), f"{path}[{index}]"


def _item(node: Node, index: int) -> object:
    prefix = _list(node, "prefixItems")
    return prefix[index] if index < len(prefix) else node.get("items")


def types_of(value: object) -> set[str]:
    """The types that a decoded JSON value belongs to."""
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return {"integer", "number"}
    return {_TYPE_NAMES.get(type(value), "object")}


def _declared_types(node: Node) -> set[str]:
    names = _list(node, "type") or [node.get("type")]
    return {_TYPE_ALIASES[n.lower()] for n in names if isinstance(n, str) and n.lower() in _TYPE_ALIASES}


def _implied_types(node: Node) -> set[str]:
    types = _declared_types(node) or {name for choice in _choices(node) for name in types_of(choice)}
    if not types:
        types = {name for keyword, name in (("properties", "object"), ("items", "array")) if keyword in node}
    return types | {"null"} if node.get("nullable") else types


def _choices(node: Node) -> list[Any]:
    return [node["const"]] if "const" in node else _list(node, "enum")


def _list(node: Node, keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []


def _mapping(node: Node, keyword: str) -> Node:
    value = node.get(keyword)
    return value if isinstance(value, Mapping) else {}
