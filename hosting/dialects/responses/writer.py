"""Translates events into those of a response, and their fold into the response itself."""

import itertools
import time
from dataclasses import dataclass

from msgspec import Struct

from hosting.core.errors import ApiError
from hosting.dialects.blocks import BlockWriter, Opener
from hosting.dialects.logprobs import ContentLogprobs
from hosting.dialects.pooled import WholeWriter
from hosting.dialects.replies import TokenLogprob, reasoning_tokens
from hosting.dialects.responses.items import (
    CustomCall,
    FunctionCall,
    MessageItem,
    OutputItem,
    ReasoningItem,
    SearchCall,
)
from hosting.dialects.responses.replies import (
    IncompleteDetails,
    InputDetails,
    InputTokens,
    OutputDetails,
    ResponseError,
    ResponseEvent,
    ResponseObject,
    ResponseStatus,
    ResponseUsage,
)
from hosting.dialects.responses.shapes import Item
from hosting.dialects.responses.tools import SEARCH, Toolbox
from hosting.gateway.dialect import Json
from hosting.gateway.reply import Reply
from inference.events import CallStart, Content, Step

_CALLS: dict[str, type[FunctionCall | CustomCall | SearchCall]] = {
    "function": FunctionCall,
    "custom": CustomCall,
    SEARCH: SearchCall,
}


@dataclass(frozen=True)
class Exchange:
    """What a writer needs to know of its request."""

    settings: Json  # Repeated in the response.
    items: list[Item]  # The conversation so far.
    toolbox: Toolbox
    carry_reasoning: bool


class ResponsesWriter(BlockWriter[OutputItem]):
    def __init__(self, reply: Reply, exchange: Exchange) -> None:
        super().__init__(reply)
        self.exchange = exchange
        self._numbers = itertools.count()
        self._logprobs = ContentLogprobs()
        self._unsent_logprobs: list[TokenLogprob] = []
        self._completed_at: int | None = None

    def new_block(self, opener: Opener, index: int) -> OutputItem:
        if isinstance(opener, CallStart):
            callee = self.exchange.toolbox.callee(opener.name)
            return _CALLS[callee.type](self.reply.id, index, opener.id, callee)
        if isinstance(opener, Content):
            return MessageItem(self.reply.id, index, self._unsent_logprobs)
        return ReasoningItem(self.reply.id, index, self.exchange.carry_reasoning)

    def streams_error(self, error: ApiError) -> bool:
        return error.code == "context_length_exceeded"  # Codex compacts only on `response.failed`.

    def start(self) -> list[Struct]:
        return [self.announce("created", self.response("in_progress")), *self.keep_alive()]

    def write(self, step: Step) -> list[Struct]:
        self._unsent_logprobs += self._logprobs.add(step)
        events = super().write(step)
        for event in events:
            assert isinstance(event, ResponseEvent)
            event.sequence_number = next(self._numbers)
        return events

    def keep_alive(self) -> list[Struct]:
        return [self.announce("in_progress", self.response("in_progress"))]

    def end(self) -> list[Struct]:
        response = self.whole()
        return [self.announce(response.status, response)]

    def fail(self, error: ApiError) -> list[Struct]:
        return [self.announce("failed", self.failed(error))]

    def whole(self) -> ResponseObject:
        if self.finish and self.finish.reason == "length":
            response = self.ended("incomplete")
            response.incomplete_details = IncompleteDetails("max_output_tokens")
            return response
        self._completed_at = self._completed_at or int(time.time())
        return self.ended("completed")

    def failed(self, error: ApiError) -> ResponseObject:
        response = self.ended("failed")
        response.error = ResponseError("server_error" if error.status >= 500 else error.code, error.message)
        return response

    def ended(self, status: ResponseStatus) -> ResponseObject:
        response = self.response(status)
        response.usage = self._usage()
        for item in response.output:
            if item.status == "in_progress":
                item.status = "incomplete"
        return response

    def response(self, status: ResponseStatus) -> ResponseObject:
        return ResponseObject(
            id=self.reply.id,
            created_at=self.reply.created,
            completed_at=self._completed_at if status == "completed" else None,
            model=self.reply.model,
            status=status,
            error=None,
            incomplete_details=None,
            output=[block.whole() for block in self.blocks],
            usage=None,
            service_tier=self.reply.service_tier or "default",
            **self.exchange.settings,
        )

    def announce(self, what: str, response: ResponseObject) -> ResponseEvent:
        return ResponseEvent(f"response.{what}", next(self._numbers), response)

    def _usage(self) -> ResponseUsage:
        reply = self.reply
        return ResponseUsage(
            input_tokens=reply.prompt_tokens,
            input_tokens_details=InputDetails(reply.cached_tokens, cache_write_tokens=0),
            output_tokens=reply.completion_tokens,
            output_tokens_details=OutputDetails(reasoning_tokens(reply)),
            total_tokens=reply.prompt_tokens + reply.completion_tokens,
        )


class InputTokensWriter(WholeWriter):
    def whole(self) -> InputTokens:
        return InputTokens(self.reply.prompt_tokens)
