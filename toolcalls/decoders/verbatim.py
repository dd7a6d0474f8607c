"""Passes on arguments that cannot be understood, and finds where they most likely end."""

from toolcalls.needles import Needles
from toolcalls.reader import Sink, Step, TextReader

_DEPTH_CHANGES = {"{": 1, "[": 1, "(": 1, "}": -1, "]": -1, ")": -1}


def pass_on(reader: TextReader, write: Sink, ends: tuple[str, ...], depth: int = 0) -> Step[bool]:
    """Copies text until `depth` open brackets are closed or one of `ends` comes. False if neither happens."""
    needles = Needles([*ends, '\\"', "\\\\", '"', *(_DEPTH_CHANGES if depth else ())])
    quoted = False
    last = ""

    def copy(text: str) -> None:
        nonlocal last
        last = text.rstrip()[-1:] or last
        write(text)

    while needle := (yield from reader.until(needles, copy)):
        # A stray quote may be the very fault, so an end that follows a bracket counts even inside quotes.
        if needle in ends and (not quoted or not depth or last in ("}", ")")):
            return True
        reader.skip(needle)
        copy(needle)
        if needle == '"':
            quoted = not quoted
        elif needle in _DEPTH_CHANGES and not quoted:
            depth += _DEPTH_CHANGES[needle]
            if not depth:
                return True
    return False
