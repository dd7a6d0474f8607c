"""The layout of most formats: reasoning first, then text with blocks of calls in it.

A block is an opener, one or more calls, and a closer, and models leave out either marker. An
opener proves nothing, since prose may quote it: a block exists once a call's head has been read. Without an
opener the bar is higher, and the name must be a declared tool's. From the name on, a decoder streams the
arguments, and `Closers` keeps count of the markers that are still owed.
"""

from dataclasses import replace

from toolcalls.bare import read_bare_calls
from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import read_arguments, read_before_tail
from toolcalls.decoders.buffered import read_block
from toolcalls.decoders.elements import ElementsDecoder
from toolcalls.decoders.envelope import EnvelopeDecoder
from toolcalls.decoders.strings import FENCE
from toolcalls.decoders.tags import TagsDecoder
from toolcalls.events import FailureKind
from toolcalls.format import Elements, Envelope, Format, ParseBlock, Syntax, Tags
from toolcalls.framing import SEPARATORS, Closers, mid_sentence, plain_prose, read_aside
from toolcalls.heads import Head, read_head
from toolcalls.names import Declared
from toolcalls.needles import Needles, constant_needles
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
        self._spare_closer = ""  # That of a block which has turned out to hold only prose.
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
        others = (*owed, *self._sections.markers(), *self._format.frames.asides, self._spare_closer, *others)
        return self._call_starts(*others) if self._may_call else constant_needles(*others)

    @property
    def _may_call(self) -> bool:
        """Where each message names its recipient, one to the user can only quote a call."""
        return bool(self._tools) and not (self._format.headers and self._output.in_answer)

    def may_start_call(self, marker: str) -> bool:
        closers = (*self._closers.owed, *self._sections.closers(), *self._format.frames.asides)
        return self._may_call and marker not in closers

    def read(self, marker: str) -> Step[bool]:
        if marker in self._closers.owed:
            yield from self._closers.read()
            self._output.marker()
        elif marker in self._sections.markers():
            if not (yield from self._sections.read(marker)):
                return False
            yield from self._opening_block()
        elif marker in self._format.frames.asides:
            return (yield from read_aside(self._reader, marker, self._output))
        elif marker == self._spare_closer:
            self._spare_closer = ""
            self._reader.skip(marker)
        elif _continues_word(self._reader.previous(), marker):
            return False
        else:
            start = self._reader.position
            return (yield from self._block()) or (yield from self._opener_before_prose(start))
        return True

    def _opener_before_prose(self, start: int) -> Step[bool]:
        """Reads an opener after which the model has changed its mind, and answers in words."""
        reader, format, output = self._reader, self._format, self._output
        reader.rewind(start)
        previous = reader.previous()
        if output.in_reasoning or previous in ("`", '"', "'", "(") or output.fences.quoting():
            return False
        if not (yield from reader.accept(format.opener)) or (
            previous == " " and (yield from mid_sentence(reader))
        ):
            return False
        if not (yield from plain_prose(reader, any_case=not format.closer)):
            return False
        output.failure(FailureKind.NAMELESS_MARKUP, start, f"{format.opener} starts no call")
        output.marker()
        self._spare_closer = format.closer
        return True

    def end(self) -> None:
        if not self._reader.cut:
            self._closers.forgive()

    def _call_starts(self, *others: str) -> Needles:
        if others not in self._needles:
            starts = [self._format.opener, *(syntax.parts[0] for syntax in self._format.unmarked)]
            markers = [*others, *(start for start in starts if start != "NAME")]
            self._needles[others] = Needles(markers, words=self._tools if "NAME" in starts else ())
        return self._needles[others]

    def _opening_block(self) -> Step[None]:
        """Reads any calls with which the answer begins."""
        reader, start = self._reader, self._reader.position
        if not self._may_call or self._output.in_reasoning:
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
        in_sentence = self._reader.previous() == " " and self._output.has_content
        if not (yield from self._reader.accept(self._format.opener)):
            starts_line = starts_answer or self._output.at_marker or self._reader.starts_line()
            syntaxes = tuple(each for each in self._format.unmarked if starts_line or not each.starts_line)
            return (yield from self._unmarked_block(syntaxes))
        if self._format.parse_block:
            return (yield from self._buffered_block(self._format.parse_block))
        return (yield from self._marked_block(in_sentence))

    def _marked_block(self, in_sentence: bool) -> Step[bool]:
        reader, format = self._reader, self._format
        yield from reader.repeats(format.opener)
        closers = [format.closer]
        for opener, closer in _WRAPPERS.items():
            if (yield from reader.accept_after_space(opener)):
                closers.append(closer)
        yield from reader.space()
        syntaxes = format.calls + format.drift + (() if in_sentence else format.names_alone)
        if not (head := (yield from self._head(syntaxes, marked=True))):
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
            if isinstance(head.syntax.arguments, Tags | Elements) and not head.syntax.closes_itself:
                yield from self._repeated_head(head, call)
            self._closers.expect(_WRAPPERS.get(head.syntax.head[:1], ""), head.syntax.closer)
            outcome = yield from self._arguments(head.syntax, call)
            call.end(outcome)
            if outcome is Outcome.CUT or (head.syntax.closes_itself and not self._format.calls[-1].closer):
                self._closers.owed.clear()
            end = self._reader.position
            yield from self._closers.read()
            head = yield from self._next_head(marked, head.syntax if self._reader.position == end else None)
        yield from self._sections.opening()

    def _repeated_head(self, head: Head, call: Call) -> Step[None]:
        """Reads a second copy of the call's tag, which would otherwise end it with no arguments."""
        tag = self._reader.since(head.position).strip()
        if tag.endswith(">") and (yield from self._reader.accept_after_space(tag, self._format.opener + tag)):
            call.repair("a repeated name")

    def _announce(self, name: str, position: int) -> Call:
        return Call(name, position, self._tools, self._reader, self._output)

    def _arguments(self, syntax: Syntax, call: Call) -> Step[Outcome]:
        reader, ends = self._reader, self._format.boundaries
        if syntax.closes_itself:
            return self._no_arguments(syntax, call)
        if isinstance(syntax.arguments, Tags):
            return TagsDecoder(reader, syntax.arguments, call, self._format).read()
        if isinstance(syntax.arguments, Elements):
            return ElementsDecoder(reader, syntax.arguments, call, self._format).read()
        if isinstance(syntax.arguments, Envelope):
            return EnvelopeDecoder(reader, syntax.arguments, call, ends).read()
        if syntax.tail:
            return read_before_tail(reader, syntax.arguments, call, ends, syntax.tail)
        return read_arguments(reader, syntax.arguments, call, ends)

    def _no_arguments(self, syntax: Syntax, call: Call) -> Step[Outcome]:
        arguments, at_end = syntax.arguments, (yield from self._reader.followed_by(*self._format.boundaries))
        if (
            not at_end
            and isinstance(arguments, Tags | Elements)
            and (yield from self._reader.followed_by(arguments.key_opener))
        ):
            return (yield from self._arguments(replace(syntax, closes_itself=False), call))
        call.write("{}")
        return Outcome.COMPLETE

    def _next_head(self, marked: bool, touching: Syntax | None) -> Step[Head | None]:
        """Reads the head of a further call in the same block. If there is none, reads nothing."""
        reader, format = self._reader, self._format
        start = reader.position
        in_block = any(closer in self._closers.owed for closer in (format.closer, *_WRAPPERS.values()))
        syntaxes = format.calls + format.drift + format.names_alone if in_block else format.leading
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
