"""Translates events into Anthropic's, and their fold into a message."""

from typing import Literal

from msgspec import UNSET, Struct

from hosting.core.errors import ApiError
from hosting.dialects.blocks import BlockWriter, Opener, is_unfinished
from hosting.dialects.messages.content import MessageBlock, Text, Thinking, ToolUse
from hosting.dialects.messages.replies import (
    AnyBlock,
    Message,
    MessageDelta,
    MessageEnding,
    MessageStart,
    MessageStop,
    MessageUsage,
    Ping,
    StopReason,
    TokenCount,
)
from hosting.gateway.reply import Reply
from hosting.transport.anthropic_errors import anthropic_error
from inference.events import CallStart, Content

# Anthropic has no flex tier, and its SDKs know only its own names.
_TIERS: dict[str, Literal["standard", "batch"]] = {"default": "standard", "flex": "batch"}


class MessagesWriter(BlockWriter[MessageBlock]):
    def __init__(self, reply: Reply, max_tokens: int = 0) -> None:
        super().__init__(reply)
        self._max_tokens = max_tokens

    def new_block(self, opener: Opener, index: int) -> MessageBlock:
        if isinstance(opener, CallStart):
            return ToolUse(index, opener)
        return Text(index) if isinstance(opener, Content) else Thinking(index)

    def start(self) -> list[Struct]:
        return [MessageStart(self._message([], MessageEnding(None, None), output_tokens=0)), Ping()]

    def keep_alive(self) -> list[Struct]:
        return [Ping()]

    def end(self) -> list[Struct]:
        # All of the usage again: a stream that started in the queue did not know it yet.
        return [MessageDelta(self._ending(), self._usage(self.reply.completion_tokens)), MessageStop()]

    def fail(self, error: ApiError) -> list[Struct]:
        return [anthropic_error(error)]

    def whole(self) -> Message | TokenCount:
        content = [block.whole() for block in self.blocks]
        return self._message(content, self._ending(), self.reply.completion_tokens)

    def _message(self, content: list[AnyBlock], ending: MessageEnding, output_tokens: int) -> Message:
        return Message(
            id=self.reply.id,
            role="assistant",
            model=self.reply.model,
            content=content,
            stop_reason=ending.stop_reason,
            stop_sequence=ending.stop_sequence,
            usage=self._usage(output_tokens),
        )

    def _usage(self, output_tokens: int) -> MessageUsage:
        return MessageUsage(
            input_tokens=self.reply.prompt_tokens - self.reply.cached_tokens,
            cache_creation_input_tokens=0,
            cache_read_input_tokens=self.reply.cached_tokens,
            output_tokens=output_tokens,
            service_tier=_TIERS[self.reply.service_tier] if self.reply.service_tier else UNSET,
        )

    def _ending(self) -> MessageEnding:
        reason = self._stop_reason()
        sequence = self.finish.stop_string if self.finish and reason == "stop_sequence" else None
        return MessageEnding(reason, sequence)

    def _stop_reason(self) -> StopReason:
        if self.finish is None or self.finish.reason == "length":
            # An outside model may have a lower limit of its own, and its count may be an estimate.
            at_limit = self.reply.usage or self.reply.completion_tokens >= self._max_tokens
            return "max_tokens" if at_limit else "model_context_window_exceeded"
        if self._ends_within_a_call():
            # The SDKs close half a call's JSON themselves, and only this reason keeps them from running it.
            return "max_tokens"
        if self.finish.reason == "tool_calls":
            return "tool_use"
        return "end_turn" if self.finish.stop_string is None else "stop_sequence"

    def _ends_within_a_call(self) -> bool:
        calls = [block for block in self.blocks if isinstance(block, ToolUse)]
        return bool(calls) and is_unfinished(calls[-1].text)


class CountWriter(MessagesWriter):
    def whole(self) -> TokenCount:
        return TokenCount(self.reply.prompt_tokens)
