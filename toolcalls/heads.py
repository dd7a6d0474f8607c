"""Reads the start of a call, up to the point where it is certain to be one."""

from dataclasses import dataclass

from toolcalls.decoders.envelope import find_name
from toolcalls.decoders.strings import QUOTES
from toolcalls.format import KEY, Envelope, Format, Syntax, Tags
from toolcalls.names import MAX_NAME, NAME, Declared, resolve
from toolcalls.reader import END, Step, TextReader
from toolcalls.schema import Schema


@dataclass(frozen=True)
class Head:
    syntax: Syntax
    name: str
    position: int
    slips: list[str]


def read_head(
    reader: TextReader, syntaxes: tuple[Syntax, ...], format: Format, tools: Declared, marked: bool
) -> Step[Head | None]:
    """Reads the first head that fits, up to where its decoder starts. If none does, reads nothing."""
    start = reader.position
    for syntax in syntaxes:
        written = yield from _written_name(reader, syntax, format, tools, marked)
        name = resolve(written, format.namespace, tools)
        any_name_will_do = marked and not syntax.declared_only and name != syntax.keyword
        is_named = name and (name in tools or any_name_will_do)
        if is_named and syntax.name_alone:
            is_named = not Schema(tools[name]).violation("{}")
        if is_named and not (
            syntax in format.unmarked
            and (yield from _is_prose(reader, syntax, format, Schema(tools.get(name))))
        ):
            return Head(syntax, name, start, _slips(syntax, format, name, written))
        reader.rewind(start)
    return None


def _is_prose(reader: TextReader, syntax: Syntax, format: Format, schema: Schema) -> Step[bool]:
    """Whether a round bracket after the name opens no arguments, as in `forecast(s)`. Reads nothing."""
    start = reader.position
    if "(" not in syntax.followed_by or not (yield from reader.accept("(")):
        return False
    yield from reader.space()
    if word := (yield from reader.span(NAME)):
        is_call = yield from reader.followed_by("=", ":" if schema.declares(word) else "")
    elif syntax.starts_line and (yield from reader.accept(")")):
        is_link = yield from reader.at("](")
        is_call = not is_link and (yield from reader.followed_by("]", ",", *format.boundaries, END))
    else:
        is_call = yield from reader.followed_by(")", "{", "**", *QUOTES, *format.markers, END)
    is_call = is_call or ((yield from reader.followed_by(END)) and reader.cut)
    reader.rewind(start)
    return not is_call


def _slips(syntax: Syntax, format: Format, name: str, written: str) -> list[str]:
    slips = ["a call in another syntax"] if syntax in format.drift else []
    return slips if written in (name, f"{format.namespace}.{name}") else [*slips, "a mangled name"]


def _written_name(
    reader: TextReader, syntax: Syntax, format: Format, tools: Declared, marked: bool
) -> Step[str]:
    if isinstance(syntax.arguments, Tags) and KEY in syntax.followed_by:
        return (yield from _before_key(reader, syntax.arguments, tools))
    name = yield from _match(reader, syntax, format)
    if name is not None and isinstance(syntax.arguments, Envelope):
        brace = reader.position
        name = yield from find_name(reader, format.boundaries, marked)
        reader.rewind(brace)
    return name or ""


def _match(reader: TextReader, syntax: Syntax, format: Format) -> Step[str | None]:
    """Reads the syntax's head and returns any name in it, or None if the text is something else."""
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
                return None
        elif not (yield from reader.accept(part)):
            return None
        elif part in format.markers:
            yield from reader.repeats(part)
    if not syntax.followed_by or (yield from reader.at(*syntax.followed_by)):
        return name
    if END in syntax.followed_by and (yield from reader.ends_within(*syntax.followed_by)):
        may_be_partial = reader.cut and reader.position == name_end
        return None if may_be_partial else name
    return None


def _before_key(reader: TextReader, tags: Tags, tools: Declared) -> Step[str]:
    """Reads a name that a key follows without its opener. Only the schema can tell where the two part."""
    start = reader.position
    word = yield from reader.span(NAME)
    yield from reader.space()
    key = yield from reader.span(NAME)
    if len(word) > MAX_NAME or not (yield from reader.at(tags.key_closer)):
        return ""
    for length in [len(word)] if key else range(len(word), 0, -1):
        if word[:length] in tools and Schema(tools[word[:length]]).declares(key or word[length:]):
            reader.rewind(start + length)
            return word[:length]
    return ""


def _name(reader: TextReader) -> Step[str]:
    quote = yield from reader.accept(*QUOTES)
    name = yield from reader.span(NAME)
    return name if not quote or (yield from reader.accept(quote)) else ""
