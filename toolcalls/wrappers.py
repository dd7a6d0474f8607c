"""Unwraps arguments that stand inside one more object, as in `{"arguments": {"city": "Oslo"}}`."""

import json
import re

from toolcalls.schema import Schema

WRAPPERS = frozenset({"arguments", "parameters", "args", "params", "input"})

_LOOKED_AT = 64
_FIRST_KEY = re.compile(r'\s*(?:\{\s*(?:"(\w*)(?:(")|\Z)|\Z)|\Z)')  # Or as much of it as has come.
_FIRST_MEMBER = re.compile(r'\s*\{\s*"\w+"\s*:')


def starts_wrapper(arguments: str, keys: frozenset[str]) -> bool | None:
    """Whether the first key is one of these, or None if only more of the arguments can tell."""
    start = _FIRST_KEY.match(arguments, 0, _LOOKED_AT)
    if start and start[2]:
        return start[1] in keys
    may_become_one = start and any(key.startswith(start[1] or "") for key in keys)
    return None if may_become_one and len(arguments) < _LOOKED_AT else False


def unwrap(arguments: str, schema: Schema) -> str | None:
    """The only member's value, if that is an object of the tool's own parameters, or a string of one."""
    if not (key := _FIRST_MEMBER.match(arguments)):
        return None
    inner = arguments[key.end() :].rstrip().removesuffix("}").strip()
    try:
        if isinstance(value := json.loads(inner), str):
            inner, value = value.strip(), json.loads(value)
        inner.encode()  # An escape may have stood for half a surrogate pair.
    except (ValueError, RecursionError):
        return None
    return inner if isinstance(value, dict) and (not value or value.keys() & schema.keys) else None
