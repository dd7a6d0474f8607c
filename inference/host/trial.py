"""The small job with which a host proves a new version of a model, before any client's request depends on it.

Loading proves only the weights. An answer also needs the template, the tokenizer, and room for some KV.
"""

import datetime
import secrets
from collections.abc import Sequence

from inference.events import Declined, Done, Event, Failed, Lost
from inference.jobs import (
    Chat,
    Embed,
    Input,
    Job,
    Message,
    ModelSpec,
    RawPrompt,
    Rerank,
    Sampling,
    Transcribe,
)
from inference.speech import buzz

TEXT = "Hello"
TOKENS = 4
INPUTS: dict[str, Input] = {
    "embedding": Embed((TEXT,)),
    "reranker": Rerank(TEXT, (TEXT,)),
    "speech": Transcribe(buzz()),
}


class Trial:
    def __init__(self) -> None:
        self.passed = False
        self.error = ""
        self._input: Input = Chat((Message("user", TEXT),))
        self._ticket: str | None = None  # Of the job that is under way.

    @property
    def is_due(self) -> bool:
        return not (self.passed or self.error or self._ticket)

    def begin(self, spec: ModelSpec, kind: str) -> Job:
        job = Job(
            id=f"trial-{secrets.token_hex(6)}",
            owner="trial",
            cache_scope="trial",
            model=spec,
            input=INPUTS.get(kind, self._input),
            sampling=Sampling(seed=0, temperature=0),
            date=datetime.datetime.now(datetime.UTC).date(),
            max_tokens=TOKENS,
        )
        self._ticket = job.ticket
        return job

    def sift(self, events: Sequence[Event]) -> Sequence[Event]:
        """Takes its own job's events, and returns the others."""
        if (ticket := self._ticket) is None:
            return events
        for event in (each for each in events if each.ticket == ticket):
            match event:
                case Done():
                    self.passed = True
                case Failed(problem=problem) if problem.overflow and isinstance(self._input, Chat):
                    # The template works, but a small context limit leaves room only for a bare prompt.
                    self._input, self._ticket = RawPrompt(TEXT), None
                case Failed(problem=problem) | Declined(problem=problem):
                    self.error = f"It loaded, but did not answer a short request. {problem.message}"
                case Lost(cause="crashed"):
                    self.error = f"It loaded, but did not answer a short request. {event.reason}"
                case Lost():
                    self._ticket = None
        if self.passed or self.error:
            self._ticket = None
        return [event for event in events if event.ticket != ticket]
