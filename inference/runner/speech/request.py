"""A job's recording, and how far its transcript has come."""

import math
from concurrent.futures import Future
from dataclasses import dataclass

from msgspec import Struct

from inference.events import Content, Done, Event, Finish, Output, Outputs, Step
from inference.jobs import Job, Transcribe
from inference.problems import JobError
from inference.runner import sandbox
from inference.runner.scheduling.fairness import JobWork
from inference.runner.speech.audio import MIN_SECONDS, BadAudio, Recording, Samples, measure
from inference.runner.speech.tokens import WINDOW_SAMPLES, SpeechTokens
from inference.speech import SAMPLE_RATE, TOKENS_PER_SECOND, Window, encode_window

MEASURE_SECONDS = 8
MAX_PROMPT_TOKENS = 220  # With the markers, half of the decoder's context. The other half is for the text.
SHORTEST_WINDOW = int(MIN_SECONDS * SAMPLE_RATE)


class Heard(Struct):
    """What came of one window."""

    window: Window
    tokens: list[int]  # Those that were kept, after the language's if this window settled that.


@dataclass(eq=False)
class SpeechRequest(JobWork):
    tokens: SpeechTokens
    recording: Recording
    seconds: float
    language: int | None
    prompt: list[int]
    wants_words: bool
    notes: tuple[str, ...]
    start: int = 0  # The next window's first sample.
    windows: int = 0  # Those before it,
    position: int = 0  # and their tokens.
    samples: Future[Samples] | None = None  # From `start`: a window, and a little more unless it is the last.
    started: bool = False

    @classmethod
    def read(cls, job: Job, tokens: SpeechTokens) -> "SpeechRequest":
        given = job.input
        assert isinstance(given, Transcribe)
        language, prompt = tokens.language_named(given.language), tokens.encode(given.prompt.strip())
        try:
            seconds = sandbox.CpuBudget(MEASURE_SECONDS).run(measure, given.audio)
        except BadAudio as error:
            raise refusal(error) from None
        except sandbox.Exhausted as error:
            raise refusal(BadAudio(f"Reading it takes {error}. Export it again, as m4a or mp3.")) from None
        note = f"Only the last {MAX_PROMPT_TOKENS} tokens of the prompt were read."
        notes = (note,) if len(prompt) > MAX_PROMPT_TOKENS else ()
        recording = Recording(given.audio, seconds)
        request = cls(
            job, tokens, recording, seconds, language, prompt[-MAX_PROMPT_TOKENS:], given.words, notes
        )
        window: list[int] = []
        for token in request._delivered:
            if token == tokens.end:
                request._move_past(window)
                window = []
            else:
                window.append(token)
        return request

    @property
    def prompt_tokens(self) -> int:
        return math.ceil(self.seconds * TOKENS_PER_SECOND) + len(self.prompt)

    @property
    def is_clip(self) -> bool:
        return self.seconds * SAMPLE_RATE <= WINDOW_SAMPLES

    def decode_samples(self) -> Samples:
        try:
            return self.recording.read(self.start, WINDOW_SAMPLES + SHORTEST_WINDOW)
        except BadAudio as error:
            raise refusal(error) from None

    def take(self, heard: Heard, samples: int) -> list[Event]:
        """The events of the window at `start`, from which `samples` were left. Done follows the last."""
        is_last = samples - self.tokens.advance(heard.tokens) < SHORTEST_WINDOW
        text = "".join(segment.text for segment in heard.window.segments)
        steps = [
            Step(self.ticket, 0, self.position + n, token, "", ()) for n, token in enumerate(heard.tokens)
        ]
        parts, finish = (Content(text),) if text else (), Finish("stop") if is_last else None
        steps.append(
            Step(self.ticket, 0, self.position + len(steps), self.tokens.end, text, parts, finish=finish)
        )
        # An earlier attempt may have broken off within this window. The last step holds all of its text.
        unsent = steps[min(max(len(self._delivered) - self.position, 0), len(steps) - 1) :]
        outputs = Outputs(self.ticket, (Output(self.windows, encode_window(heard.window)),))
        self._move_past(heard.tokens)
        return [outputs, *unsent, *([Done(self.ticket)] if is_last else ())]

    @property
    def _delivered(self) -> tuple[int, ...]:
        return self.job.delivered[0].tokens if self.job.delivered else ()

    def _move_past(self, window: list[int]) -> None:
        if window and window[0] in self.tokens.languages:
            self.language = window[0]
        self.start += self.tokens.advance(window)
        self.windows += 1
        self.position += len(window) + 1


def refusal(error: BadAudio) -> JobError:
    return JobError("invalid_request", f"The recording in `file` cannot be used. {error}", "file")
