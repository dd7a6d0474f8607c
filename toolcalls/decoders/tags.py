"""Reads arguments that are written as tags, such as `<parameter=city>Oslo</parameter>`.

Nothing in such a value is escaped, so any marker may be data. `value_ends` decides by what follows the
marker, and `audit` keeps the call from running where that leaves a doubt.
"""

from functools import cache

from toolcalls.call import Call, Outcome
from toolcalls.decoders.audit import Audit
from toolcalls.decoders.damage import without_markers
from toolcalls.decoders.keys import Key, Keys
from toolcalls.decoders.strings import escape
from toolcalls.decoders.typed import TypedValue
from toolcalls.decoders.value_ends import ANY_CLOSER, ValueEnds
from toolcalls.format import Format, Tags
from toolcalls.framing import read_repeat
from toolcalls.needles import Needles, constant_needles
from toolcalls.reader import END, LINE_BREAKS, Step, TextReader, discard


class TagsDecoder:
    """Reads from after the call's head up to its closer."""

    def __init__(self, reader: TextReader, tags: Tags, call: Call, format: Format) -> None:
        self._reader = reader
        self._tags = tags
        self._call = call
        self._format = format
        self._audit = Audit(reader, call, format, tags.markers)
        self._keys = Keys(reader, tags, call.schema, format, self._audit.used)
        self._ends = ValueEnds(reader, tags, format, self._keys, self._audit)
        self._written: dict[str, str] = {}  # Each key's value, as the model wrote it.

    def read(self) -> Step[Outcome]:
        reader, call = self._reader, self._call
        yield from reader.space()
        if (yield from reader.at("{")):
            return (yield from self._audit.read_json())
        outcome = Outcome.COMPLETE
        while True:
            unread, key = yield from self._next_key()
            if key is None:
                return (yield from self._close(unread, outcome))
            if unread:
                self._audit.stray(unread)
            if key.slip:
                self._audit.slip(key.slip)
            if key.is_odd:
                call.doubt("a key holds markup")
            call.write(f'{", " if self._audit.used else "{"}"{escape(key.name)}": ')
            self._audit.used.add(key.name)
            value_outcome = yield from self._value(key)
            if value_outcome is Outcome.CUT:
                return value_outcome
            if value_outcome is Outcome.MALFORMED:
                outcome = value_outcome

    def _close(self, unread: str, outcome: Outcome) -> Step[Outcome]:
        at_end = not (yield from self._reader.peek())
        cut = at_end and self._reader.cut
        # A lone "<" might have become a key as well.
        is_half_a_closer = len(unread) > 1 and any(c.startswith(unread) for c in self._format.closers)
        if unread and not (at_end and is_half_a_closer):
            if cut or not self._audit.is_spare(unread):
                self._call.write(f", {unread}" if self._audit.used else unread)
                return Outcome.CUT if cut else Outcome.MALFORMED
            self._audit.stray(unread)
        if cut:
            return Outcome.CUT
        yield from self._audit.verdict(keys_are_tags=not self._tags.value_opener)
        self._call.write("}" if self._audit.used else "{}")
        return outcome

    def _next_key(self) -> Step[tuple[str, Key | None]]:
        """Reads past the next key, or up to the call's end. Returns the text on the way, and the key."""
        reader, opener = self._reader, self._tags.key_opener
        start = reader.position
        if key := (yield from self._keys.without_opener()):
            return "", key
        while (
            yield from reader.until(constant_needles(opener, *self._format.boundaries), discard)
        ) == opener:
            before, self._ends.is_spaced = reader.position, reader.previous().isspace()
            if key := (yield from self._keys.read()):
                if (yield from reader.accept(reader.since(before))):
                    self._audit.slip("a repeated key")
                return reader.since(start)[: before - start].strip(), key
        return reader.since(start).strip(), None

    def _value(self, key: Key) -> Step[Outcome]:
        reader, tags = self._reader, self._tags
        opened = not tags.value_opener or bool((yield from reader.accept_after_space(tags.value_opener)))
        if (key.closes_itself or not opened) and (yield from self._is_empty(key)):
            self._audit.slip("a tag that closes itself")
            self._check(key, "", opened=True, closed=True)
            return self._typed(key, key.types).close(delimited=True, cut=False)
        if not opened:
            if (yield from reader.followed_by(END)):
                yield from reader.space()
                return Outcome.CUT
            self._audit.slip(f"a missing {tags.value_opener}")
            yield from reader.accept(*LINE_BREAKS)
        elif tags.value_opener and (yield from read_repeat(reader, tags.value_opener, tags.value_closer)):
            self._audit.slip(f"a repeated {tags.value_opener}")
        # A value is framed at its end as it is at its start, so a CR is data in one that starts with LF.
        padding = tags.padding and ((yield from reader.accept(tags.padding, "\r\n")) or tags.padding)
        if tags.verbatim and (yield from reader.accept_after_space(tags.verbatim[0])):
            return (yield from self._verbatim(key, *tags.verbatim))
        return (yield from self._text(key, padding, opened))

    def _is_empty(self, key: Key) -> Step[bool]:
        """Reads a value's tag that closes itself, unless a value follows it all the same."""
        reader, tags, start = self._reader, self._tags, self._reader.position
        stem = tags.value_opener[:-1]
        if (key.closes_itself or (yield from reader.accept_after_space(stem + "/>", stem + " />"))) and (
            yield from reader.followed_by(tags.key_opener, *self._format.closers)
        ):
            return True
        reader.rewind(start)
        return False

    def _text(self, key: Key, padding: str, opened: bool) -> Step[Outcome]:
        reader, tags = self._reader, self._tags
        self._ends.value_start = reader.position
        value = self._typed(key, key.types)
        space = ""

        def write(text: str) -> None:
            """A last space or line break waits, since it may be framing if the value lacks its closer."""
            nonlocal space
            if text[-1:] in (" ", "\n"):
                text, space = space + text[:-1], text[-1]
            elif space:
                text, space = space + text, ""
            value.write(text)

        breaks = LINE_BREAKS if padding == "\r\n" else ("\n",)
        needles = _on_any_line(breaks, tags.value_closer, tags.key_opener, *self._format.closers, ANY_CLOSER)
        closed = False
        while needle := (yield from reader.until(needles, write)):
            start = reader.position
            newline = yield from reader.accept(*breaks)
            marker = needle.removeprefix(newline)
            if marker in (tags.value_closer, ANY_CLOSER):
                if closed := (yield from self._ends.closes(key, marker, starts_line=bool(newline))):
                    write("" if padding else newline)
                    break
            elif marker == tags.key_opener and (yield from self._ends.quoted_calls()):
                write(reader.since(start))
                continue
            elif (yield from self._ends.lacks_closer(marker, starts_line=bool(newline))):
                reader.rewind(start)
                self._audit.slip(f"a missing {tags.value_closer}")
                space = yield from self._ends.last_whitespace(key, marker, space, newline)
                break
            reader.rewind(start)
            reader.skip(needle)
            write(needle)
        value.write(space)
        text = reader.since(self._ends.value_start)
        self._check(key, text[: start - self._ends.value_start] if needle else text, opened, closed)
        return value.close(delimited=bool(needle), cut=reader.cut)

    def _typed(self, key: Key, types: frozenset[str]) -> TypedValue:
        target = self._call.target
        if types & {"array", "object"}:
            target = target._replace(schema=target.schema.member(key.name))
        return TypedValue(target, types, self._tags.nulls, self._tags.python)

    def _check(self, key: Key, text: str, opened: bool, closed: bool) -> None:
        tags = self._tags
        self._audit.value(text, opened=opened, closed=closed)
        if tags.value_closer in text:
            self._audit.closers_within(text, tags.opening_tag, tags.value_closer, tags.key_closer)
        # A closer of several tokens may leave its first behind, and so may either end of a verbatim string.
        token, edges = tags.value_closer.partition(">")[0] + ">", tags.verbatim or ()
        if text.endswith(edges) or (token in text and token in without_markers(text, self._format.markers)):
            self._call.doubt("a damaged marker touches a value")
        if self._written.setdefault(key.name, text) != text:
            self._call.doubt(f"{key.name} has two values")

    def _verbatim(self, key: Key, opener: str, closer: str) -> Step[Outcome]:
        reader, tags = self._reader, self._tags
        value = self._typed(key, key.types & {"string"} or key.types)
        yield from reader.accept(opener)
        start = reader.position
        while found := (yield from reader.until(constant_needles(closer), value.write)):
            reader.skip(closer)
            if (yield from reader.accept(opener)):  # This is how the closer itself is written.
                continue
            end = reader.position
            yield from reader.accept(closer)
            if (
                yield from reader.followed_by(tags.value_closer, tags.key_opener, *self._format.closers, END)
            ):
                if not (yield from reader.accept_after_space(tags.value_closer)) and (
                    yield from reader.peek()
                ):
                    self._audit.slip(f"a missing {tags.value_closer}")
                break
            reader.rewind(end)
            value.write(closer)
        if opener in (text := reader.since(start).replace(closer + opener, "")) and tags.key_opener in text:
            self._call.doubt(f"a string lacks its closing {closer}")
        return value.close(delimited=bool(found), cut=reader.cut)


@cache
def _on_any_line(breaks: tuple[str, ...], *markers: str) -> Needles:
    return Needles((*markers, *(each + marker for each in breaks for marker in markers)))
