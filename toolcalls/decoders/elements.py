"""Reads arguments that are nested elements, as MiniMax-M3 writes them. Here `§` stands for its prefix:

    §<city>Oslo§</city>§<tags>§<item>rain§</item>§<item>wind§</item>§</tags>

An element that starts with another is an object or an array. Any other holds an untyped value.
"""

import re
from typing import NamedTuple

from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import read_arguments
from toolcalls.decoders.literal import MAX_DEPTH
from toolcalls.decoders.strings import escape
from toolcalls.decoders.typed import TypedValue
from toolcalls.format import Elements, Format, Notation
from toolcalls.framing import mid_sentence
from toolcalls.needles import Needles, constant_needles
from toolcalls.reader import END, Step, TextReader, discard
from toolcalls.schema import Schema

_NAME = re.compile(r'[^<>\n"]+')


class _Tag(NamedTuple):
    name: str
    closes: bool


class ElementsDecoder:
    """Reads from after the call's head up to its closer."""

    def __init__(self, reader: TextReader, elements: Elements, call: Call, format: Format) -> None:
        self._reader = reader
        self._prefix = elements.prefix
        self._item = elements.item
        self._call = call
        self._format = format
        self._open: list[str] = []
        self._malformed = False
        self._data_until = 0  # Up to here, tags are known to be part of a value.

    def read(self) -> Step[Outcome]:
        yield from self._reader.space()
        if (yield from self._reader.at("{")):
            self._call.repair("JSON in place of tags")
            return (yield from read_arguments(self._reader, Notation(), self._call, self._format.boundaries))
        if not (yield from self._children(self._call.schema, is_array=False)):
            return Outcome.CUT
        return Outcome.MALFORMED if self._malformed else Outcome.COMPLETE

    def _children(self, schema: Schema, is_array: bool) -> Step[bool]:
        """Reads the elements within one, and its closing tag. False if the output is cut."""
        reader, call = self._reader, self._call
        opener, closer = "[]" if is_array else "{}"
        names: list[str] = []
        while True:
            unread, start, tag = yield from self._next_tag()
            if tag and unread:
                call.stray(unread)
            if not tag or (tag.closes and self._open):
                break
            if tag.closes:
                call.repair("a spare closing tag")
                continue
            call.write((", " if names else opener) + ("" if is_array else f'"{escape(tag.name)}": '))
            if is_array and tag.name != self._item:
                call.stray(tag.name)
            own = schema.item(len(names)) if is_array else schema.member(tag.name)
            names.append(tag.name)
            self._open.append(tag.name)
            if not (yield from self._value(own, schema)):
                return False
            self._open.pop()
        cut = not tag and not (yield from reader.peek()) and reader.cut
        if unread and not tag:
            call.write(f", {unread}" if names else unread)
            self._malformed = True
        elif not cut:
            self._end_element(tag, start)
            call.write(closer if names else opener + closer)
        return not cut

    def _end_element(self, tag: _Tag | None, start: int) -> None:
        """Takes the tag as the open element's closer, unless it belongs to one further out."""
        if self._open and (not tag or tag != _Tag(self._open[-1], closes=True)):
            self._call.repair("a missing closing tag")
            if not tag or not tag.closes or tag.name in self._open:
                self._reader.rewind(start)

    def _next_tag(self) -> Step[tuple[str, int, _Tag | None]]:
        """Reads past the next tag, or to the call's end. Returns the text between, its end, and the tag."""
        reader, first = self._reader, self._reader.position
        while (yield from reader.until(constant_needles(self._prefix), discard)):
            start = reader.position
            if tag := (yield from self._tag()):
                return reader.since(first)[: start - first].strip(), start, tag
            if (yield from reader.at(*self._format.boundaries)):
                break
            reader.skip(self._prefix)
        unread = reader.since(first).strip()
        is_half_a_closer = any(closer.startswith(unread) for closer in self._format.closers)
        return "" if is_half_a_closer else unread, reader.position, None

    def _tag(self) -> Step[_Tag | None]:
        """Reads an element's tag, or nothing."""
        reader, start = self._reader, self._reader.position
        if (yield from reader.accept(self._prefix + "<")):
            closes = yield from reader.accept("/")
            name = yield from reader.span(_NAME)
            if name and (yield from reader.accept(">")) and reader.since(start) not in self._format.markers:
                return _Tag(name, bool(closes))
        reader.rewind(start)
        return None

    def _value(self, schema: Schema, parent: Schema) -> Step[bool]:
        reader, start, types = self._reader, self._reader.position, schema.allowed
        if types != {"string"} and len(self._open) < MAX_DEPTH:
            yield from reader.space()
            first = yield from self._tag()
            reader.rewind(start)
            is_empty = first and first.closes and "string" not in types and types & {"array", "object"}
            if first and (is_empty or not first.closes):
                is_item = first.closes or first.name == self._item
                is_array = is_item and "array" in types and not schema.declares(self._item)
                return (yield from self._children(schema, is_array))
        value = TypedValue(self._call, types)
        while found := (yield from reader.until(constant_needles(self._prefix), value.write)):
            start = reader.position
            tag = yield from self._tag()
            end = reader.position
            ends = yield from self._ends_value(tag, parent)
            reader.rewind(end if ends else start)
            if ends:
                self._end_element(tag, start)
                break
            reader.skip(found)
            value.write(found)
        outcome = value.close(delimited=bool(found), cut=reader.cut)
        self._malformed |= outcome is Outcome.MALFORMED
        return outcome is not Outcome.CUT

    def _ends_value(self, tag: _Tag | None, parent: Schema) -> Step[bool]:
        reader, name = self._reader, self._open[-1]
        if tag and not tag.closes:
            is_sibling = parent.declares(tag.name) or tag.name == name == self._item
            return is_sibling and not (yield from self._closer_comes(name))
        if not tag and not (yield from reader.accept(*self._format.closers)):
            return False
        at_markup = yield from reader.followed_by(self._prefix, END)
        if tag and tag.name == name:
            return at_markup or (yield from reader.ends_within(self._prefix))
        return (at_markup or not (yield from mid_sentence(reader))) and not (
            yield from self._closer_comes(name)
        )

    def _closer_comes(self, name: str) -> Step[bool]:
        """Whether it is closed before another of its name opens, or might be were the output not cut."""
        reader, closer = self._reader, f"{self._prefix}</{name}>"
        if reader.position > self._data_until and reader.may_speculate:
            found = yield from reader.until(Needles([closer, f"{self._prefix}<{name}>"]), discard)
            if found != closer and (found or not reader.cut):
                return False
            self._data_until = reader.position
        return True
