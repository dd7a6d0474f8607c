"""The layout of most formats: reasoning first, then text with blocks of calls in it.

A block is an opener, one or more calls, and a closer, and models leave out either marker. An
opener proves nothing, since prose may quote it: a block exists once a call's head has been read. Without an
opener the bar is higher, and the name must be a declared tool's. From the name on, a decoder streams the
arguments, and `Closers` keeps count of the markers that are still owed.
"""

from toolcalls.bare import read_bare_calls
from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import FENCE, read_arguments, read_before_tail
from toolcalls.decoders.buffered import read_block
from toolcalls.decoders.elements import ElementsDecoder
from toolcalls.decoders.envelope import EnvelopeDecoder
from toolcalls.decoders.tags import TagsDecoder
from toolcalls.events import FailureKind
from toolcalls.format import Elements, Envelope, Format, ParseBlock, Syntax, Tags
from toolcalls.framing import SEPARATORS, Closers
from toolcalls.heads import Head, read_head
from toolcalls.names import Declared
from toolcalls.needles import Needles
from toolcalls.output import Output
from toolcalls.reader import END, Step, TextReader
from toolcalls.sections import Sections

_WRAPPERS = {FENCE + "json": FENCE, FENCE: FENCE, "[": "]"}  # What may enclose the calls in a block.


class Blocks:
    def __init__(self, format: Format, tools: Declared, reader: TextReader, output: Output) -> None:
        self._format = format
        self._tools = tools
        self._reader = reader
        self._output = output
        self._closers = Closers(format.closers, format, reader, output)
        self._sections = Sections(format, reader, output)
        self._needles: dict[tuple[str, ...], Needles] = {}

    def fork(self, output: Output) -> "Blocks":
        fork = Blocks(self._format, self._tools, self._reader, output)
        fork._closers.owed = list(self._closers.owed)
        fork._needles = self._needles
        return fork

    def start(self) -> Step[None]:
        yield from self._sections.opening()
        yield from self._opening_block()

    def markers(self, *others: str) -> Needles:
        owed = (closer for closer in self._format.closers if closer in self._closers.owed)
        return self._call_starts(*owed, *self._sections.markers(), *others)

    def may_start_call(self, marker: str) -> bool:
        return bool(self._tools) and marker not in (*self._closers.owed, *self._sections.closers())

    def read(self, marker: str) -> Step[bool]:
        if marker in self._closers.owed:
            yield from self._closers.read()
            self._output.marker()
        elif marker in self._sections.markers():
            if not (yield from self._sections.read(marker)):
                return False
            yield from self._opening_block()
        elif _continues_word(self._reader.previous(), marker) or not (yield from self._block()):
            return False
        return True

    def end(self) -> None:
        if not self._reader.cut:
            self._closers.forgive()

    def _call_starts(self, *others: str) -> Needles:
        if others not in self._needles:
            starts = [self._format.opener, *(syntax.parts[0] for syntax in self._format.unmarked)]
            starts = starts if self._tools else []
            markers = [*others, *(start for start in starts if start != "NAME")]
            self._needles[others] = Needles(markers, words=self._tools if "NAME" in starts else ())
        return self._needles[others]

    def _opening_block(self) -> Step[None]:
        """Reads any calls with which the answer begins."""
        reader, start = self._reader, self._reader.position
        if not self._tools or self._output.in_reasoning:
            return
        yield from reader.space()
        if (yield from reader.at_needle(self._call_starts())):
            found = yield from self._block(starts_answer=True)
        else:
            found = yield from self._unmarked_block(self._format.leading)
        if not found:
            reader.rewind(start)
            yield from read_bare_calls(reader, self._format, self._tools, self._output)

    def _block(self, starts_answer: bool = False) -> Step[bool]:
        """Reads the calls that start here. False if none does."""
        if not (yield from self._reader.accept(self._format.opener)):
            starts_line = starts_answer or self._output.at_marker or self._reader.starts_line()
            syntaxes = tuple(each for each in self._format.unmarked if starts_line or not each.starts_line)
            return (yield from self._unmarked_block(syntaxes))
        if self._format.parse_block:
            return (yield from self._buffered_block(self._format.parse_block))
        return (yield from self._marked_block())

    def _marked_block(self) -> Step[bool]:
        reader, format = self._reader, self._format
        yield from reader.repeats(format.opener)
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
            self._closers.expect(_WRAPPERS.get(head.syntax.head[:1], ""), head.syntax.closer)
            outcome = yield from self._arguments(head.syntax, call)
            call.end(outcome)
            if outcome is Outcome.CUT:
                self._closers.owed.clear()
            end = self._reader.position
            yield from self._closers.read()
            head = yield from self._next_head(marked, head.syntax if self._reader.position == end else None)
        yield from self._sections.opening()

    def _announce(self, name: str, position: int) -> Call:
        return Call(name, position, self._tools, self._reader, self._output)

    def _arguments(self, syntax: Syntax, call: Call) -> Step[Outcome]:
        reader, ends = self._reader, self._format.boundaries
        if isinstance(syntax.arguments, Tags):
            return TagsDecoder(reader, syntax.arguments, call, self._format).read()
        if isinstance(syntax.arguments, Elements):
            return ElementsDecoder(reader, syntax.arguments, call, self._format).read()
        if isinstance(syntax.arguments, Envelope):
            return EnvelopeDecoder(reader, syntax.arguments, call, ends).read()
        if syntax.tail:
            return read_before_tail(reader, syntax.arguments, call, ends, syntax.tail)
        return read_arguments(reader, syntax.arguments, call, ends)

    def _next_head(self, marked: bool, touching: Syntax | None) -> Step[Head | None]:
        """Reads the head of a further call in the same block. If there is none, reads nothing."""
        reader, format = self._reader, self._format
        start = reader.position
        in_block = any(closer in self._closers.owed for closer in (format.closer, *_WRAPPERS.values()))
        syntaxes = format.calls + format.drift if in_block else format.leading
        if format.chains_envelopes and not in_block and touching and isinstance(touching.arguments, Envelope):
            syntaxes, marked = (touching,), False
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
