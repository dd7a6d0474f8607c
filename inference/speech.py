"""What a runner and a gateway both know about speech: its bounds, and the shape of a transcript.

A recording is transcribed a window of at most 30 s at a time. For each, a runner sends an Output that holds a
Window, and then a Step for each token, so that speech is streamed, counted and replayed as any reply is.
"""

import io
import wave

import msgspec
from msgspec import Struct

SAMPLE_RATE = 16_000
MAX_SECONDS = 4 * 3600
TOKENS_PER_SECOND = 50  # What the encoder makes of sound. Records and budgets count these as the prompt.


class Word(Struct, frozen=True):
    word: str
    start: float  # In seconds from the start of the recording, as all times are.
    end: float


class Segment(Struct, frozen=True):
    """A phrase or a sentence, with OpenAI's fields. The last four describe its whole window."""

    seek: int  # Where its window starts, in hundredths of a second.
    start: float
    end: float
    text: str
    tokens: tuple[int, ...]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class Window(Struct, frozen=True):
    end: float
    language: str = ""  # Its English name, in lower case. Empty until somebody has spoken.
    segments: tuple[Segment, ...] = ()
    words: tuple[Word, ...] = ()


decode_window = msgspec.msgpack.Decoder(Window).decode
encode_window = msgspec.msgpack.encode


def buzz() -> bytes:
    """A WAV file of one second, to try a model with. Silence would never reach the weights."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(bytes(range(112, 144)) * (SAMPLE_RATE // 32))
    return file.getvalue()
