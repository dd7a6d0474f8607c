"""Keeps calls that the model only thinks or quotes from being sent.

In reasoning, in a code fence and in an enclosed answer, only what comes after a call tells whether it is
meant. So the text ahead is parsed once on trial, by a copy of the markup whose events go nowhere. That tells
a closer that stands between calls from one inside a value. Either the calls are then passed on as text, or
they are read again in earnest.
"""

import re
from typing import Protocol

from toolcalls.fences import LINE_HEAD, closing_line
from toolcalls.format import Format
from toolcalls.needles import Needles
from toolcalls.output import Output
from toolcalls.reader import Step, TextReader


class Markup(Protocol):
    """Reads the markup between stretches of text."""

    def fork(self, output: Output) -> "Markup":
        """One that goes on from here, and writes elsewhere."""

    def start(self) -> Step[None]:
        """Reads any markup with which the reply begins."""

    def markers(self, *others: str) -> Needles:
        """What can interrupt text just now, and the others."""

    def may_start_call(self, marker: str) -> bool:
        """False for a marker that closes something."""

    def read(self, marker: str) -> Step[bool]:
        """Reads the markup that starts with `marker`. False if it turns out to be none."""

    def end(self) -> None:
        """Notes that the output has ended."""


class Quotations:
    def __init__(self, markup: Markup, format: Format, reader: TextReader, output: Output) -> None:
        self._markup = markup
        self._format = format
        self._reader = reader
        self._output = output
        self._meant_until = 0  # A trial has found that the calls up to here are no quotations.

    def read(self, marker: str) -> Step[bool]:
        """Passes on as text any calls that start here and are not meant. Otherwise reads nothing."""
        reader, output, start = self._reader, self._output, self._reader.position
        if start < self._meant_until or not self._markup.may_start_call(marker):
            return False
        fence = ""
        if output.in_reasoning:
            closer = re.compile(re.escape(self._format.reasoning_closer))
        elif fence := output.fences.quoting():
            closer = closing_line(fence)
        elif output.in_answer:
            closer = re.compile("|".join(map(re.escape, self._format.frames.closers or self._format.closers)))
        else:
            return False
        trial = _Trial(self._markup, reader, output, closer, self._format, in_fence=bool(fence))
        end = yield from trial.end_of_quotation(marker)
        if trial.output.calls and end == start:
            self._meant_until = reader.position
        reader.rewind(end)
        if end > start:
            output.text(reader.since(start))
        return end > start


class _Trial:
    def __init__(
        self,
        markup: Markup,
        reader: TextReader,
        output: Output,
        closer: re.Pattern[str],
        format: Format,
        in_fence: bool,
    ) -> None:
        self.output = Output(())
        self.output.has_content = True  # So that no further reasoning opens.
        self.output.in_reasoning = output.in_reasoning
        self._in_section = not in_fence
        # The closer of Harmony's answer ends generation, so it is never seen.
        self._ends_with_reply = format.channels and self._in_section and not output.in_reasoning
        if output.at_marker:
            self.output.marker(reasoning=output.in_reasoning)
        self._markup = markup.fork(self.output)
        self._reader = reader
        self._closer = closer
        self._call_opener = format.opener
        self._closed_at: int | None = None

    def end_of_quotation(self, marker: str) -> Step[int]:
        """Where the text that is only thought or quoted ends. That is here, if there is none."""
        reader, start = self._reader, self._reader.position
        if not (yield from self._read_markup(marker)) or not self.output.calls:
            return start
        prose_end, line_start = start, reader.position
        while self._closed_at is None:
            if self._in_section and self.output.sections:
                return prose_end
            before = reader.position
            marker = yield from reader.until(self._markup.markers("\n"), self.output.text)
            if prose := reader.since(before).rstrip():
                prose_end = before + len(prose)
            if (self._in_section and self._closer.match(marker)) or (self._ends_with_reply and not marker):
                return prose_end
            # A call that is meant may stand on the closer's line, so a marker ends that line too.
            is_due = marker in ("\n", "") or before - line_start < LINE_HEAD
            if is_due and not self._in_section and self._closer.match(reader.since(line_start)):
                return reader.position
            if not marker:
                # The closer might have come, had the token limit not come first.
                return start if not reader.cut else prose_end if self._in_section else reader.position
            if marker != "\n" and reader.may_speculate and (yield from self._read_markup(marker)):
                line_start = reader.position
                continue
            reader.skip(marker[0])
            if marker == "\n":
                line_start = reader.position
            else:
                prose_end = reader.position
        return self._closed_at

    def _read_markup(self, marker: str) -> Step[bool]:
        reader, start, unsound = self._reader, self._reader.position, self.output.unsound_calls
        if not (yield from self._markup.read(marker)):
            reader.rewind(start)
            return False
        # A call that is only sketched runs on past the closer.
        if (found := self._closer.search(reader.since(start))) and (
            self.output.unsound_calls > unsound or (yield from self._borrows_its_end(start + found.end()))
        ):
            self._closed_at = start + found.start()
        return True

    def _borrows_its_end(self, start: int) -> Step[bool]:
        """Whether the markers that have just ended a call belong to another, which opens after `start`."""
        reader, end = self._reader, self._reader.position
        index = reader.since(start).rfind(self._call_opener)
        if not self._call_opener or index < 0:
            return False
        reader.rewind(start + index)
        other = Output(())
        yield from self._markup.fork(other).read(self._call_opener)
        borrows = other.calls > other.unsound_calls and reader.position >= end
        reader.rewind(end)
        return borrows
