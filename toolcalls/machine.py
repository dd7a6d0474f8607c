"""The state machine. Its states are the methods below, and its position in them is its whole memory.

    start ──► text ◄────────────────────────────┐
                │ an opener, or an unmarked head │
                ▼                                │
              head ── no name: rewind, as text ──┤
                │ a name: the call is announced  │
                ▼                                │
    ┌───► arguments (one of the decoders)        │
    │           ▼                                │
    └─head─ between calls ── anything else ──────┘

Text is reasoning or content, whichever is open. Everything before a name is speculation, and is undone by
rewinding the reader. Everything after it is sent at once and for good.
"""

from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import FENCE, read_arguments
from toolcalls.decoders.buffered import read_block
from toolcalls.decoders.envelope import EnvelopeDecoder
from toolcalls.decoders.tags import TagsDecoder
from toolcalls.events import FailureKind
from toolcalls.format import Envelope, Format, ParseBlock, Syntax, Tags, Tools
from toolcalls.heads import Head, read_head
from toolcalls.needles import Needles
from toolcalls.output import Output
from toolcalls.reader import Reader, Step

_SEPARATORS = (",", ";")
_SPARE_BRACKETS = ("}", "]", ")")
_WRAPPERS = {FENCE + "json": FENCE, FENCE: FENCE, "[": "]"}  # What may enclose the calls in a block.


class Machine:
    def __init__(self, format: Format, tools: Tools, reader: Reader, output: Output) -> None:
        self._format = format
        self._tools = tools
        self._reader = reader
        self._output = output
        self._owed: list[str] = []  # The closers that the current block has yet to write.
        self._reasoning_unclosed = output.in_reasoning
        self._needles: dict[tuple[str, ...], Needles] = {}

    def run(self) -> Step[None]:
        yield from self._start()
        while marker := (yield from self._reader.until(self._markers(), self._output.text)):
            yield from self._at_marker(marker)
        if not self._reader.cut:
            self._forgive_closers()

    def _start(self) -> Step[None]:
        reader, format = self._reader, self._format
        if not (format.reasoning_opener or self._tools):
            return
        yield from reader.space()
        if (yield from reader.accept(format.reasoning_opener)):
            yield from reader.accept(format.reasoning_label)
            self._output.marker(reasoning=True)
            self._reasoning_unclosed = True
        elif (yield from reader.accept(format.reasoning_closer)):
            self._close_reasoning()
        elif not (self._tools and (yield from self._block(format.leading + format.unmarked))):
            reader.rewind(0)

    def _markers(self) -> Needles:
        """What can interrupt text just now."""
        closers = [closer for closer in self._owed if closer in self._format.closers]
        key = (*dict.fromkeys(closers), self._format.reasoning_closer if self._reasoning_unclosed else "")
        if key not in self._needles:
            self._needles[key] = Needles([*key, *self._call_starts()])
        return self._needles[key]

    def _call_starts(self) -> list[str]:
        if not self._tools:
            return []
        starts = dict.fromkeys(syntax.parts[0] for syntax in self._format.unmarked)
        return [
            self._format.opener,
            *(s for start in starts for s in (self._tools if start == "NAME" else [start])),
        ]

    def _at_marker(self, marker: str) -> Step[None]:
        reader, format = self._reader, self._format
        if marker == format.reasoning_closer:
            reader.skip(marker)
            self._close_reasoning()
        elif marker in self._owed:
            reader.skip(marker)
            self._owed.remove(marker)
            self._output.marker()
        elif self._inside_word(marker) or not (yield from self._block(format.unmarked)):
            if marker == format.opener:
                self._fail(FailureKind.NAMELESS_MARKUP, f"no name follows {marker}")
            reader.skip(marker[0])
            self._output.text(marker[0])

    def _inside_word(self, marker: str) -> bool:
        previous = self._reader.previous()
        return marker[0].isalnum() and previous.isascii() and (previous.isalnum() or previous in ("_", "-"))

    def _close_reasoning(self) -> None:
        self._reasoning_unclosed = False
        self._output.marker()

    def _block(self, unmarked: tuple[Syntax, ...]) -> Step[bool]:
        """Reads the calls that start here. If none does, reads nothing and returns False."""
        reader, format = self._reader, self._format
        start = reader.position
        if not reader.may_speculate:
            return False
        if not (yield from reader.accept(format.opener)):
            found = yield from self._unmarked_calls(unmarked)
        elif format.parse_block:
            found = yield from self._buffered_calls(format.parse_block)
        else:
            found = yield from self._marked_calls()
        if not found:
            reader.rewind(start)
        return found

    def _marked_calls(self) -> Step[bool]:
        reader, format = self._reader, self._format
        owed = [format.closer] if format.closer else []
        yield from reader.space()
        for opener, closer in _WRAPPERS.items():
            if (yield from reader.accept(opener)):
                owed.append(closer)
                yield from reader.space()
        if head := (yield from self._head(format.calls + format.drift, marked=True)):
            self._forgive_closers()
            self._owed = owed
            yield from self._calls(head, marked=True)
        return head is not None

    def _unmarked_calls(self, syntaxes: tuple[Syntax, ...]) -> Step[bool]:
        format = self._format
        in_block = format.closer in self._owed
        if not (head := (yield from self._head(syntaxes, marked=in_block))):
            return False
        if not in_block and head.syntax not in format.leading:
            self._output.failure(FailureKind.REPAIRED, head.position, f"a missing {format.opener}")
        if head.syntax.head.startswith("["):
            self._owed.append("]")
        yield from self._calls(head, marked=in_block)
        return True

    def _buffered_calls(self, parse: ParseBlock) -> Step[bool]:
        start = self._reader.position
        calls = yield from read_block(self._reader, self._format, parse, self._tools)
        for name, arguments in calls:
            call = self._announce(name, start)
            call.write(arguments)
            call.end(Outcome.COMPLETE)
        if calls:
            yield from self._closers()
        return bool(calls)

    def _head(self, syntaxes: tuple[Syntax, ...], marked: bool) -> Step[Head | None]:
        return read_head(self._reader, syntaxes, self._format, self._tools, marked)

    def _calls(self, head: Head | None, marked: bool) -> Step[None]:
        format = self._format
        while head:
            syntax = head.syntax
            call = self._announce(head.name, head.position)
            if syntax in format.drift and syntax not in format.calls:
                call.repair("a call in another syntax", head.position)
            if head.written_name not in (head.name, f"{format.namespace}.{head.name}"):
                call.repair("a mangled name", head.position)
            if syntax.closer in self._owed:
                call.repair(f"a missing {syntax.closer}", head.position)
            elif syntax.closer:
                self._owed.append(syntax.closer)
            outcome = yield from self._arguments(syntax, call)
            call.end(outcome)
            if outcome is Outcome.CUT:
                self._owed.clear()
            head = yield from self._between_calls(marked)

    def _announce(self, name: str, position: int) -> Call:
        interrupts_reasoning = self._output.in_reasoning
        call = Call(name, position, self._tools, self._reader, self._output)
        if interrupts_reasoning:
            call.repair(f"a missing {self._format.reasoning_closer}", position)
        return call

    def _arguments(self, syntax: Syntax, call: Call) -> Step[Outcome]:
        reader, ends = self._reader, self._format.boundaries
        if isinstance(syntax.arguments, Tags):
            return TagsDecoder(reader, syntax.arguments, call, self._format).read()
        if isinstance(syntax.arguments, Envelope):
            return EnvelopeDecoder(reader, syntax.arguments, call, ends).read()
        return read_arguments(reader, syntax.arguments, call, ends)

    def _between_calls(self, marked: bool) -> Step[Head | None]:
        """Reads the framing after a call, and the head of the next if it is in the same block."""
        reader, format = self._reader, self._format
        yield from self._closers()
        start = reader.position
        in_block = any(closer in self._owed for closer in (format.closer, *_WRAPPERS.values()))
        syntaxes = format.calls + format.drift if in_block else format.leading
        if not syntaxes or not reader.may_speculate:
            return None
        yield from reader.space()
        yield from reader.accept(*_SEPARATORS)
        yield from reader.space()
        if head := (yield from self._head(syntaxes, marked)):
            return head
        if in_block and (yield from reader.peek()) and not (yield from reader.at(format.opener)):
            self._fail(FailureKind.NAMELESS_MARKUP, "text inside a block of calls")
        reader.rewind(start)
        return None

    def _closers(self) -> Step[None]:
        """Reads closers, however often repeated, and any spare punctuation before them or the end."""
        reader, format = self._reader, self._format
        while True:
            start = reader.position
            yield from reader.space()
            closers = (*format.closers, *self._owed)
            if closer := (yield from reader.accept(*closers)):
                if closer in self._owed:
                    self._owed.remove(closer)
                continue
            spare = ""
            while mark := (
                yield from reader.accept(*(m for m in (*_SEPARATORS, *_SPARE_BRACKETS) if m not in closers))
            ):
                spare = mark
                yield from reader.space()
            if not spare or (
                (yield from reader.peek()) and not (yield from reader.at(*closers, format.opener))
            ):
                reader.rewind(start)
                return
            if spare in _SPARE_BRACKETS:
                self._output.failure(FailureKind.REPAIRED, start, "a spare bracket")

    def _forgive_closers(self) -> None:
        if self._owed:
            self._fail(FailureKind.REPAIRED, f"a missing {self._owed[-1]}")
            self._owed = []

    def _fail(self, kind: FailureKind, detail: str) -> None:
        self._output.failure(kind, self._reader.position, detail)
