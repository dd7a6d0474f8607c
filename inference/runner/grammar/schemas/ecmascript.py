"""Translates a schema's pattern, which is ECMAScript's, into the syntax of Rust, which llguidance reads.

The two disagree on escapes, on what is special within a class, on stray brackets, and on what the dot and the
sets of digits, letters and spaces match. Pydantic passes its authors' patterns on as they are. So what
ECMAScript's Unicode mode would reject and Rust understands, such as `(?i)` or `[[:alpha:]]`, keeps Rust's
meaning. What no grammar can enforce, such as a back-reference, is left for llguidance to name.
"""

import re

Ranges = list[tuple[int, int]]

_LAST = 0x10FFFF
_SURROGATES = (0xD800, 0xDFFF)


class RustPattern(str):
    """A pattern that needs no translation, or has had it."""


def _complement(ranges: Ranges) -> Ranges:
    starts, ends = [0, *(high + 1 for _, high in ranges)], [*(low - 1 for low, _ in ranges), _LAST]
    return list(zip(starts, ends, strict=True))


_SETS: dict[str, Ranges] = {
    "d": [(0x30, 0x39)],
    "w": [(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)],
    "s": [
        *((0x09, 0x0D), (0x20, 0x20), (0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A), (0x2028, 0x2029)),
        *((0x202F, 0x202F), (0x205F, 0x205F), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
    ],
}
_SETS |= {name.upper(): _complement(ranges) for name, ranges in _SETS.items()}
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_ESCAPE = r"""
    \\u [dD][89abAB][0-9a-fA-F]{2} \\u [dD][c-fC-F][0-9a-fA-F]{2} | \\u [0-9a-fA-F]{4} | \\x [0-9a-fA-F]{2}
    | \\[ux] \{ [0-9a-fA-F]{1,6} \} | \\[pP] (?: \{ [^}]* \} | [CLMNPSZ] )
    | \\c [a-zA-Z] | \\0 [0-7]{0,2} | \\.
"""
_POSIX_NAMES = "alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit"
_POSIX = rf"\[:\^?(?:{_POSIX_NAMES}):]"
_FLAGS = re.VERBOSE | re.DOTALL
_PART = re.compile(
    rf"{_ESCAPE} | \[ (?: {_POSIX} | \\. | [^\]\\] )*+ \] | \{{ \d+ (?: ,\d* )? \}} | \(\?< [\w$]+ > | .",
    _FLAGS,
)
_MEMBER = re.compile(rf"\\ (?: [1-3][0-7]{{0,2}} | [4-7][0-7]? ) | {_ESCAPE} | {_POSIX} | .", _FLAGS)
_KEPT_ESCAPE = re.compile(r"\\(?:[1-9bBk]|[pP].+)", re.DOTALL)
_DOT_MATCHES_ALL = re.compile(r"\(\?[a-z]*s[a-z]*[:)]")
_ANCHORS = {r"\A": "^", r"\z": "$", r"\Z": "$"}


def in_rust_syntax(pattern: str) -> RustPattern:
    if isinstance(pattern, RustPattern):
        return pattern
    dot = "." if _DOT_MATCHES_ALL.search(pattern) else r"[^\n\r\u2028\u2029]"
    return RustPattern("".join(dot if part == "." else _part(part) for part in _PART.findall(pattern)))


def _part(part: str) -> str:
    if len(part) == 1:
        return "\\" + part if part in "{}]\\" else part
    if part in _ANCHORS or _KEPT_ESCAPE.fullmatch(part):
        return _ANCHORS.get(part, part)
    match part[0]:
        case "[":
            is_negated = part[1] == "^"
            return _class(_MEMBER.findall(part[1 + is_negated : -1]), is_negated)
        case "(":
            return "("  # Rust allows fewer names for a group, and nothing here uses them.
        case "{":
            return part
    return _class([part], False)


def _class(members: list[str], is_negated: bool) -> str:
    """Every character is written as a number, so that none can be taken for Rust's operators on classes."""
    written, place = [], 0
    while place < len(members):
        low, dash, high = (*members[place : place + 3], "", "")[:3]
        first, last = _code(low), _code(high) if dash == "-" and high else None
        if first is not None:
            written.append(_range(first, first if last is None else last))
            if last is not None and first > last:
                return f"[{_number(first)}-{_number(last)}]"  # llguidance says that it is out of order.
        elif low[1:] in _SETS:
            written += [_range(*each) for each in _SETS[low[1:]]]
        else:
            written.append(low)
        place += 1 if first is None or last is None else 3
    if not (inside := "".join(written)):  # `[]` matches nothing, and `[^]` anything.
        inside, is_negated = _range(0, _LAST), not is_negated
    return f"[{'^' * is_negated}{inside}]"


def _code(member: str) -> int | None:
    """None for what stands for a set of characters."""
    if len(member) == 1:
        return ord(member)
    letter, rest = member[1], member[2:]
    if member[0] == "[" or letter in _SETS or (letter in "pP" and rest):
        return None
    if letter in "01234567":
        return int(member[1:], 8)
    if not rest:
        return _CONTROLS.get(letter, ord(letter))
    if letter == "c":
        return ord(rest) % 32
    if "\\" in rest:
        return ord(bytes.fromhex(rest.replace("\\u", "")).decode("utf-16-be"))
    return int(rest.strip("{}"), 16)


def _range(low: int, high: int) -> str:
    """A reply is UTF-8, which has no surrogates."""
    low = _SURROGATES[1] + 1 if _SURROGATES[0] <= low <= _SURROGATES[1] else low
    high = _SURROGATES[0] - 1 if _SURROGATES[0] <= high <= _SURROGATES[1] else high
    return "" if low > high else _number(low) if low == high else f"{_number(low)}-{_number(high)}"


def _number(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
