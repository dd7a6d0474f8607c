"""Keeps `"` and `\\` out of a JSON string whose pattern forbids them.

When llguidance escapes a class that holds every control character, it lets those two in as well, so `[^"]`
would allow `\\"`. Such a class therefore gives up one control character that no text needs.
"""

import re
from functools import lru_cache

from inference.runner.grammar.schemas.ecmascript import RustPattern

_RARE = "".join(map(chr, range(0x0E, 0x1B)))  # Not white space, which another alternative may bring.
_PART = re.compile(
    r"""\\[pP] (?: \{ [^}]* \} | \w ) | \\.
      | \[ \^? \]? (?: \\. | \[ (?: \\. | [^\]\\] )*+ \] | [^\]\\[] )*+ \]""",
    re.VERBOSE | re.DOTALL,
)
_RUST_ONLY = re.compile(r"\\[pP]|.\[|--|&&|~~|\|\|", re.DOTALL)


def safe_to_quote(pattern: RustPattern) -> RustPattern:
    return RustPattern(_PART.sub(lambda found: _narrowed(found[0]), pattern))


@lru_cache(maxsize=1024)
def _narrowed(part: str) -> str:
    is_class = part[0] == "[" or part[1] in "pP"
    return rf"[{part}--\x0e]" if is_class and _may_leak(part) else part


def _may_leak(members: str) -> bool:
    """True for a class that Python cannot read."""
    if _RUST_ONLY.search(members):
        return True
    try:
        holds = re.compile(f"{members}+").fullmatch
    except re.error:
        return True
    return bool(holds(_RARE)) and not holds('"\\')
