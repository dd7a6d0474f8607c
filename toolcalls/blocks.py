"""The layout of most formats: reasoning first, then text with blocks of calls in it.

A block is an opener, one or more calls, and a closer, and models leave out either marker. An
opener proves nothing, since prose may quote it: a block exists once a call's head has been read. Without an
opener the bar is higher, and the name must be a declared tool's. From the name on, a decoder streams the
arguments, and `Closers` keeps count of the markers that are still owed.
"""

from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import FENCE, read_arguments
from toolcalls.decoders.buffered import read_block
from toolcalls.decoders.envelope import EnvelopeDecoder
from toolcalls.decoders.tags import TagsDecoder
from toolcalls.events import FailureKind
from toolcalls.format import Envelope, Format, ParseBlock, Syntax, Tags
from toolcalls.framing import SEPARATORS, Closers
from toolcalls.heads import Head, read_head
from toolcalls.names import Declared
from toolcalls.needles import Needles
from toolcalls.output import Output
from toolcalls.reader import END, Reader, Step

_WRAPPERS = {FENCE + "json": FENCE, FENCE: FENCE, "[": "]"}  # What may enclose the calls in a block.


class Blocks:
    def __init__(self, format: Format, tools: Declared, reader: Reader, output: Output) -> None:
        self._format = format
        self._tools = tools
        self._reader = reader
        self._output = output
        self._closers = Closers(format.closers, format, reader, output)
        # It outlasts the reasoning if a call interrupts that, since the model may yet write the closer.
        self._reasoning_closer = format.reasoning_closer if output.in_reasoning else ""
        self._needles: dict[tuple[str, ...], Needles] = {}

    def start(self) -> Step[None]:
        reader, format = self._reader, self._format
        if not (format.reasoning_opener or self._tools):
            return
        yield from reader.space()
        if (yield from reader.accept(format.reasoning_opener)):
            yield from reader.accept(format.reasoning_label)
            self._reasoning_closer = format.reasoning_closer
            self._output.marker(reasoning=True)
        elif (yield from reader.accept(format.reasoning_closer)):
            self._close_reasoning()
        elif not (self._tools and (yield from self._opening_block())):
            reader.rewind(0)

    def markers(self) -> Needles:
        closers = (self._reasoning_closer, *(c for c in self._format.closers if c in self._closers.owed))
        if closers not in self._needles:
            self._needles[closers] = self._call_starts(*closers)
        return self._needles[closers]

    def read(self, marker: str) -> Step[bool]:
        if marker == self._reasoning_closer:
            self._reader.skip(marker)
            self._close_reasoning()
            return True
        if marker in self._closers.owed:
            yield from self._closers.read()
            self._output.marker()
            return True
        return not _continues_word(self._reader.previous(), marker) and (yield from self._block())

    def end(self) -> None:
        if not self._reader.cut:
            self._closers.forgive()

    def _call_starts(self, *others: str) -> Needles:
        if not self._tools:
            return Needles(others)
        starts = [syntax.parts[0] for syntax in self._format.unmarked]
        markers = [*others, self._format.opener, *(start for start in starts if start != "NAME")]
        return Needles(markers, words=self._tools if "NAME" in starts else ())

    def _close_reasoning(self) -> None:
        self._reasoning_closer = ""
        self._output.marker()

    def _opening_block(self) -> Step[bool]:
        if (yield from self._reader.at_needle(self._call_starts())):
            return (yield from self._block())
        return (yield from self._unmarked_block(self._format.leading))

    def _block(self) -> Step[bool]:
        """Reads the calls that start here. False if none does."""
        if not (yield from self._reader.accept(self._format.opener)):
            return (yield from self._unmarked_block(self._format.unmarked))
        if self._format.parse_block:
            return (yield from self._buffered_block(self._format.parse_block))
        return (yield from self._marked_block())

    def _marked_block(self) -> Step[bool]:
        reader, format = self._reader, self._format
        closers = [format.closer]
        for opener, closer in _WRAPPERS.items():
            if (yield from reader.accept_after_space(opener)):
                closers.append(closer)
        yield from reader.space()
        if not (head := (yield from self._head(format.calls + format.drift, marked=True))):
            return False
        self._closers.forgive()
        self._closers.expect(*closers)
        yield from self._calls(head, marked=True)
        return True

    def _unmarked_block(self, syntaxes: tuple[Syntax, ...]) -> Step[bool]:
        format = self._format
        marked = format.closer in self._closers.owed  # Then text has only interrupted a block.
        if not (head := (yield from self._head(syntaxes, marked))):
            return False
        if not marked and head.syntax not in format.leading:
            self._output.failure(FailureKind.REPAIRED, head.position, f"a missing {format.opener}")
        self._closers.expect(_WRAPPERS.get(head.syntax.head[:1], ""))
        yield from self._calls(head, marked)
        return True

    def _buffered_block(self, parse: ParseBlock) -> Step[bool]:
        start = self._reader.position
        if not (calls := (yield from read_block(self._reader, self._format, parse, self._tools))):
            return False
        for name, arguments in calls:
            call = self._announce(name, start)
            call.write(arguments)
            call.end(Outcome.COMPLETE)
        self._closers.expect(self._format.closer)
        yield from self._closers.read()
        return True

    def _head(self, syntaxes: tuple[Syntax, ...], marked: bool) -> Step[Head | None]:
        return read_head(self._reader, syntaxes, self._format, self._tools, marked)

    def _calls(self, head: Head | None, marked: bool) -> Step[None]:
        while head:
            call = self._announce(head.name, head.position)
            for slip in head.slips:
                call.repair(slip, head.position)
            self._closers.expect(head.syntax.closer)
            outcome = yield from self._arguments(head.syntax, call)
            call.end(outcome)
            if outcome is Outcome.CUT:
                self._closers.owed.clear()
            yield from self._closers.read()
            head = yield from self._next_head(marked)

    def _announce(self, name: str, position: int) -> Call:
        return Call(name, position, self._tools, self._reader, self._output)

    def _arguments(self, syntax: Syntax, call: Call) -> Step[Outcome]:
        reader, ends = self._reader, self._format.boundaries
        if isinstance(syntax.arguments, Tags):
            return TagsDecoder(reader, syntax.arguments, call, self._format).read()
        if isinstance(syntax.arguments, Envelope):
            return EnvelopeDecoder(reader, syntax.arguments, call, ends).read()
        return read_arguments(reader, syntax.arguments, call, ends)

    def _next_head(self, marked: bool) -> Step[Head | None]:
        """Reads the head of a further call in the same block. If there is none, reads nothing."""
        reader, format = self._reader, self._format
        start = reader.position
        in_block = any(closer in self._closers.owed for closer in (format.closer, *_WRAPPERS.values()))
        syntaxes = format.calls + format.drift if in_block else format.leading
        if not syntaxes or not reader.may_speculate:
            return None
        yield from reader.accept_after_space(*SEPARATORS)
        yield from reader.space()
        if head := (yield from self._head(syntaxes, marked)):
            return head
        if in_block and not (yield from reader.followed_by(format.opener, END)):
            self._output.failure(FailureKind.NAMELESS_MARKUP, reader.position, "text in a block of calls")
        reader.rewind(start)
        return None


def _continues_word(previous: str, marker: str) -> bool:
    """Whether the marker is just the end of a longer word, as `call:` is of `recall:`."""
    return marker[0].isalnum() and previous.isascii() and (previous.isalnum() or previous in ("_", "-"))
