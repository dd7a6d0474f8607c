"""Reads the start of a call, up to the point where it is certain to be one."""

from dataclasses import dataclass

from toolcalls.decoders.envelope import find_name
from toolcalls.decoders.strings import QUOTES
from toolcalls.format import Envelope, Format, Syntax
from toolcalls.names import NAME, Declared, resolve
from toolcalls.reader import END, Reader, Step


@dataclass(frozen=True)
class Head:
    syntax: Syntax
    name: str
    position: int
    slips: list[str]


def read_head(
    reader: Reader, syntaxes: tuple[Syntax, ...], format: Format, tools: Declared, marked: bool
) -> Step[Head | None]:
    """Reads the first head that fits, up to where its decoder starts. If none does, reads nothing."""
    start = reader.position
    for syntax in syntaxes:
        is_envelope = isinstance(syntax.arguments, Envelope)
        written = yield from (
            find_name(reader, format.boundaries, marked) if is_envelope else _match(reader, syntax)
        )
        name = resolve(written, format.namespace, tools)
        any_name_will_do = marked and not syntax.declared_only and name != syntax.keyword
        found = bool(name) and (name in tools or any_name_will_do)
        if is_envelope or not found:
            reader.rewind(start)
        if found:
            return Head(syntax, name, start, _slips(syntax, format, name, written))
    return None


def _slips(syntax: Syntax, format: Format, name: str, written: str) -> list[str]:
    slips = ["a call in another syntax"] if syntax in format.drift else []
    return slips if written in (name, f"{format.namespace}.{name}") else [*slips, "a mangled name"]


def _match(reader: Reader, syntax: Syntax) -> Step[str]:
    """Reads the syntax's head and returns the name in it, or "" if the text is something else."""
    name, name_end = "", 0
    for part in syntax.parts:
        if part == " ":
            yield from reader.space()
        elif part == "ID":
            yield from reader.span(NAME)
        elif part == "NAME":
            name = yield from _name(reader)
            name_end = reader.position
            if not name:
                return ""
        elif not (yield from reader.accept(part)):
            return ""
    if not syntax.followed_by or (yield from reader.at(*syntax.followed_by)):
        return name
    if END in syntax.followed_by and (yield from reader.ends_within(*syntax.followed_by)):
        may_be_partial = reader.cut and reader.position == name_end
        return "" if may_be_partial else name
    return ""


def _name(reader: Reader) -> Step[str]:
    quote = yield from reader.accept(*QUOTES)
    name = yield from reader.span(NAME)
    return name if not quote or (yield from reader.accept(quote)) else ""
