"""A reply so far. Everything unstreamed, stored or replayed is a fold of the steps that were streamed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from inference.events import (
    Accepted,
    CallArguments,
    CallStart,
    Content,
    Echo,
    Finish,
    Logprob,
    Output,
    Reasoning,
    Step,
    Usage,
)
from inference.jobs import Message, Progress, ToolCall

ServiceTier = Literal["default", "flex"]
MAX_NOTED_TEXTS = 20


@dataclass
class Choice:
    steps: list[Step] = field(default_factory=list)

    @property
    def finish(self) -> Finish | None:
        return self.steps[-1].finish if self.steps else None

    @property
    def progress(self) -> Progress:
        return Progress(tuple(step.token for step in self.steps), finished=self.finish is not None)

    @property
    def message(self) -> Message:
        return fold(self.steps)


@dataclass
class Reply:
    id: str
    asked_for: str  # The model, as the client named it.
    created: int
    choices: list[Choice]
    accepted: Accepted | None = None
    cached_tokens: int = 0
    service_tier: ServiceTier | None = None  # None: the default, and the client did not ask.
    outputs: dict[int, Output] = field(default_factory=dict)  # Of a job that embeds or reranks, by index.
    echo: Echo | None = None
    prompt_scores: list[Logprob] = field(default_factory=list)
    # As on the record, for a dialect whose replies tell how long they took.
    queue_ms: float = 0
    first_token_ms: float = 0
    fallback: str = ""  # The model that answers in its place, if any.
    usage: Usage | None = None  # From an outside model, whose steps are not tokens.

    @property
    def model(self) -> str:
        return self.fallback or self.asked_for

    @property
    def prompt_tokens(self) -> int:
        counted = self.usage or self.accepted
        return counted.prompt_tokens if counted else 0

    @property
    def accepted_draft_tokens(self) -> int:
        return sum(step.drafted for choice in self.choices for step in choice.steps)

    @property
    def completion_tokens(self) -> int:
        if self.usage:
            return self.usage.completion_tokens
        return sum(len(choice.steps) for choice in self.choices)

    @property
    def has_begun(self) -> bool:
        """The rest of it must then come from the same weights."""
        return any(choice.steps for choice in self.choices) or bool(self.outputs or self.prompt_scores[1:])

    @property
    def truncation_notes(self) -> list[str]:
        cut = sorted(index for index, output in self.outputs.items() if output.truncated)
        listed = ", ".join(map(str, cut[:MAX_NOTED_TEXTS])) + ("…" if cut[MAX_NOTED_TEXTS:] else "")
        return [f"Truncated {len(cut)} of the texts, at these indices: {listed}."] if cut else []


def fold(steps: Iterable[Step]) -> Message:
    content: list[str] = []
    reasoning: list[str] = []
    calls: list[tuple[CallStart, list[str]]] = []
    for part in (part for step in steps for part in step.parts):
        match part:
            case Content(text):
                content.append(text)
            case Reasoning(text):
                reasoning.append(text)
            case CallStart():
                calls.append((part, []))
            case CallArguments(text):
                if not calls:  # An excerpt may begin within a call.
                    calls.append((CallStart("", ""), []))
                calls[-1][1].append(text)
    tool_calls = tuple(ToolCall(start.id, start.name, "".join(arguments)) for start, arguments in calls)
    return Message("assistant", "".join(content), "".join(reasoning), tool_calls)
