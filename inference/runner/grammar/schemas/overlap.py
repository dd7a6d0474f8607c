"""Bounds the patterns that one string must match together.

To follow several patterns at once, llguidance multiplies out their branches, and looks at its fuel only
afterwards. It does so lazily, so a schema that compiles at once can explode in the middle of a reply, on the
generating thread, where nothing can stop it. So the product is estimated beforehand, from above.
"""

import functools
from typing import Any

from inference.jobs import JsonSchema
from inference.runner.grammar.schemas.reduction import DEFINITIONS, Unenforceable

MAX_BRANCHES = 10_000

# For each string within a value, by the last key that leads to it: its patterns, and their branches' product.
Overlaps = dict[str, tuple[int, int]]
_ITSELF, _ANY_KEY = "", "*"
_NONE = (0, 1)


def check_overlap(reduced: JsonSchema) -> None:
    followed: dict[str, Overlaps] = {}

    def of(schema: Any) -> Overlaps:
        if not isinstance(schema, dict):
            return {}
        members = [(f".{name}", part) for name, part in schema.get("properties", {}).items()]
        rest = [schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())]
        together = [
            _either(
                [_under(key, of(part)) for key, part in [*members, *((_ANY_KEY, part) for part in rest)]]
            ),
            _either([_under(_ANY_KEY, of(part)) for part in schema.get("patternProperties", {}).values()]),
            *(_either(list(map(of, schema.get(keyword, ())))) for keyword in ("anyOf", "oneOf")),
            *map(of, schema.get("allOf", ())),
        ]
        if isinstance(pattern := schema.get("pattern"), str):
            together.append({_ITSELF: (1, 2 + sum(map(pattern.count, "|*+?{")))})
        if reference := schema.get("$ref"):
            if reference not in followed:
                followed[reference] = {}  # For a definition that refers to itself.
                followed[reference] = of(reduced["$defs"][reference.removeprefix(DEFINITIONS)])
            together.append(followed[reference])
        return functools.reduce(_both, together)

    of(reduced)


def _under(key: str, overlaps: Overlaps) -> Overlaps:
    return _either([{name or key: overlap} for name, overlap in overlaps.items()])


def _either(options: list[Overlaps]) -> Overlaps:
    worst: Overlaps = {}
    for option in options:
        for key, (patterns, branches) in option.items():
            before = worst.get(key, _NONE)
            worst[key] = (max(patterns, before[0]), max(branches, before[1]))
    return worst


def _both(one: Overlaps, other: Overlaps) -> Overlaps:
    if not (one and other):
        return one or other
    joined = {}
    for key in one.keys() | other.keys():
        first, second = (side.get(key) or side.get(key and _ANY_KEY, _NONE) for side in (one, other))
        patterns, branches = joined[key] = (first[0] + second[0], first[1] * second[1])
        if patterns > 1 and branches > MAX_BRANCHES:
            raise Unenforceable(
                f"the patterns that one string must match have over {MAX_BRANCHES} combinations of "
                "branches, so use fewer or simpler ones under allOf"
            )
    return joined
