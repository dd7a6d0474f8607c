"""Reads a call that is one JSON object, such as `{"name": "ping", "arguments": {}}`.

The object is read twice: up to its name, to learn whether it is a call at all, and then as a call. So the
order of its members does not matter, and nothing is sent that might have to be taken back.
"""

import re

from toolcalls.call import Call, Outcome, Target
from toolcalls.decoders.arguments import FENCE, read_arguments
from toolcalls.decoders.literal import Literal
from toolcalls.decoders.strings import QUOTES
from toolcalls.decoders.verbatim import pass_on
from toolcalls.format import Envelope, Notation
from toolcalls.names import NAME
from toolcalls.reader import Reader, Sink, Step, discard

_JSON = Notation()
_KEY = re.compile(r"[^\"'\\\x00-\x1f]+")
_NAME_KEYS = frozenset({"name", "function", "tool", "tool_name"})
_ARGUMENTS_KEYS = frozenset({"arguments", "parameters", "args", "params", "input"})
_FRAMING_KEYS = frozenset({"type", "id", "call_id", "tool_call_id", "index"})
_KNOWN_KEYS = _NAME_KEYS | _ARGUMENTS_KEYS | _FRAMING_KEYS


def find_name(reader: Reader, ends: tuple[str, ...], marked: bool) -> Step[str]:
    """Reads up to the object's name and returns it, or "" as soon as it is clear that there is none."""
    if not (yield from reader.accept("{")):
        return ""
    while key := (yield from _key(reader, discard)):
        if key == "function" and (yield from reader.accept("{")):
            continue
        if key in _NAME_KEYS and (quote := (yield from reader.accept(*QUOTES))):
            name = yield from reader.span(NAME)
            return name if (yield from reader.accept(quote)) else ""
        # An answer in JSON must not be held back on the chance that a name turns up in it.
        if not marked and key not in _KNOWN_KEYS:
            break
        yield from Literal(reader, _JSON, Target(discard, discard), ends).read()
    return ""


class EnvelopeDecoder:
    """Reads, from its opening brace, an object in which `find_name` has found a name."""

    def __init__(self, reader: Reader, envelope: Envelope, call: Call, ends: tuple[str, ...]) -> None:
        self._reader = reader
        self._envelope = envelope
        self._call = call
        self._ends = ends
        self._depth = 1
        self._named = False
        self._outcome: Outcome | None = None  # That of the arguments, once they are read.
        self._others: list[tuple[str, str, Outcome]] = []  # Other members: as written, and as JSON.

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
        if self._outcome is None:
            return (yield from self._without_arguments())
        for written, _, _ in self._others:
            self._call.stray(written)
        if self._depth and self._outcome is Outcome.COMPLETE and not (yield from self._cut_here()):
            self._call.repair("a missing bracket")
        return self._outcome

    def _member(self, key: str, start: int) -> Step[None]:
        reader, call = self._reader, self._call
        if key == "function" and not self._named and (yield from reader.accept("{")):
            call.repair("a call inside a function key")
            self._depth += 1
        elif key in _ARGUMENTS_KEYS and self._outcome is None:
            if key != self._envelope.arguments_key:
                call.repair(f"{key} for {self._envelope.arguments_key}")
            if not self._named:
                call.repair("arguments before the name")
            enclosed = yield from reader.at("{", "[", FENCE, *QUOTES)
            ends = self._ends if enclosed else (*self._ends, "}")
            self._outcome = yield from read_arguments(reader, _JSON, call, ends)
        else:
            is_name = key in _NAME_KEYS and not self._named and bool((yield from reader.at(*QUOTES)))
            self._named |= is_name
            pieces: list[str] = []
            outcome = yield from Literal(reader, _JSON, Target(pieces.append, call.repair), self._ends).read()
            if not is_name and key not in _FRAMING_KEYS:
                self._others.append(
                    (reader.since(start).lstrip(", \n"), f'"{key}": {"".join(pieces)}', outcome)
                )

    def _closing_brace(self) -> Step[bool]:
        reader, start = self._reader, self._reader.position
        yield from reader.space()
        comma = yield from reader.accept(",")
        yield from reader.space()
        if not (yield from reader.accept("}")):
            reader.rewind(start)
            return False
        if comma:
            self._call.repair("a trailing comma")
        return True

    def _cut_here(self) -> Step[bool]:
        start = self._reader.position
        yield from self._reader.space()
        at_end = not (yield from self._reader.peek())
        self._reader.rewind(start)
        return at_end and self._reader.cut

    def _without_arguments(self) -> Step[Outcome]:
        """Members that stand beside the name are the arguments. What is no member is passed on."""
        call = self._call
        rest, outcome = (yield from self._remainder()) if self._depth else ("", Outcome.COMPLETE)
        faults = (fault for _, _, fault in self._others if fault is not Outcome.COMPLETE)
        outcome = next(faults, outcome)
        members = ", ".join(member for _, member, _ in self._others)
        if outcome is Outcome.COMPLETE:
            call.repair("arguments beside the name" if members else "no arguments")
            call.write(f"{{{members}}}")
        else:
            call.write(f"{{{members}{rest}" if members else rest)
        return outcome

    def _remainder(self) -> Step[tuple[str, Outcome]]:
        reader = self._reader
        pieces: list[str] = []
        closed = yield from pass_on(reader, pieces.append, self._ends, self._depth)
        rest = "".join(pieces)
        if reader.cut and not closed:
            return rest, Outcome.CUT
        return (rest, Outcome.MALFORMED) if rest.strip(",] \t\r\n") else ("", Outcome.COMPLETE)


def _key(reader: Reader, repair: Sink) -> Step[str]:
    """Reads up to the next member's value and returns its key, or "" if no member follows."""
    yield from reader.space()
    yield from reader.accept(",")
    yield from reader.space()
    quote = yield from reader.accept(*QUOTES)
    key = yield from reader.span(_KEY if quote else NAME)
    if quote and not (yield from reader.accept(quote)):
        return ""
    yield from reader.space()
    if not (yield from reader.accept(":")) or not (quote or key in _KNOWN_KEYS):
        return ""
    if quote != '"':
        repair("the wrong kind of quotes")
    yield from reader.space()
    return key
