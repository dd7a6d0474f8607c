"""The state machine. It is a generator, so its state is the line on which it waits for text.

      start ──► text ◄───────────────────────────────┐
                  │ a marker                         │
                  ▼                                  │
                head ── no name: rewind, it is text ─┤
                  │ a name: announce the call        │
                  ▼                                  │
    ┌───────► arguments                              │
    │             │                                  │
    │             ▼                                  │
    └─ a head ─ closers ── anything else ────────────┘

Text is reasoning or content, whichever is open. All that comes before a name is speculation, which is undone
by rewinding the reader. All that comes after it is sent at once and for good.

This module holds the text state. The markup between stretches of text is laid out in `blocks` or in
`harmony` messages, and arguments are left to one of the `decoders`. In reasoning, a code fence or an
enclosed answer, `quotations` first looks ahead to see whether a call is meant.
"""

from toolcalls.events import FailureKind
from toolcalls.format import Format
from toolcalls.output import Output
from toolcalls.quotations import Markup, Quotations
from toolcalls.reader import Step, TextReader


def run(markup: Markup, format: Format, reader: TextReader, output: Output) -> Step[None]:
    quotations = Quotations(markup, format, reader, output)
    yield from markup.start()
    while marker := (yield from reader.until(markup.markers(), output.text)):
        start = reader.position
        if reader.may_speculate and (
            (yield from quotations.read(marker)) or (yield from markup.read(marker))
        ):
            continue
        reader.rewind(start)
        if marker in format.markers:
            output.failure(FailureKind.NAMELESS_MARKUP, start, f"{marker} starts no call")
        # One character only, as a real marker may start inside this false one.
        reader.skip(marker[0])
        output.text(marker[0])
    markup.end()
