"""Reads arguments that are written as tags, such as `<parameter=city>Oslo</parameter>`.

Nothing in such a value is escaped, so any marker may be data. What follows a marker decides.
"""

import re
from difflib import SequenceMatcher

from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import read_arguments
from toolcalls.decoders.keys import Key, Keys
from toolcalls.decoders.strings import escape
from toolcalls.decoders.typed import TypedValue
from toolcalls.format import Format, Notation, Tags
from toolcalls.framing import mid_sentence
from toolcalls.names import MAX_NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import END, LINE_BREAKS, Step, TextReader, discard

_ANY_CLOSER = "</"
_TAG_NAME = re.compile(r"[^\n<>]+")
_LIKENESS = 0.7  # At which a tag's name is a misspelling: `param` is one of `parameter`, and `p` is none.


class TagsDecoder:
    """Reads from after the call's head up to its closer."""

    def __init__(self, reader: TextReader, tags: Tags, call: Call, format: Format) -> None:
        self._reader = reader
        self._tags = tags
        self._call = call
        self._format = format
        self._keys = Keys(reader, tags, call.schema, format)
        self._value_start = 0
        self._data_until = 0  # Up to here, the call's closers are known to be data.

    def read(self) -> Step[Outcome]:
        reader, call, ends = self._reader, self._call, self._format.boundaries
        yield from reader.space()
        if (yield from reader.at("{")):
            call.repair("JSON in place of tags")
            return (yield from read_arguments(reader, Notation(), call, ends))
        outcome = Outcome.COMPLETE
        while True:
            unread, key = yield from self._next_key()
            if key is None:
                return (yield from self._close(unread, outcome))
            if unread:
                call.stray(unread)
            if key.slip:
                call.repair(key.slip)
            call.write(f'{", " if self._keys.used else "{"}"{escape(key.name)}": ')
            self._keys.used.add(key.name)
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
            self._call.write(f", {unread}" if self._keys.used else unread)
            return Outcome.CUT if cut else Outcome.MALFORMED
        if cut:
            return Outcome.CUT
        self._call.write("}" if self._keys.used else "{}")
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
            before = reader.position
            if key := (yield from self._keys.read()):
                return reader.since(start)[: before - start].strip(), key
        return reader.since(start).strip(), None

    def _value(self, key: Key) -> Step[Outcome]:
        reader, tags = self._reader, self._tags
        if tags.value_opener and not (yield from reader.accept_after_space(tags.value_opener)):
            if (yield from reader.followed_by(END)):
                yield from reader.space()
                return Outcome.CUT
            self._call.repair(f"a missing {tags.value_opener}")
            yield from reader.accept(*LINE_BREAKS)
        elif tags.value_opener and "string" not in key.types:
            yield from reader.repeats(tags.value_opener)
        # A value is framed at its end as it is at its start, so a CR is data in one that starts with LF.
        padding = tags.padding and ((yield from reader.accept(tags.padding, "\r\n")) or tags.padding)
        if tags.verbatim and (yield from reader.accept_after_space(tags.verbatim[0])):
            return (yield from self._verbatim(key, *tags.verbatim))
        self._value_start = reader.position
        value = TypedValue(self._call, key.types, tags.nulls, tags.python)
        markers = (tags.value_closer, tags.key_opener, *self._format.closers, _ANY_CLOSER)
        breaks = LINE_BREAKS if padding == "\r\n" else ("\n",)
        needles = constant_needles(*markers, *(each + marker for each in breaks for marker in markers))
        while needle := (yield from reader.until(needles, value.write)):
            start = reader.position
            newline = yield from reader.accept(*breaks)
            marker = needle.removeprefix(newline)
            if marker in (tags.value_closer, _ANY_CLOSER):
                if (yield from self._closer(key, marker, starts_line=bool(newline))):
                    value.write("" if padding else newline)
                    break
            elif marker == tags.key_opener and (yield from self._quoted_calls()):
                value.write(reader.since(start))
                continue
            elif (yield from self._lacks_closer(marker, starts_line=bool(newline))):
                reader.rewind(start)
                self._call.repair(f"a missing {tags.value_closer}")
                break
            reader.rewind(start)
            reader.skip(needle)
            value.write(needle)
        return value.close(delimited=bool(needle), cut=reader.cut)

    def _verbatim(self, key: Key, opener: str, closer: str) -> Step[Outcome]:
        reader, tags = self._reader, self._tags
        value = TypedValue(self._call, key.types & {"string"} or key.types, tags.nulls, tags.python)
        while found := (yield from reader.until(constant_needles(closer), value.write)):
            reader.skip(closer)
            if (yield from reader.accept(opener)):  # This is how the closer itself is written.
                continue
            if (
                yield from reader.followed_by(tags.value_closer, tags.key_opener, *self._format.closers, END)
            ):
                yield from reader.accept_after_space(tags.value_closer)
                break
            value.write(closer)
        return value.close(delimited=bool(found), cut=reader.cut)

    def _closer(self, key: Key, marker: str, starts_line: bool) -> Step[bool]:
        """Reads a closing tag, and says whether it ends the value."""
        reader, closer = self._reader, self._tags.value_closer
        reader.skip(marker)
        name = ""
        if marker != closer:
            name = (yield from reader.span(_TAG_NAME)).rstrip()
            bracket = yield from reader.accept(">")
            is_misspelling = (starts_line or not self._tags.padding) and _resembles(name, closer)
            if not (is_misspelling or (name == key.name and bracket)):
                return False
            if not (yield from reader.peek()) and reader.cut:
                return False
        elif "string" not in key.types:  # In a string, a second closer is data.
            yield from reader.repeats(closer)
        end = reader.position
        ends = yield from self._key_or_end_follows()
        reader.rewind(end)
        if ends and name:
            if re.search(rf"<{re.escape(name)}[\s>]", reader.since(self._value_start)):
                return False  # The value has opened this tag itself.
            self._call.repair(f"another tag for {closer}")
        return ends

    def _quoted_calls(self) -> Step[bool]:
        """Reads from the first key of a call that the value quotes, up to the closer that no key has opened.

        If every closer has its key, nothing is quoted, and nothing is read.
        """
        reader, tags, start = self._reader, self._tags, self._reader.position
        before = reader.since(max(self._value_start, start - MAX_NAME))
        if not (reader.may_speculate and any(marker in before for marker in self._format.starts)):
            return False
        needles = constant_needles(tags.key_opener, tags.value_closer, "\n" + tags.value_closer)
        if (yield from self._keys.read()):
            depth = 1
            while found := (yield from reader.until(needles, discard)):
                depth += 1 if found == tags.key_opener else -1
                if depth < 0:
                    break
                reader.skip(found)
            if found or reader.cut:
                return True
        reader.rewind(start)
        return False

    def _lacks_closer(self, marker: str, starts_line: bool) -> Step[bool]:
        if marker == self._tags.key_opener:
            return (yield from self._is_expected_key(starts_line))
        self._reader.skip(marker)
        return (yield from self._call_ends())

    def _key_or_end_follows(self) -> Step[bool]:
        reader, format = self._reader, self._format
        yield from reader.space()
        if (yield from reader.at(self._tags.key_opener)):
            return bool(
                (yield from self._keys.read()) or (yield from reader.ends_within(self._tags.key_closer))
            )
        if (yield from self._keys.without_opener()):
            return True
        if closer := (yield from reader.accept(*format.closers)):
            mentioned = closer != format.closer and (yield from self._is_mentioned())
            return not (mentioned and (yield from self._value_closer_comes()))
        if (yield from reader.at(*format.starts)):  # The next call, or a mention of its opener?
            return not (yield from self._value_closer_comes())
        return (yield from reader.ends_within(self._tags.key_opener, *format.closers))

    def _is_expected_key(self, starts_line: bool) -> Step[bool]:
        """Whether a key inside a value is the next argument, after a closer that the model left out."""
        touches_value = self._reader.previous() not in (" ", "`")
        key = yield from self._keys.read()
        if not key or not self._keys.is_expected(key.name) or (key.slip and not self._tags.value_opener):
            return False
        if self._tags.value_opener:
            return (yield from self._reader.followed_by(self._tags.value_opener))
        if starts_line or self._tags.spacing:
            return starts_line
        # This format writes all its tags on one line.
        return touches_value and self._reader.may_speculate and (yield from self._ends_as_argument())

    def _ends_as_argument(self) -> Step[bool]:
        """Whether the value that starts here ends as an argument does, and not as one that is quoted."""
        reader, tags, closers = self._reader, self._tags, self._format.closers
        yield from reader.until(constant_needles(tags.value_closer, *closers), discard)
        yield from reader.accept(tags.value_closer)
        yield from reader.space()
        ends = (tags.key_opener, *closers)
        return bool((yield from reader.at(*ends)) or (yield from reader.ends_within(*ends)))

    def _call_ends(self) -> Step[bool]:
        """Whether the call's closer, just read inside a value, is meant: the value's own is then missing."""
        return not ((yield from self._is_mentioned()) or (yield from self._value_closer_comes()))

    def _is_mentioned(self) -> Step[bool]:
        at_markup = yield from self._reader.followed_by(*self._format.boundaries)
        return not at_markup and (yield from mid_sentence(self._reader))

    def _value_closer_comes(self) -> Step[bool]:
        """Whether the value is closed before another call has a key, or might be were the output not cut."""
        reader, tags = self._reader, self._tags
        if reader.position > self._data_until:
            yield from reader.until(constant_needles(tags.value_closer, *self._format.starts), discard)
            found = yield from reader.until(constant_needles(tags.value_closer, tags.key_opener), discard)
            if found == tags.key_opener or not (found or reader.cut):
                return False
            self._data_until = reader.position
        return True


def _resembles(name: str, closer: str) -> bool:
    proper = closer.removeprefix(_ANY_CLOSER).removesuffix(">")
    if (
        not (closer.startswith(_ANY_CLOSER) and name.replace("｜", "").isascii())
        or not len(proper) <= 2 * len(name) <= MAX_NAME
    ):
        return False
    return SequenceMatcher(None, name.lower(), proper.lower()).ratio() >= _LIKENESS
