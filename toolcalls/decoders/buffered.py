"""Reads a block of calls with a function that needs all of it at once."""

import json

from toolcalls.format import Format, ParseBlock, Tools
from toolcalls.names import NAME
from toolcalls.needles import Needles
from toolcalls.reader import Step, TextReader, discard

# A closer may be data inside a value, so a block that does not parse is tried again up to the next one.
_MAX_TRIES = 8
_LAST_CHARACTERS = ("}", "]", ")", ">")  # Those with which a complete call can end.


def read_block(
    reader: TextReader, format: Format, parse: ParseBlock, tools: Tools
) -> Step[list[tuple[str, str]]]:
    """Reads from after the opener up to the closer. Returns each call's name and JSON arguments."""
    start = reader.position
    ends = Needles([format.closer or format.opener])
    for _ in range(_MAX_TRIES):
        end = yield from reader.until(ends, discard)
        text = reader.since(start)
        if not end and (reader.cut or not text.rstrip().endswith(_LAST_CHARACTERS)):
            break  # A lenient function would make a whole call of half of one.
        if calls := _parse(parse, text, tools):
            return calls
        if not end:
            break
        reader.skip(end)
    return []


def _parse(parse: ParseBlock, text: str, tools: Tools) -> list[tuple[str, str]]:
    try:
        calls = [(name, _dump(arguments)) for name, arguments in parse(text, tools)]
        return calls if all(NAME.fullmatch(name) for name, _ in calls) else []
    except Exception:  # The function is not ours, and whatever it raises means that this is no call.
        return []


def _dump(arguments: dict[str, object]) -> str:
    text = json.dumps({**arguments}, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace").decode()  # A lone surrogate becomes its JSON escape.
