"""Reads the markers that open and close the reasoning and the answer.

Reasoning opens only before any content, or in a message of its own. Some formats enclose the answer too, and
Muse addresses each message, as in `<|start|>assistant to=self<|message|>`. Any of these markers may be quoted
in a sentence, so in the middle of the answer one counts only if the answer ends with it.
"""

from toolcalls.format import Format, Headers
from toolcalls.framing import is_mentioned, mid_sentence
from toolcalls.names import NAME
from toolcalls.output import Output
from toolcalls.reader import END, Step, TextReader, discard


class Sections:
    def __init__(self, format: Format, reader: TextReader, output: Output) -> None:
        self._format = format
        self._frames = format.frames
        self._author = format.headers.author if format.headers else ""
        self._reader = reader
        self._output = output
        # It outlasts the reasoning if a call interrupts that, since the model may yet write the closer.
        self._reasoning_closer = format.reasoning_closer if output.in_reasoning else ""
        self._to = format.headers.call.strip().partition("NAME")[0] if format.headers else ""
        self._in_preamble = False

    def closers(self) -> tuple[str, ...]:
        return self._reasoning_closer, *(() if self._output.in_reasoning else self._frames.closers)

    def markers(self) -> tuple[str, ...]:
        others = self._frames.openers if self._output.in_reasoning else self._frames.strays
        # A model that goes on to its next message may leave out both the closer and the author.
        to = self._to if self._output.in_reasoning or self._in_preamble else ""
        return *self.closers(), self._author, to, *others

    def read(self, marker: str) -> Step[bool]:
        """Reads one of `markers`, and whatever it leads on to. False if it is only text."""
        if marker == self._author and self._format.headers:
            found = yield from self._header(self._format.headers, expected=False)
        elif marker == self._to and self._format.headers:
            found = yield from self._header_within_text(self._format.headers)
        elif marker == self._reasoning_closer or self._output.in_reasoning:
            if found := (yield from self._ends_reasoning(marker)):
                self._open(reasoning=False)
                self._output.in_answer = self._opens_answer(marker)
        elif found := (yield from self._ends_answer(marker)):
            self._output.section()
        if found:
            yield from self.opening(anew=marker in self._frames.closers)
        return found

    def opening(self, anew: bool = False) -> Step[None]:
        """Reads the markers that stand before any text. With `anew`, reasoning may follow content."""
        reader = self._reader
        while self._format.reasoning_opener or self._frames.answers:
            start = reader.position
            yield from reader.space()
            if not (yield from self._opening_marker(anew or not self._output.has_content)):
                reader.rewind(start)
                return

    def _opening_marker(self, may_reason: bool) -> Step[bool]:
        reader, format = self._reader, self._format
        if may_reason and (yield from reader.accept(format.reasoning_opener)):
            yield from reader.accept(format.reasoning_label)
            self._open(reasoning=True)
        elif may_reason and (yield from reader.accept(format.other_reasoning[0])):
            self._open(reasoning=True)
            self._reasoning_closer = format.other_reasoning[1]
        elif (yield from reader.accept(format.reasoning_closer if may_reason else self._reasoning_closer)):
            self._open(reasoning=False)
        elif self._output.in_reasoning:
            return False
        elif frame := (yield from reader.accept(*self._frames.openers, *self._frames.closers)):
            if frame == format.opener and (yield from self._calls_follow()):
                return False
            self._output.section(framed=frame not in self._frames.openers)
            self._output.in_answer = self._opens_answer(frame)
        else:
            return bool(format.headers and (yield from self._header(format.headers, expected=True)))
        return True

    def _open(self, *, reasoning: bool, framed: bool = True) -> None:
        self._reasoning_closer = self._format.reasoning_closer if reasoning else ""
        self._in_preamble = False
        self._output.section(reasoning=reasoning, framed=framed)

    def _opens_answer(self, marker: str) -> bool:
        """Llama 4 and Apriel write their calls within the same markers as their answers."""
        format = self._format
        return marker in self._frames.openers and marker not in (format.opener, format.reasoning_closer)

    def _ends_reasoning(self, marker: str) -> Step[bool]:
        reader, previous = self._reader, self._reader.previous()
        reader.skip(marker)
        if marker != self._reasoning_closer:
            return not (yield from mid_sentence(reader))
        # Apriel's prompt names its closer, so the model often mentions that while it reasons.
        return not (marker in self._frames.openers and (yield from is_mentioned(reader, previous)))

    def _header_within_text(self, headers: Headers) -> Step[bool]:
        reader, start, previous = self._reader, self._reader.position, self._reader.previous()
        reader.skip(self._to)
        yield from reader.span(NAME)
        is_header = yield from reader.accept(headers.call.partition("NAME")[2])
        if not is_header or (yield from is_mentioned(reader, previous)):
            return False
        reader.rewind(start)
        return (yield from self._header(headers, expected=False))

    def _calls_follow(self) -> Step[bool]:
        """Llama 4 encloses both its calls and the text before them in the same markers."""
        reader, start = self._reader, self._reader.position
        yield from reader.space()
        name = yield from reader.span(NAME)
        found = yield from (reader.at("(") if name else reader.at("[", "{"))
        reader.rewind(start)
        return bool(found)

    def _ends_answer(self, marker: str) -> Step[bool]:
        reader, format, frames = self._reader, self._format, self._frames
        while (yield from reader.accept_after_space(*frames.closers, *frames.strays)):
            pass
        followers = [format.opener, self._author, *frames.openers, END]
        if marker in frames.closers:
            followers += [format.reasoning_opener, "{" if format.listing.bare else ""]
        return (yield from reader.followed_by(*followers)) or (yield from self._is_cut(*followers))

    def _header(self, headers: Headers, expected: bool) -> Step[bool]:
        """Reads a message's header. Where one is `expected`, the prompt may have written its author."""
        reader, format = self._reader, self._format
        to, _, body = headers.call.strip().partition("NAME")
        for_text = (body, *map(str.strip, (headers.reasoning, headers.preamble, headers.answer)))
        author = yield from reader.accept(headers.author)
        yield from reader.space()
        start = reader.position
        if addressed := (yield from reader.accept(to)):
            yield from reader.span(NAME)
        if not (yield from reader.accept(body)):
            is_known = any(each.startswith(reader.since(start)) for each in for_text)
            if expected and (author or addressed) and is_known and (yield from self._is_cut(to, body)):
                yield from reader.rest(discard)
                return True
            reader.rewind(start)
            return expected and bool(author)
        header = reader.since(start)
        is_text = header in for_text
        calls = (*format.starts, END)
        if not (is_text or (yield from reader.followed_by(*calls)) or (yield from self._is_cut(*calls))):
            reader.rewind(start)  # The recipient is a call's name in another syntax, or else it is text.
            if not author:
                return False
        is_reasoning = header == headers.reasoning.strip()
        self._open(reasoning=is_reasoning, framed=is_reasoning or not is_text)
        self._in_preamble = header == headers.preamble.strip()
        self._output.in_answer = header == headers.answer.strip()
        return True

    def _is_cut(self, *markers: str) -> Step[bool]:
        return (yield from self._reader.ends_within(*filter(None, markers))) and self._reader.cut
