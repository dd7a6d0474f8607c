"""What `/v1/audio/transcriptions` takes and gives."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hosting.transport.forms import Content
from inference.speech import Segment, Word

ResponseFormat = Literal["json", "text", "srt", "verbose_json", "vtt"]


class TranscriptionForm(Struct):
    file: Content
    model: str
    language: Annotated[str, Meta(description="Such as `de`. Without it, the first speech decides.")] = ""
    prompt: Annotated[str, Meta(description="Names and terms, spelt as they should be.")] = ""
    keywords: list[str] = []
    response_format: ResponseFormat = "json"
    temperature: Annotated[float, Meta(ge=0, le=1)] = 0
    timestamp_granularities: list[Literal["segment", "word"]] = []
    stream: bool = False
    service_tier: str | None = None


class DurationUsage(Struct, tag="duration"):
    seconds: int


class NumberedSegment(Segment, frozen=True):
    id: int


class Transcription(Struct, omit_defaults=True):
    """`json` has the first two fields. The formats `text`, `srt` and `vtt` are no JSON."""

    text: str
    usage: DurationUsage
    task: Literal["transcribe"] | None = None
    language: str | None = None
    duration: float | None = None
    segments: list[NumberedSegment] | None = None
    words: list[Word] | None = None


class TranscriptDelta(Struct, tag="transcript.text.delta"):
    delta: str


class TranscriptTokens(Struct, tag="tokens"):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class TranscriptDone(Struct, tag="transcript.text.done"):
    text: str
    usage: TranscriptTokens
