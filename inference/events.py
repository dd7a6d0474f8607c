"""The events with which a host answers a job.

An attempt that goes well yields Accepted, Started, a Step for each token, and Done. A job that embeds or
reranks has Outputs in place of steps. At any point, an attempt may instead end with Failed, Declined or Lost.
Waiting may come at any point.
Nothing follows an ending, and a cancelled attempt just falls silent.
"""

from typing import Literal

from msgspec import Struct

from inference.problems import Problem

FinishReason = Literal["stop", "length", "tool_calls"]
WaitCause = Literal["download", "loading", "slot", "memory", "paused"]
LossCause = Literal["crashed", "evicted", "dropped"]
NO_TOKEN = -1  # The `token` of a step from an outside model, whose service gives no token ids.


class _Tagged(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """Encoded as a bare array, since there are several of these for every token."""


class Content(_Tagged, frozen=True):
    text: str


class Reasoning(_Tagged, frozen=True):
    text: str


class CallStart(_Tagged, frozen=True):
    id: str  # Derived from the job's id, so that a replay gives the same.
    name: str


class CallArguments(_Tagged, frozen=True):
    """More JSON for the choice's latest call."""

    text: str


class ParserFailure(_Tagged, frozen=True):
    kind: str
    position: int  # In characters, within the choice's raw output.
    detail: str


Part = Content | Reasoning | CallStart | CallArguments | ParserFailure


class Logprob(Struct, frozen=True, array_like=True):
    token: bytes  # UTF-8, and possibly part of a character.
    logprob: float  # Always finite.
    top: tuple["Logprob", ...] = ()


class Finish(Struct, frozen=True, array_like=True):
    reason: FinishReason
    stop_string: str | None = None
    # Of the job's prediction: the tokens that came to stand in this choice, and those that did not.
    accepted_prediction_tokens: int = 0
    rejected_prediction_tokens: int = 0
    outgrown_bytes: int = 0  # If it was cut for want of memory: the most that its runner could have.


class Accepted(_Tagged, frozen=True):
    """The prompt is rendered and fits; the job now waits for its turn."""

    ticket: str
    prompt_tokens: int
    revision: str  # Of the checkpoint. A later attempt must find the same.
    tool_format: str
    prompt_suffix: str = ""  # The reasoning marker that the prompt leaves open, if any.
    notes: tuple[str, ...] = ()  # For the record: what the model could not read, or do as asked.
    boundaries: tuple[int, ...] = ()  # Ascending lengths of the prefixes that later prompts may share.


class Echo(_Tagged, frozen=True):
    """The prompt as the tokenizer has it. It follows Accepted, for a job that asks."""

    ticket: str
    tokens: tuple[int, ...]
    pieces: tuple[str, ...]  # As the vocabulary spells them.
    text: str
    context_length: int
    special_tokens: dict[str, str]  # By role, such as "eos_token".


class PromptScores(_Tagged, frozen=True):
    """A stretch of the prompt's log probabilities. All come before the first step."""

    ticket: str
    position: int  # Of its first token. Nothing predicts the prompt's very first, which is given 0.
    logprobs: tuple[Logprob, ...]


class Started(_Tagged, frozen=True):
    """The job has left the queue."""

    ticket: str
    cached_tokens: int


class Waiting(_Tagged, frozen=True):
    """What holds the job up from now on, for its record. None, Started or a step ends the wait."""

    ticket: str
    cause: WaitCause | None


class Step(_Tagged, frozen=True):
    """One token and all that follows from it. The last one, often EOS, also holds the parser's flush."""

    ticket: str
    choice: int
    position: int  # Counts the choice's tokens from 0, across attempts.
    token: int
    raw: str  # The text that the parser was fed.
    parts: tuple[Part, ...]
    logprob: Logprob | None = None
    finish: Finish | None = None
    drafted: bool = False  # It was an accepted draft, and so saved a pass over the weights.


class Output(Struct, frozen=True, array_like=True, gc=False):
    index: int  # Of the text, among the job's.
    values: bytes  # Little-endian float32: a vector, or the log odds that a document is relevant.
    truncated: bool = False


class Outputs(_Tagged, frozen=True):
    """What one pass over the weights gave for a job's texts, which finish in any order."""

    ticket: str
    outputs: tuple[Output, ...]


class Usage(_Tagged, frozen=True):
    """An outside model's counts so far, in place of those that its steps imply. Each replaces the last."""

    ticket: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int | None = None
    notes: tuple[str, ...] = ()


class Done(_Tagged, frozen=True):
    ticket: str


class Failed(_Tagged, frozen=True):
    """The job cannot be done, here or elsewhere."""

    ticket: str
    problem: Problem


class Declined(_Tagged, frozen=True):
    """This host cannot do the job, but another may. The client is told the problem only if none does."""

    ticket: str
    problem: Problem
    temporary: bool = False  # The host is only full or restarting, so it may be asked again.


class Lost(_Tagged, frozen=True):
    """The attempt was cut short, and another may carry on.

    crashed: its runner died or hung while working on it, so the job may be the cause
    evicted: it gave way to another model, which says nothing against the job or the host
    dropped: anything else, such as a silent worker or a hand-over
    """

    ticket: str
    cause: LossCause
    reason: str


Event = (
    Accepted
    | Echo
    | Waiting
    | Started
    | PromptScores
    | Step
    | Outputs
    | Usage
    | Done
    | Failed
    | Declined
    | Lost
)
LAST_EVENTS = (Done, Failed, Declined, Lost)
