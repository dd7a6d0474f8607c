"""What chat and text completions write alike: chunks that share a head, and the usage after the last."""

from abc import abstractmethod

from hosting.core.errors import ApiError
from hosting.gateway.dialect import Json, Writer
from hosting.gateway.reply import Choice, Reply


class ChunkWriter(Writer):
    sse_trailer = b"data: [DONE]\n\n"
    chunk_object: str
    whole_object: str

    def __init__(self, reply: Reply, include_usage: bool) -> None:
        super().__init__(reply)
        self.head: Json = {
            "id": reply.id,
            "object": self.chunk_object,
            "created": reply.created,
            "model": reply.model,
        }
        if include_usage:
            self.head["usage"] = None

    @abstractmethod
    def empty_chunk(self, index: int) -> Json: ...

    @abstractmethod
    def whole_choice(self, index: int, choice: Choice) -> Json: ...

    def keep_alive(self) -> list[Json]:
        unfinished = [index for index, choice in enumerate(self.reply.choices) if not choice.finish]
        return [self.empty_chunk(index) for index in unfinished[:1]]

    def end(self) -> list[Json]:
        return [self.head | {"choices": [], "usage": usage_of([self.reply])}] if "usage" in self.head else []

    def fail(self, error: ApiError) -> list[Json]:
        return [{"error": error.as_openai()}]

    def whole(self) -> Json:
        choices = [self.whole_choice(index, choice) for index, choice in enumerate(self.reply.choices)]
        return self.head | {"object": self.whole_object, "choices": choices, "usage": usage_of([self.reply])}


def usage_of(replies: list[Reply]) -> Json:
    prompt_tokens = sum(reply.prompt_tokens for reply in replies)
    completion_tokens = sum(reply.completion_tokens for reply in replies)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(reply.cached_tokens for reply in replies)},
    }
