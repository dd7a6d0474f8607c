"""Translates events into llama.cpp's, and their fold into its reply."""

from msgspec import Struct

from hosting.core.errors import ApiError
from hosting.dialects.infill.shapes import Infill, InfillTimings
from hosting.dialects.timing import Stopwatch
from hosting.gateway.dialect import Writer
from hosting.gateway.reply import Reply
from hosting.transport.error_shapes import openai_error
from inference.events import Content, Finish, Step


class InfillWriter(Writer):
    def __init__(self, reply: Reply, stop: tuple[str, ...]) -> None:
        super().__init__(reply)
        self._stop = stop
        self._stopwatch = Stopwatch(reply)

    def start(self) -> list[Struct]:
        return []

    def write(self, step: Step) -> list[Struct]:
        return [Infill(part.text) for part in step.parts if isinstance(part, Content)]

    def keep_alive(self) -> list[Struct]:
        return [Infill("")]

    def end(self) -> list[Struct]:
        return [self._last("")]

    def fail(self, error: ApiError) -> list[Struct]:
        return [openai_error(error)]

    def whole(self) -> Infill:
        return self._last(self.reply.choices[0].message.content)

    def _last(self, content: str) -> Infill:
        reply, finish = self.reply, self.reply.choices[0].finish or Finish("length")
        word = finish.stop_string if finish.stop_string in self._stop else None
        read, written = reply.prompt_tokens - reply.cached_tokens, reply.completion_tokens
        _, reading, writing = self._stopwatch.stages()
        return Infill(
            content,
            stop=True,
            model=reply.model,
            stop_type="limit" if finish.reason == "length" else "word" if word else "eos",
            stopping_word=word or "",
            truncated=False,
            tokens_evaluated=reply.prompt_tokens,
            tokens_cached=reply.cached_tokens,
            tokens_predicted=written,
            timings=InfillTimings(reply.cached_tokens, *_rate(read, reading), *_rate(written, writing)),
        )


def _rate(tokens: int, milliseconds: float) -> tuple[int, float, float]:
    return tokens, milliseconds, 1000 * tokens / milliseconds if milliseconds else 0
