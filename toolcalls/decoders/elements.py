"""Reads arguments that are nested elements, as MiniMax-M3 writes them. Here `§` stands for its prefix:

    §<city>Oslo§</city>§<tags>§<item>rain§</item>§<item>wind§</item>§</tags>

An element that starts with another is an object or an array. Any other holds an untyped value. A tag that is
missing or misplaced can move values from one object to another, so unless the schema shows where they belong,
the call is kept from running.
"""

import re
from typing import NamedTuple

from toolcalls.call import Call, Outcome, Target
from toolcalls.decoders.audit import Audit
from toolcalls.decoders.damage import without_markers
from toolcalls.decoders.literal import MAX_DEPTH
from toolcalls.decoders.members import Members
from toolcalls.decoders.typed import TypedValue
from toolcalls.format import Elements, Format
from toolcalls.framing import mid_sentence
from toolcalls.needles import Needles, constant_needles
from toolcalls.reader import END, Step, TextReader, discard
from toolcalls.schema import ANY_TYPE, Schema

_NAME = re.compile(r'[^<>\n"]+')
_EMPTY = {"string": '""', "array": "[]", "object": "{}"}  # The first that the schema allows is meant.


class _Tag(NamedTuple):
    name: str
    closes: bool
    is_empty: bool = False  # It closes itself.


class ElementsDecoder:
    """Reads from after the call's head up to its closer."""

    def __init__(self, reader: TextReader, elements: Elements, call: Call, format: Format) -> None:
        self._reader = reader
        self._prefix = elements.prefix
        self._item = elements.item
        self._call = call
        self._format = format
        self._audit = Audit(reader, call, format, (f"{self._prefix}<", f"{self._prefix}</", self._prefix))
        self._open: list[str] = []
        self._malformed = False
        self._data_until = 0  # Up to here, tags are known to be part of a value.

    def read(self) -> Step[Outcome]:
        if (yield from self._reader.followed_by("{")):
            yield from self._reader.space()
            return (yield from self._audit.read_json())
        if not (yield from self._children(self._call.target, is_array=False)):
            return Outcome.CUT
        return Outcome.MALFORMED if self._malformed else Outcome.COMPLETE

    def _children(self, target: Target, is_array: bool) -> Step[bool]:
        """Reads the elements within one, and its closing tag. False if the output is cut."""
        reader, audit = self._reader, self._audit
        members = Members(target, is_array)
        while True:
            first = reader.position
            unread, start, tag = yield from self._next_tag()
            if tag and tag.closes and unread and self._lacks_opener(tag, target.schema, members):
                text = reader.since(first)[: start - first]
                self._value_without_opener(text, members.add(tag.name, self._schema(tag, target, members)))
                continue
            if tag and unread:
                audit.stray(unread)
            is_repeat = tag and tag.name == members.last and self._open[-1:] != [tag.name]
            if not tag or (tag.closes and self._open and not is_repeat):
                break
            if tag.closes:
                self._spare_closer(tag, members)
            elif not (yield from self._child(tag, target, members)):
                members.release()
                return False
        cut = not tag and not (yield from reader.peek()) and reader.cut
        members.release()
        if unread and not tag and (cut or not audit.is_spare(unread)):
            target.write(f", {unread}" if members.names else unread)
            self._malformed = True
        elif not cut:
            if unread and not tag:
                audit.stray(unread)
            if not self._end_element(tag, start) and (yield from reader.peek()) and not members.are_its_own:
                self._call.doubt("an element lacks its closing tag")
            if not self._open:
                audit.used.update(members.names)
                yield from audit.verdict(keys_are_tags=False)
            members.close()
        return not cut

    def _child(self, tag: _Tag, target: Target, members: Members) -> Step[bool]:
        reader, schema, is_array = self._reader, self._schema(tag, target, members), members.is_array
        if is_array and tag.name != self._item:
            self._call.doubt("an array holds an element that is no item")
            self._call.stray(tag.name)
        if tag.is_empty and (yield from reader.followed_by(self._prefix)):
            self._audit.slip("a tag that closes itself")
            empties = (text for kind, text in _EMPTY.items() if kind in schema.allowed)
            members.add(tag.name, schema).write(next(empties, '""'))
            return True
        opener = f"{self._prefix}<{tag.name}>"
        if (
            tag.name != self._item
            and not schema.declares(tag.name)
            and schema.allowed != ANY_TYPE
            and (yield from reader.accept(opener))
        ):
            self._audit.slip("a repeated key")
        # XML often writes a list as one element after another, all of the same name.
        may_repeat = (
            not is_array
            and "array" in schema.allowed
            and (bool(self._open) or "string" not in schema.allowed)
            and not (yield from reader.followed_by(f"{self._prefix}<{self._item}>", f"{self._prefix}</", "["))
        )
        if may_repeat and schema.allowed <= {"array", "null"} and not (yield from reader.followed_by("null")):
            schema = schema.item(0)
        self._open.append(tag.name)
        is_whole = yield from self._value(members.add(tag.name, schema, may_repeat), target.schema)
        self._open.pop()
        return is_whole

    def _schema(self, tag: _Tag, parent: Target, members: Members) -> Schema:
        if members.is_array:
            return parent.schema.item(len(members.names))
        return (
            parent.schema
            if not self._open and tag.name in self._call.wrappers
            else parent.schema.member(tag.name)
        )

    def _lacks_opener(self, tag: _Tag, schema: Schema, members: Members) -> bool:
        """Whether a closing tag after loose text says whose value that is."""
        if members.is_array:
            return tag.name == self._item
        return schema.declares(tag.name) and tag.name not in members.names

    def _value_without_opener(self, text: str, target: Target) -> None:
        text = text.removeprefix(self._prefix)
        self._audit.slip("a missing opening tag")
        if re.match(r"\W*\w*>", text) or "</" in text[:2]:
            self._call.doubt("a damaged marker touches a value")
        self._audit.value(text, opened=False)
        value = TypedValue(target, target.schema.allowed)
        value.write(text)
        self._malformed |= value.close(delimited=True, cut=False) is not Outcome.COMPLETE

    def _spare_closer(self, tag: _Tag, members: Members) -> None:
        self._audit.slip("a spare closing tag")
        # A tag that the tool lacks is the call's closer, misspelt. Any other enclosed the members before it.
        schema = self._call.schema
        if tag.name != members.last and (schema.declares(tag.name) or (members.names and not schema.keys)):
            self._call.doubt("an element lacks its opening tag")

    def _end_element(self, tag: _Tag | None, start: int) -> bool:
        """Takes the tag as the open element's closer, unless it belongs to one further out. True if it is."""
        if not self._open or tag == _Tag(self._open[-1], closes=True):
            return True
        self._audit.slip("a missing closing tag")
        if not tag or not tag.closes or tag.name in self._open:
            self._reader.rewind(start)
        elif self._call.schema.mentions(tag.name) or tag.name == self._item:
            self._call.doubt("an element is closed by another's tag")
        return False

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
                is_empty = not closes and name.endswith("/")
                return _Tag(name.rstrip("/ ") if is_empty else name, bool(closes), is_empty)
        reader.rewind(start)
        return None

    def _value(self, target: Target, parent: Schema) -> Step[bool]:
        reader, schema = self._reader, target.schema
        start, types = reader.position, schema.allowed
        if types != {"string"} and len(self._open) < MAX_DEPTH:
            yield from reader.space()
            first = yield from self._tag()
            reader.rewind(start)
            is_empty = first and first.closes and "string" not in types and types & {"array", "object"}
            if first and (is_empty or not first.closes):
                is_item = first.closes or first.name == self._item
                is_array = is_item and "array" in types and not schema.declares(self._item)
                return (yield from self._children(target, is_array))
        value, first_position, closed = TypedValue(target, types), start, False
        while found := (yield from reader.until(constant_needles(self._prefix), value.write)):
            start = reader.position
            tag = yield from self._tag()
            end = reader.position
            ends = yield from self._ends_value(tag, parent)
            reader.rewind(end if ends else start)
            if ends:
                closed = self._end_element(tag, start)
                text = reader.since(first_position)[: start - first_position]
                if not closed and (parent.keys or not text.strip()) and not parent.declares(self._open[-1]):
                    self._call.doubt("an element is neither declared nor closed")
                self._check(text, closed)
                break
            reader.skip(found)
            value.write(found)
        outcome = value.close(delimited=bool(found), cut=reader.cut)
        self._malformed |= outcome is Outcome.MALFORMED
        return outcome is not Outcome.CUT

    def _check(self, text: str, closed: bool) -> None:
        """Only whole markers and whole elements are ever quoted. Any other piece of one is damage."""
        prefix, name = self._prefix, re.escape(self._open[-1])
        self._audit.value(text, closed=closed)
        rest = without_markers(text, self._format.markers) if prefix in text else ""
        is_paired = rest.count(prefix) == rest.count(prefix + "<") == 2 * rest.count(prefix + "</")
        is_misplaced = rest.partition(prefix)[2].startswith("</") or f"{prefix}<{self._open[-1]}>" in rest
        if not is_paired or is_misplaced or (not closed and re.search(rf"{name}>?\s*$", text)):
            self._call.doubt("a damaged marker touches a value")

    def _ends_value(self, tag: _Tag | None, parent: Schema) -> Step[bool]:
        reader, name = self._reader, self._open[-1]
        if tag and not tag.closes:
            is_sibling = parent.declares(tag.name) or tag.name == name == self._item
            return is_sibling and not (yield from self._closer_comes(name))
        if not tag and not (yield from reader.accept(*self._format.closers)):
            return False
        at_markup = yield from reader.followed_by(self._prefix, END)
        if tag and tag.name == name:
            at_end = at_markup or (yield from reader.ends_within(self._prefix))
            return at_end or not (yield from self._closer_comes(name))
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
