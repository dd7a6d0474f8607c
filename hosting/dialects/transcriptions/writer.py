"""Translates a job's windows into a transcript, and its steps into a stream of text."""

import html
import math

from msgspec import Struct
from msgspec.structs import asdict

from hosting.core.errors import ApiError
from hosting.dialects.transcriptions import shapes
from hosting.gateway.dialect import Writer
from hosting.gateway.reply import Reply, fold
from hosting.transport.connection import PlainText
from hosting.transport.error_shapes import openai_error
from inference.events import Step
from inference.speech import Segment, decode_window


class TranscriptWriter(Writer):
    sse_trailer = b"data: [DONE]\n\n"

    def __init__(self, reply: Reply, format: shapes.ResponseFormat, with_words: bool) -> None:
        super().__init__(reply)
        self._format = format
        self._with_words = with_words
        self._pieces: list[str] = []

    def start(self) -> list[Struct]:
        return []

    def write(self, step: Step) -> list[Struct]:
        text = fold([step]).content if step.parts else ""
        if not (text := text if self._pieces else text.lstrip()):
            return []
        self._pieces.append(text)
        return [shapes.TranscriptDelta(text)]

    def keep_alive(self) -> list[Struct]:
        return [shapes.TranscriptDelta("")]

    def end(self) -> list[Struct]:
        heard, written = self.reply.prompt_tokens, self.reply.completion_tokens
        usage = shapes.TranscriptTokens(heard, written, heard + written)
        return [shapes.TranscriptDone("".join(self._pieces), usage)]

    def fail(self, error: ApiError) -> list[Struct]:
        return [openai_error(error)]

    def whole(self) -> Struct:
        windows = [decode_window(output.values) for _, output in sorted(self.reply.outputs.items())]
        segments = [segment for window in windows for segment in window.segments]
        text, last = self.reply.choices[0].message.content.lstrip(), windows[-1]
        usage = shapes.DurationUsage(math.ceil(last.end))
        match self._format:
            case "json":
                return shapes.Transcription(text, usage)
            case "text":
                return PlainText(text + "\n")
            case "srt":
                cues = (f"{number}\n{_cue(each, ',')}" for number, each in enumerate(segments, 1))
                return PlainText("".join(cues))
            case "vtt":
                return PlainText("WEBVTT\n\n" + "".join(_cue(each, ".") for each in segments), "text/vtt")
        numbered = [shapes.NumberedSegment(**asdict(each), id=id) for id, each in enumerate(segments)]
        words = [word for window in windows for word in window.words] if self._with_words else None
        return shapes.Transcription(text, usage, "transcribe", last.language, last.end, numbered, words)


def _cue(segment: Segment, point: str) -> str:
    """SubRip has a comma before the milliseconds. WebVTT has a point, and reads its text as markup."""
    text = " ".join(segment.text.split())
    text = html.escape(text, quote=False) if point == "." else text.replace("-->", "->")
    return f"{_clock(segment.start, point)} --> {_clock(segment.end, point)}\n{text}\n\n"


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
