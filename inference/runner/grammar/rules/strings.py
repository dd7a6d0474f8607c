"""A string schema's conditions, as regular expressions for formats that write strings without escapes."""

import re
from itertools import accumulate

from llguidance import regex_to_lark

from inference.jobs import JsonSchema
from inference.runner.grammar.rules.lark import ANYTHING, Regular, one_of
from inference.runner.grammar.schemas.reduction import Unenforceable
from inference.runner.grammar.schemas.rewrites import top_level_alternatives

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


def string_conditions(shape: JsonSchema, *, strict: bool) -> list[Regular]:
    conditions = []
    if "minLength" in shape or "maxLength" in shape:
        most = int(shape["maxLength"]) if "maxLength" in shape else ""
        conditions.append(Regular(f"/(?s:.{{{int(shape.get('minLength', 0))},{most}}})/"))
    for part in (shape, *shape.get("allOf", ())):
        if "pattern" in part:
            alternatives = top_level_alternatives(part["pattern"])
            conditions.append(one_of(_searched(each) for parts in alternatives for each in _ungrouped(parts)))
    if shape.get("format") in _STRING_FORMATS:
        conditions.append(Regular(f"/{regex_to_lark(_STRING_FORMATS[shape['format']], 'dw')}/"))
    elif "format" in shape and strict:
        raise Unenforceable(f"the format {shape['format']!r} is not supported")
    return conditions


def _ungrouped(parts: list[str]) -> list[list[str]]:
    """Brings out the anchors within a first or last group, as in `(^|/)a`, which a terminal would ignore."""
    depths = list(accumulate((part == "(") - (part == ")") for part in parts))
    ends = [place + 1 for place, depth in enumerate(depths) if not depth]
    if not ends or depths[-1]:
        return [parts]
    for start, end, anchor in ((0, ends[0], "^"), ([0, *ends][-2], len(parts), "$")):
        group = re.fullmatch(r"\((?:\?:|(?!\?))(.*)\)", "".join(parts[start:end]), re.DOTALL)
        if group and anchor in parts[start:end] and parts[end : end + 1] not in (["?"], ["*"], ["+"], ["{"]):
            spread = (parts[:start] + each + parts[end:] for each in top_level_alternatives(group[1]))
            return [each for alternative in spread for each in _ungrouped(alternative)]
    return [parts]


def _searched(parts: list[str]) -> Regular:
    """A schema's pattern may match anywhere unless it is anchored, and a terminal must match the whole."""
    from_start, to_end = parts[:1] == ["^"], parts[-1:] == ["$"]
    body = regex_to_lark("".join(parts[from_start : len(parts) - to_end]), "dw")
    return Regular(f"{'' if from_start else ANYTHING} /({body})/ {'' if to_end else ANYTHING}")
