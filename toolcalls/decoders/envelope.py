"""Reads a call that is one JSON object, such as `{"name": "ping", "arguments": {}}`.

The object is read twice: up to its name, to learn whether it is a call at all, and then as a call. So the
order of its members does not matter, and nothing is sent that might have to be taken back.
"""

import re
from typing import NamedTuple

from toolcalls.call import Call, Outcome, Target
from toolcalls.decoders.arguments import read_arguments
from toolcalls.decoders.literal import Literal
from toolcalls.decoders.strings import ESCAPED_QUOTE, FENCE, QUOTES
from toolcalls.decoders.verbatim import pass_on
from toolcalls.format import Envelope, Notation
from toolcalls.names import NAME
from toolcalls.reader import Sink, Step, TextReader, discard

_JSON = Notation()
_QUOTES = (*QUOTES, ESCAPED_QUOTE)
_KEY = re.compile(r"[^\"'\\\x00-\x1f]+")
_NAME_KEYS = frozenset({"name", "function", "tool", "tool_name"})
_ARGUMENTS_KEYS = frozenset({"arguments", "parameters"})
_ARGUMENTS_KEYS_IF_OBJECT = frozenset({"args", "params", "input"})
_FRAMING_KEYS = frozenset({"type", "id", "call_id", "tool_call_id", "index"})
_KNOWN_KEYS = _NAME_KEYS | _ARGUMENTS_KEYS | _ARGUMENTS_KEYS_IF_OBJECT | _FRAMING_KEYS
_QUOTED_KEYS = tuple(f'"{key}":' for key in _KNOWN_KEYS)


class _Member(NamedTuple):
    written: str
    json: str
    outcome: Outcome


def find_name(reader: TextReader, ends: tuple[str, ...], marked: bool) -> Step[str]:
    """Reads up to the object's name and returns it, or "" as soon as it is clear that there is none."""
    if not (yield from reader.accept("{")):
        return ""
    while key := (yield from _key(reader, discard)):
        if key == "function" and (yield from reader.accept("{")):
            continue
        if key in _NAME_KEYS and (quote := (yield from reader.accept(*_QUOTES))):
            name = yield from reader.span(NAME)
            return name if (yield from reader.accept(quote)) else ""
        # An answer in JSON must not be held back on the chance that a name turns up in it.
        if not marked and key not in _KNOWN_KEYS:
            break
        yield from _value(reader, Target(discard, discard), ends)
    return ""


class EnvelopeDecoder:
    """Reads, from its opening brace, an object in which `find_name` has found a name."""

    def __init__(self, reader: TextReader, envelope: Envelope, call: Call, ends: tuple[str, ...]) -> None:
        self.arguments_key = ""  # As the model wrote it.
        self._reader = reader
        self._envelope = envelope
        self._call = call
        self._ends = ends
        self._depth = 1
        self._named = False
        self._outcome: Outcome | None = None  # That of the arguments, once they are read.
        self._others: list[_Member] = []

    def read(self) -> Step[Outcome]:
        reader = self._reader
        reader.skip("{")
        while self._depth:
            start = reader.position
            if key := (yield from _key(reader, self._call.repair)):
                yield from self._member(key, start)
                continue
            reader.rewind(start)
            if not (yield from self._closing_brace()):
                break
            self._depth -= 1
        cut = bool(self._depth) and (yield from self._cut_before_value())
        if self._outcome is None:
            return (yield from self._without_arguments())
        for member in self._others:
            self._call.stray(member.written)
        if self._depth and self._outcome is Outcome.COMPLETE and not cut:
            self._call.repair("a missing bracket")
        return self._outcome

    def _member(self, key: str, start: int) -> Step[None]:
        reader, call = self._reader, self._call
        char = yield from reader.peek()
        holds_arguments = key in _ARGUMENTS_KEYS or (key in _ARGUMENTS_KEYS_IF_OBJECT and char == "{")
        if holds_arguments and self._outcome is None:
            yield from self._arguments(key)
        elif key == "function" and char == "{" and not self._named:
            call.repair("a call inside a function key")
            reader.skip(char)
            self._depth += 1
        else:
            is_name = key in _NAME_KEYS and not self._named and bool((yield from reader.at(*_QUOTES)))
            self._named |= is_name
            pieces: list[str] = []
            outcome = yield from _value(reader, Target(pieces.append, call.repair), self._ends)
            # A tool's own `id` or `type` is an argument if the model has left out the arguments' object.
            is_framing = key in _FRAMING_KEYS and (
                self._outcome or not (self._named and call.schema.declares(key))
            )
            if not (is_name or is_framing):
                written = reader.since(start).lstrip(", \n")
                self._others.append(_Member(written, f'"{key}": {"".join(pieces)}', outcome))

    def _arguments(self, key: str) -> Step[None]:
        self.arguments_key = key
        if key != self._envelope.arguments_key:
            self._call.repair(f"{key} for {self._envelope.arguments_key}")
        if not self._named:
            self._call.repair("arguments before the name")
        ends = yield from _value_ends(self._reader, self._ends)
        self._outcome = yield from read_arguments(self._reader, _JSON, self._call, ends)

    def _closing_brace(self) -> Step[bool]:
        reader, start = self._reader, self._reader.position
        comma = yield from reader.accept_after_space(",")
        if not (yield from reader.accept_after_space("}")):
            reader.rewind(start)
            return False
        if comma:
            self._call.repair("a trailing comma")
        return True

    def _cut_before_value(self) -> Step[bool]:
        """Whether the output is cut here or inside a well-known key, which is then read as framing."""
        reader, start = self._reader, self._reader.position
        yield from reader.accept_after_space(",")
        yield from reader.space()
        if (yield from reader.ends_within(*_QUOTED_KEYS)) and reader.cut:
            yield from reader.rest(discard)
            return True
        reader.rewind(start)
        return False

    def _without_arguments(self) -> Step[Outcome]:
        """Members that stand beside the name are the arguments. What is no member is passed on."""
        call = self._call
        rest, outcome = (yield from self._remainder()) if self._depth else ("", Outcome.COMPLETE)
        outcome = next((m.outcome for m in self._others if m.outcome is not Outcome.COMPLETE), outcome)
        members = ", ".join(member.json for member in self._others)
        if outcome is Outcome.COMPLETE:
            call.repair("arguments beside the name" if members else "no arguments")
            call.write(f"{{{members}}}")
        else:
            call.write(f"{{{members}{rest}" if members else rest)
        return outcome

    def _remainder(self) -> Step[tuple[str, Outcome]]:
        reader, start = self._reader, self._reader.position
        closed = yield from pass_on(reader, discard, self._ends, self._depth)
        rest = reader.since(start)
        if reader.cut and not closed:
            return rest, Outcome.CUT
        if rest.strip(",] \t\r\n"):
            return rest, Outcome.MALFORMED
        reader.rewind(start)
        return "", Outcome.COMPLETE


def _value(reader: TextReader, target: Target, ends: tuple[str, ...]) -> Step[Outcome]:
    return (yield from Literal(reader, _JSON, target, (yield from _value_ends(reader, ends))).read())


def _value_ends(reader: TextReader, ends: tuple[str, ...]) -> Step[tuple[str, ...]]:
    """A value that nothing encloses also ends where its member does."""
    return ends if (yield from reader.at("{", "[", FENCE, *_QUOTES)) else (*ends, ",", "}")


def _key(reader: TextReader, repair: Sink) -> Step[str]:
    """Reads up to the next member's value and returns its key, or "" if no member follows."""
    yield from reader.accept_after_space(",")
    yield from reader.space()
    quote = yield from reader.accept(*_QUOTES)
    key = yield from reader.span(_KEY if quote else NAME)
    # Models that also write tags slip into an attribute's spelling: `"name="f"`, `"name"="f"` or `name="f"`.
    if (name := key.removesuffix("=")) in _KNOWN_KEYS:
        is_attribute = (
            (yield from reader.accept(quote + "="))
            if name == key
            else not (yield from reader.at(quote + ":"))
        )
        if is_attribute:
            repair("= for a colon")
            return name
    if quote and not (yield from reader.accept(quote)):
        return ""
    if not (yield from reader.accept_after_space(":")) or not (quote or key in _KNOWN_KEYS):
        return ""
    if quote != '"':
        repair("the wrong kind of quotes")
    yield from reader.space()
    return key
