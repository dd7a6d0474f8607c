"""What chat and text completions write alike: chunks that share a head, and the usage after the last."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import UNSET, Struct, UnsetType

from hosting.core.errors import ApiError
from hosting.dialects.replies import CompletionDetails, CompletionUsage, PromptDetails, reasoning_tokens
from hosting.gateway.dialect import Writer
from hosting.gateway.reply import Reply, ServiceTier
from hosting.transport.error_shapes import openai_error

ChoiceT = TypeVar("ChoiceT")


class ChunkWriter(Writer, Generic[ChoiceT]):
    sse_trailer = b"data: [DONE]\n\n"
    chunk_type: Callable[
        [str, int, str, list[ChoiceT], CompletionUsage | UnsetType | None, ServiceTier | UnsetType], Struct
    ]

    def __init__(self, reply: Reply, include_usage: bool) -> None:
        super().__init__(reply)
        self._include_usage = include_usage
        self.tier = reply.service_tier or UNSET

    @abstractmethod
    def empty_choice(self, index: int) -> ChoiceT: ...

    def chunk(self, choices: list[ChoiceT], usage: CompletionUsage | None = None) -> Struct:
        reply = self.reply
        return self.chunk_type(
            reply.id, reply.created, reply.model, choices, usage if self._include_usage else UNSET, self.tier
        )

    def keep_alive(self) -> list[Struct]:
        unfinished = [index for index, choice in enumerate(self.reply.choices) if not choice.finish]
        return [self.chunk([self.empty_choice(index)]) for index in unfinished[:1]]

    def end(self) -> list[Struct]:
        return [self.chunk([], usage_of([self.reply]))] if self._include_usage else []

    def fail(self, error: ApiError) -> list[Struct]:
        return [openai_error(error)]


def usage_of(replies: list[Reply]) -> CompletionUsage:
    prompt_tokens = sum(reply.prompt_tokens for reply in replies)
    completion_tokens = sum(reply.completion_tokens for reply in replies)
    finishes = [choice.finish for reply in replies for choice in reply.choices if choice.finish]
    return CompletionUsage(
        prompt_tokens,
        completion_tokens,
        prompt_tokens + completion_tokens,
        PromptDetails(cached_tokens=sum(reply.cached_tokens for reply in replies)),
        CompletionDetails(
            reasoning_tokens=sum(map(reasoning_tokens, replies)),
            accepted_prediction_tokens=sum(finish.accepted_prediction_tokens for finish in finishes),
            rejected_prediction_tokens=sum(finish.rejected_prediction_tokens for finish in finishes),
        ),
    )
