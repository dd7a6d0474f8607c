"""The parts of replies that OpenAI's dialects share."""

from msgspec import Struct

from hosting.gateway.reply import Choice, Reply
from inference.events import CallArguments, CallStart, Content, Reasoning


class PromptDetails(Struct):
    cached_tokens: int


class CompletionDetails(Struct):
    reasoning_tokens: int
    accepted_prediction_tokens: int
    rejected_prediction_tokens: int  # They are not among the completion tokens, and count against no budget.


class CompletionUsage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails


class TopLogprob(Struct):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


def reasoning_tokens(reply: Reply) -> int:
    counted = reply.usage.reasoning_tokens if reply.usage else None
    return min(counted or sum(map(_reasoning_steps, reply.choices)), reply.completion_tokens)


def _reasoning_steps(choice: Choice) -> int:
    """A token that releases no text, such as a marker, is counted with the next that does."""
    count = counted = 0
    for end, step in enumerate(choice.steps, 1):
        kinds = set(map(type, step.parts)) & {Reasoning, Content, CallStart, CallArguments}
        if kinds:
            count += end - counted if Reasoning in kinds else 0
            counted = end
    return count
