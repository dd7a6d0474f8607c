"""Reads a call's arguments where they are one literal, however the model has wrapped it."""

import json
import re

from toolcalls.call import Call, Outcome, Target
from toolcalls.decoders.literal import Literal
from toolcalls.decoders.strings import FENCE, QUOTES, read_string
from toolcalls.decoders.verbatim import pass_on
from toolcalls.format import Notation
from toolcalls.names import NAME
from toolcalls.reader import Pipe, Step, TextReader

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read_arguments(
    reader: TextReader, notation: Notation, call: Call, ends: tuple[str, ...]
) -> Step[Outcome]:
    yield from reader.space()
    if (yield from reader.accept(FENCE + "json", FENCE)):
        return (yield from _enclosed(reader, notation, call, ends, FENCE))
    if (yield from reader.at('"{"')):
        call.repair("arguments in quotes")
        reader.skip('"')
        return (yield from _enclosed(reader, notation, call, ends, '"'))
    if quote := (yield from reader.accept(*QUOTES)):
        return (yield from _encoded(reader, quote, call))
    return (yield from _plain(reader, notation, call.target, ends))


def read_before_tail(
    reader: TextReader, notation: Notation, call: Call, ends: tuple[str, ...], tail: str
) -> Step[Outcome]:
    """Like `read_arguments`, where a bracket follows that could be taken for one of their own."""
    are_absent = yield from reader.followed_by(tail)
    outcome = yield from read_arguments(reader, notation, call, (tail,) if are_absent else ends)
    yield from reader.accept_after_space(tail)
    return outcome


def _plain(reader: TextReader, notation: Notation, target: Target, ends: tuple[str, ...]) -> Step[Outcome]:
    yield from reader.space()
    yield from _spare_markers(reader, target, ends)
    char = yield from reader.peek()
    if not char and reader.cut:
        return Outcome.CUT
    if not char or (yield from reader.at(*ends)) or (yield from reader.accept("null", "None")):
        target.repair("no arguments")
        target.write("{}")
        return Outcome.COMPLETE
    if char == "{" or (char == "(" and notation.bare_keys):
        return (yield from Literal(reader, notation, target, ends, arguments=True).read())
    if char == "[":
        outcome = yield from Literal(reader, notation, target, ends).read()
        return Outcome.CUT if outcome is Outcome.CUT else Outcome.MALFORMED
    ended = yield from pass_on(reader, target.write, ends)
    return Outcome.CUT if reader.cut and not ended else Outcome.MALFORMED


def _spare_markers(reader: TextReader, target: Target, ends: tuple[str, ...]) -> Step[None]:
    """Reads markers that seem to end the call, if the tool's own arguments come after them."""
    start = reader.position
    if not (yield from reader.accept(*ends)):
        return
    while (yield from reader.accept_after_space(*ends, "json")):
        pass
    yield from reader.space()
    brace = reader.position
    if (yield from reader.accept("{", "(")):
        yield from reader.space()
        yield from reader.accept(*QUOTES)
        if target.schema.declares((yield from reader.span(NAME))):
            target.repair("a spare marker")
            start = brace
    reader.rewind(start)


def _enclosed(
    reader: TextReader, notation: Notation, call: Call, ends: tuple[str, ...], closer: str
) -> Step[Outcome]:
    outcome = yield from _plain(reader, notation, call.target, (*ends, FENCE))
    yield from reader.accept_after_space(closer)
    return outcome


def _encoded(reader: TextReader, quote: str, call: Call) -> Step[Outcome]:
    """Reads arguments that the model has encoded as a string, decoding them as they come."""
    start = reader.position
    call.repair("arguments encoded as a string")
    slips: list[str] = []
    pipe = Pipe(
        lambda decoded: _whole(decoded, call, Target(call.write, slips.append, call.schema, call.doubt))
    )

    def decode(piece: str) -> None:
        # Half a surrogate pair is no character, but its escape means the same one level down.
        pipe.write(piece if _SURROGATE_ESCAPE.match(piece) else _unescape(piece))

    closed = yield from read_string(reader, quote, Target(decode, slips.append))
    outcome = pipe.close(cut=not closed)
    for slip in sorted(set(slips)):
        call.repair(slip, start)
    return outcome


def _unescape(piece: str) -> str:
    try:
        return str(json.loads(f'"{piece}"')) if piece.startswith("\\") else piece
    except ValueError:  # The output ended inside the escape.
        return piece


def _whole(reader: TextReader, call: Call, target: Target) -> Step[Outcome]:
    outcome = yield from _plain(reader, Notation(), target, ())
    rest: list[str] = []
    yield from reader.rest(rest.append)
    if stray := "".join(rest).strip():
        call.stray(stray)
    return outcome
