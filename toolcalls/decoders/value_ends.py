"""Decides whether a marker inside an untyped value ends that value, by what follows the marker."""

import re

from toolcalls.decoders.audit import Audit
from toolcalls.decoders.damage import resembles
from toolcalls.decoders.keys import Key, Keys
from toolcalls.format import Format, Tags
from toolcalls.framing import mid_sentence
from toolcalls.names import MAX_NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import Step, TextReader, discard

ANY_CLOSER = "</"

_TAG_NAME = re.compile(r"[^\n<>]+")


class ValueEnds:
    def __init__(self, reader: TextReader, tags: Tags, format: Format, keys: Keys, audit: Audit) -> None:
        self.value_start = 0
        self.is_spaced = False  # Whether whitespace stood before the value's key.
        self._reader = reader
        self._tags = tags
        self._format = format
        self._keys = keys
        self._audit = audit
        self._data_until = 0  # Up to here, the call's closers are known to be data.

    def closes(self, key: Key, marker: str, starts_line: bool) -> Step[bool]:
        """Reads a closing tag, and says whether it ends the value."""
        reader, closer = self._reader, self._tags.value_closer
        # After a space, a closer is the last word of a sentence, and alone it is all that the value holds.
        may_repeat = starts_line or not (
            self._tags.padding or reader.previous() == " " or reader.position == self.value_start
        )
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
        end = reader.position
        ends = yield from self._key_or_end_follows()
        reader.rewind(end)
        if ends and name:
            if re.search(rf"<{re.escape(name)}[\s>]", reader.since(self.value_start)):
                return False  # The value has opened this tag itself.
            self._audit.slip(f"another tag for {closer}")
        elif not (ends or name) and reader.may_speculate:
            ends = yield from self._spare_tag_follows(may_repeat or "string" not in key.types)
            reader.rewind(end)
        return ends

    def _spare_tag_follows(self, may_repeat: bool) -> Step[bool]:
        """Whether only a repeat of the value's closer, or the call's misspelt, comes before the end."""
        reader, tags = self._reader, self._tags
        yield from reader.space()
        start = reader.position
        if (yield from reader.accept(tags.value_closer)):
            if not may_repeat:
                return False
        elif (yield from reader.accept("<")):
            yield from reader.span(_TAG_NAME)
            yield from reader.accept(">")
        tag = reader.since(start).strip()
        if not (tag and (yield from self._key_or_end_follows()) and self._audit.is_spare(tag)):
            return False
        # In a value that has opened these tags itself, they are its own.
        text = reader.reread(self.value_start)[: start - self.value_start]
        is_opened = tag != tags.value_closer and re.search(rf"<{re.escape(tag.strip('</>'))}[\s>]", text)
        return not is_opened and text.count(tags.opening_tag) < text.count(tags.value_closer)

    def quoted_calls(self) -> Step[bool]:
        """Reads from the first key of a call that the value quotes, up to the closer that no key has opened.

        If every closer has its key, nothing is quoted, and nothing is read.
        """
        reader, tags, start = self._reader, self._tags, self._reader.position
        before = reader.since(max(self.value_start, start - MAX_NAME))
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

    def lacks_closer(self, marker: str, starts_line: bool) -> Step[bool]:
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
        is_quoted = self._reader.previous() == "`"
        key = yield from self._keys.read()
        if not key or not self._keys.is_expected(key.name) or (key.slip and not self._tags.value_opener):
            return False
        if self._tags.value_opener:
            return (yield from self._reader.followed_by(self._tags.value_opener))
        if starts_line:
            return True
        # Within a line, a sentence that mentions the tag goes on with a space or a punctuation mark.
        if is_quoted or (yield from self._reader.at(" ", ",", ". ", ".\n", "'")):
            return False
        return self._reader.may_speculate and (yield from self._ends_as_argument())

    def _ends_as_argument(self) -> Step[bool]:
        """Whether the value that starts here ends as an argument does, and not as one that is quoted."""
        reader, tags, closers = self._reader, self._tags, self._format.closers
        yield from reader.until(constant_needles(tags.value_closer, tags.key_opener, *closers), discard)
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

    def last_whitespace(self, key: Key, marker: str, space: str, newline: str) -> Step[str]:
        """How much of the whitespace before the marker belongs to a value that lacks its closer."""
        tags = self._tags
        is_framed = tags.padding or self.is_spaced or (tags.spacing and not tags.value_opener)
        if not newline:  # Where nothing is written between arguments, a space can only be the value's own.
            return "" if marker == tags.key_opener and is_framed else space
        if tags.padding and space == "\n":
            # The blank line may be where the closer stood, or the line break with which a file ends.
            if "string" in key.types and self._reader.since(self.value_start).count("\n") > 1:
                self._audit.doubt("it is unclear where a value ends")
            return ""
        # If the marker stands in the closer's place, the line break before it is the value's own.
        reader, start = self._reader, self._reader.position
        reader.skip(newline + marker)
        is_spare = yield from reader.followed_by(self._format.call_closer, tags.key_opener)
        reader.rewind(start)
        return space if tags.padding or (is_framed and not is_spare) else space + newline


def _resembles(name: str, closer: str) -> bool:
    proper = closer.removeprefix(ANY_CLOSER).removesuffix(">")
    if (
        not (closer.startswith(ANY_CLOSER) and name.replace("｜", "").isascii())
        or not len(proper) <= 2 * len(name) <= MAX_NAME
    ):
        return False
    return resembles(name, proper)
