"""Translates events into chat chunks, and their fold into a completion."""

from msgspec import UNSET, Struct

from hosting.dialects.chat.replies import (
    CallDelta,
    ChatAnswer,
    ChatChoice,
    ChatChunk,
    ChatCompletion,
    ChatDelta,
    ChatLogprobs,
    ChunkChoice,
    FunctionDelta,
    WrittenCall,
    WrittenFunction,
)
from hosting.dialects.chunks import ChunkWriter, usage_of
from hosting.dialects.logprobs import logprob_entry
from hosting.gateway.reply import Choice, Reply
from inference.events import CallArguments, CallStart, Content, Logprob, Part, Reasoning, Step


class ChatWriter(ChunkWriter[ChunkChoice]):
    chunk_type = ChatChunk

    def __init__(self, reply: Reply, include_usage: bool) -> None:
        super().__init__(reply, include_usage)
        self._calls = [0] * len(reply.choices)

    def start(self) -> list[Struct]:
        opening = ChatDelta(role="assistant", content="")
        return [self.chunk([ChunkChoice(i, opening, None)]) for i in range(len(self.reply.choices))]

    def write(self, step: Step) -> list[Struct]:
        index, choices = step.choice, []
        for part in step.parts:
            if delta := self._delta(index, part):
                choices.append(ChunkChoice(index, delta, None))
        if step.logprob:
            choices = choices or [self.empty_choice(index)]
            choices[0].logprobs = _logprobs([step.logprob])
        if step.finish:
            choices.append(ChunkChoice(index, ChatDelta(), step.finish.reason))
        return [self.chunk([choice]) for choice in choices]

    def empty_choice(self, index: int) -> ChunkChoice:
        return ChunkChoice(index, ChatDelta(), None)

    def whole(self) -> ChatCompletion:
        reply = self.reply
        choices = [_whole_choice(index, choice) for index, choice in enumerate(reply.choices)]
        return ChatCompletion(reply.id, reply.created, reply.model, choices, usage_of([reply]), self.tier)

    def _delta(self, index: int, part: Part) -> ChatDelta | None:
        match part:
            case Content():
                return ChatDelta(content=part.text)
            case CallArguments():
                return ChatDelta(tool_calls=[CallDelta(self._calls[index] - 1, FunctionDelta(part.text))])
            case Reasoning():
                return ChatDelta(reasoning_content=part.text)
            case CallStart():
                self._calls[index] += 1
                function = FunctionDelta(arguments="", name=part.name)
                return ChatDelta(
                    tool_calls=[CallDelta(self._calls[index] - 1, function, part.id, "function")]
                )
        return None


def _whole_choice(index: int, choice: Choice) -> ChatChoice:
    assert choice.finish
    folded = choice.message
    calls = [
        WrittenCall(call.id, "function", WrittenFunction(call.name, call.arguments))
        for call in folded.tool_calls
    ]
    message = ChatAnswer(
        role="assistant",
        content=folded.content or (None if calls else ""),
        refusal=None,
        reasoning_content=folded.reasoning or UNSET,
        tool_calls=calls or UNSET,
    )
    logprobs = [step.logprob for step in choice.steps if step.logprob]
    return ChatChoice(index, message, _logprobs(logprobs) if logprobs else None, choice.finish.reason)


def _logprobs(logprobs: list[Logprob]) -> ChatLogprobs:
    return ChatLogprobs([logprob_entry(entry) for entry in logprobs], refusal=None)
