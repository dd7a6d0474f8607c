"""Reads the key of an argument that is written as tags, such as `<parameter name="days" string="false">`."""

import re
from typing import NamedTuple

from toolcalls.decoders.damage import holds_marker
from toolcalls.format import Format, Tags
from toolcalls.names import NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import Step, TextReader, discard
from toolcalls.schema import Schema

_QUOTES = "\"'"
_QUOTED = {quote: re.compile(f"[^{quote}\n]+") for quote in _QUOTES}
_MARKUP = re.compile(r"[<>\"|｜]|\w=")


class Key(NamedTuple):
    name: str
    types: frozenset[str]  # Those that its value may have.
    slip: str = ""
    is_odd: bool = False  # It is not declared, and holds what may be the remains of markup.
    closes_itself: bool = False  # Its tag ends with `/>`.


class Keys:
    def __init__(
        self, reader: TextReader, tags: Tags, schema: Schema, format: Format, used: set[str]
    ) -> None:
        self._used = used
        self._reader = reader
        self._tags = tags
        self._schema = schema
        markers = (tags.key_closer, tags.value_opener, tags.key_opener, tags.value_closer)
        self._format = format
        self._ends = constant_needles(*markers, *format.boundaries, "\n")

    def is_expected(self, name: str) -> bool:
        return name not in self._used and self._schema.declares(name)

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
            return (
                key._replace(is_odd=holds_marker(key.name, self._format.markers))
                if tags.value_opener
                else key
            )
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
            # Another marker may stand in the opener's place, where the key's closer is too long to mistake.
            replaced = len(tags.key_closer) > 1 and (
                yield from reader.accept(*self._format.boundaries, *tags.markers)
            )
            first = reader.position if replaced else start
            yield from reader.accept("<", *_QUOTES)
            name = yield from reader.span(NAME)
            yield from reader.accept(*_QUOTES)
            if self.is_expected(name):
                if tags.label and (yield from reader.accept_after_space(tags.label.attribute + "=")):
                    yield from reader.until(self._ends, discard)
                key = self._key(reader.since(first).strip().removeprefix("<"))
                if key.name == name and (
                    (yield from self._closer()) or (yield from reader.at(tags.value_opener))
                ):
                    return key._replace(slip=f"a missing {tags.key_opener}")
        reader.rewind(start)
        return None

    def _quoted_name(self) -> Step[None]:
        """Moves past a key in quotes, within which the closer is data."""
        reader, tags, start = self._reader, self._tags, self._reader.position
        if not (quote := (yield from reader.accept(*_QUOTES))):
            return
        name = yield from reader.span(_QUOTED[quote])
        after = (quote + tags.key_closer, f"{quote} {tags.label.attribute}=" if tags.label else "")
        # A key that lacks its closing quote must not run on to a quote in its value.
        runs_on = self._schema.declares(name.partition(tags.key_closer)[0]) or tags.value_closer in name
        if not (self._schema.declares(name) or (not runs_on and (yield from reader.at(*after)))):
            reader.rewind(start)

    def _closer(self) -> Step[bool]:
        reader, closer = self._reader, self._tags.key_closer
        if not self._tags.value_opener:  # The value comes next, and may start with anything.
            if (yield from reader.at(f"\n{closer}\n")):
                reader.skip("\n")
            if (found := (yield from reader.accept(closer))) and len(closer) > 1:
                yield from reader.accept(closer)
            return bool(found)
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
        if written.endswith("/") and self._tags.key_closer == ">" and not self._schema.declares(written):
            return self._key(written.rstrip("/ "))._replace(closes_itself=True)
        if label and (found := re.search(rf"[\s\"']{label.attribute}=[\"']?(\w*)[\"']?$", written)):
            written, stated = written[: found.start()], found[1]
        name = written.strip().strip(_QUOTES)
        types = self._schema.types(name)
        # The model's word settles what the schema leaves open. Where they disagree, the schema is right.
        agreed = label and frozenset(each for each in types if label.of(each) == stated)
        if self._schema.declares(name):
            return Key(name, agreed or types)
        is_quoted = written.strip() in (f'"{name}"', f"'{name}'") and '"' not in name
        is_odd = not is_quoted and bool(
            _MARKUP.search(name) or (" " in name and name.startswith(tuple(self._schema.keys)))
        )
        return Key(name, agreed or types, is_odd=is_odd)
