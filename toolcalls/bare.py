"""Reads an answer that is nothing but envelopes, as small models write in place of Hermes's markers.

The same JSON with a word of explanation after it is a sample, and must not run. So the answer is read to its
end on trial, and only then as calls. The trial ends at the first thing that is no declared tool's envelope.
"""

from toolcalls.call import Call
from toolcalls.decoders.envelope import EnvelopeDecoder, find_name
from toolcalls.format import Envelope, Format
from toolcalls.framing import SEPARATORS
from toolcalls.names import Declared
from toolcalls.output import Output
from toolcalls.reader import END, Step, TextReader

_ENVELOPE = Envelope()


def read_bare_calls(reader: TextReader, format: Format, tools: Declared, output: Output) -> Step[None]:
    """Reads the whole answer, or nothing."""
    if not format.bare_wrappers or output.has_content or output.calls:
        return
    start = reader.position
    are_calls = yield from _envelopes(reader, format, tools, Output(()))
    reader.rewind(start)
    if are_calls:
        yield from _envelopes(reader, format, tools, output)


def _envelopes(reader: TextReader, format: Format, tools: Declared, output: Output) -> Step[bool]:
    wrappers = dict(format.bare_wrappers)
    owed: list[str] = []
    while True:
        for opener, closer in wrappers.items():
            if closer not in owed and (yield from reader.accept_after_space(opener)):
                owed.append(closer)
        if not (yield from _envelope(reader, format, tools, output)):
            return False
        while owed and (yield from reader.accept_after_space(owed[-1])):
            owed.pop()
        yield from reader.accept_after_space(*SEPARATORS, format.closer)
        if (yield from reader.followed_by(END)):
            return not reader.cut


def _envelope(reader: TextReader, format: Format, tools: Declared, output: Output) -> Step[bool]:
    yield from reader.space()
    start = reader.position
    name = yield from find_name(reader, format.boundaries, marked=False)
    if name not in tools:
        return False
    reader.rewind(start)
    call = Call(name, start, tools, reader, output)
    call.repair(f"a missing {format.opener}", start)
    decoder = EnvelopeDecoder(reader, _ENVELOPE, call, format.boundaries)
    outcome = yield from decoder.read()
    call.end(outcome)
    return decoder.arguments_key == _ENVELOPE.arguments_key and not output.unsound_calls
