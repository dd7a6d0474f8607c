"""Reads the key of an argument that is written as tags, such as `<parameter name="days" string="false">`."""

import re
from typing import NamedTuple

from toolcalls.format import Format, Tags
from toolcalls.names import NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import Step, TextReader, discard
from toolcalls.schema import Schema

_QUOTED = re.compile(r'[^"\n]+')
_QUOTES = "\"'"


class Key(NamedTuple):
    name: str
    types: frozenset[str]  # Those that its value may have.
    slip: str = ""


class Keys:
    def __init__(self, reader: TextReader, tags: Tags, schema: Schema, format: Format) -> None:
        self.used: set[str] = set()
        self._reader = reader
        self._tags = tags
        self._schema = schema
        markers = (tags.key_closer, tags.value_opener, tags.key_opener, tags.value_closer)
        self._ends = constant_needles(*markers, *format.boundaries, "\n")

    def is_expected(self, name: str) -> bool:
        return name not in self.used and self._schema.declares(name)

    def read(self) -> Step[Key | None]:
        """Reads from the key's opener, which comes next, past its closer."""
        reader, tags = self._reader, self._tags
        reader.skip(tags.key_opener)
        yield from reader.repeats(tags.key_opener)
        yield from reader.space()
        start = reader.position
        yield from self._quoted_name()
        yield from reader.until(self._ends, discard)
        key = self._key(reader.since(start).strip().removesuffix(tags.key_closer[:-1]))
        if not key.name:
            return None
        if (yield from self._closer()):
            return key
        damaged = key._replace(slip=f"a missing {tags.key_closer}")
        if tags.value_opener and (yield from self._value_opener_follows()):
            return damaged
        if self._schema.declares(key.name) and (yield from reader.at("\n")):
            if not (tags.padding or tags.value_opener):  # Either of them would take the line break.
                reader.skip("\n")
            return damaged
        return None

    def without_opener(self) -> Step[Key | None]:
        """Reads a key that is expected and lacks its opener, or reads nothing."""
        reader, tags, start = self._reader, self._tags, self._reader.position
        yield from reader.space()
        if not (yield from reader.at(tags.key_opener)):
            yield from reader.accept("<", *_QUOTES)
            name = yield from reader.span(NAME)
            yield from reader.accept(*_QUOTES)
            if self.is_expected(name):
                if tags.label and (yield from reader.accept_after_space(tags.label.attribute + "=")):
                    yield from reader.until(self._ends, discard)
                key = self._key(reader.since(start).strip().removeprefix("<"))
                if key.name == name and (
                    (yield from self._closer()) or (yield from reader.at(tags.value_opener))
                ):
                    return key._replace(slip=f"a missing {tags.key_opener}")
        reader.rewind(start)
        return None

    def _quoted_name(self) -> Step[None]:
        """Moves past a declared key in quotes, within which the closer is data."""
        reader, start = self._reader, self._reader.position
        if (yield from reader.accept('"')) and not self._schema.declares((yield from reader.span(_QUOTED))):
            reader.rewind(start)

    def _closer(self) -> Step[bool]:
        reader, closer = self._reader, self._tags.key_closer
        if not self._tags.value_opener:  # The value comes next, and may start with anything.
            if (yield from reader.at(f"\n{closer}\n")):
                reader.skip("\n")
            return bool((yield from reader.accept(closer)))
        return (yield from reader.repeats(closer))

    def _value_opener_follows(self) -> Step[bool]:
        """Another tag may stand in the place of the key's closer."""
        reader, tags, start = self._reader, self._tags, self._reader.position
        yield from reader.accept(tags.key_opener, tags.value_closer)
        if not (found := (yield from reader.followed_by(tags.value_opener))):
            reader.rewind(start)
        return found

    def _key(self, written: str) -> Key:
        label, stated = self._tags.label, ""
        if label and (found := re.search(rf"[\s\"']{label.attribute}=[\"']?(\w*)[\"']?$", written)):
            written, stated = written[: found.start()], found[1]
        name = written.strip().strip(_QUOTES)
        types = self._schema.types(name)
        # The model's word settles what the schema leaves open. Where they disagree, the schema is right.
        agreed = frozenset(each for each in types if label and label.of(each) == stated)
        return Key(name, agreed or types)
