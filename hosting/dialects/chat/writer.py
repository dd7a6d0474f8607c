"""Translates events into chat chunks, and their fold into a completion."""

from collections.abc import Collection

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
    CustomDelta,
    FunctionDelta,
    WrittenCall,
    WrittenCustom,
    WrittenCustomCall,
    WrittenFunction,
)
from hosting.dialects.chunks import ChunkWriter, usage_of
from hosting.dialects.custom_tools import FreeText
from hosting.dialects.logprobs import ContentLogprobs
from hosting.gateway.reply import Choice, Reply
from inference.events import CallArguments, CallStart, Content, FinishReason, Part, Reasoning, Step
from inference.jobs import ToolCall

# Half of a custom tool's text looks as good as the whole. Only this reason keeps a client from running it.
_BROKEN_TEXT: FinishReason = "length"


class _Deltas:
    """Writes the deltas of one choice."""

    def __init__(self, custom_names: Collection[str]) -> None:
        self.logprobs = ContentLogprobs()
        self.is_sound = True  # Whether each custom call has held one whole text.
        self._custom_names = custom_names
        self._call = -1
        self._free_text: FreeText | None = None  # While a custom call is open.

    def of(self, part: Part) -> list[ChatDelta]:
        match part:
            case Content():
                return [ChatDelta(content=part.text)]
            case CallArguments() if self._free_text:
                return self._input(self._free_text.feed(part.text))
            case CallArguments():
                return [ChatDelta(tool_calls=[CallDelta(self._call, FunctionDelta(part.text))])]
            case Reasoning():
                return [ChatDelta(reasoning_content=part.text)]
            case CallStart():
                return [*self.close_call(), ChatDelta(tool_calls=[self._open_call(part)])]
        return []

    def close_call(self) -> list[ChatDelta]:
        rest, is_sound = self._free_text.flush() if self._free_text else ("", True)
        self._free_text, self.is_sound = None, self.is_sound and is_sound
        return self._input(rest)

    def _open_call(self, call: CallStart) -> CallDelta:
        self._call += 1
        if call.name not in self._custom_names:
            return CallDelta(self._call, FunctionDelta("", call.name), call.id, "function")
        self._free_text = FreeText()
        return CallDelta(self._call, id=call.id, type="custom", custom=CustomDelta("", call.name))

    def _input(self, text: str) -> list[ChatDelta]:
        return [ChatDelta(tool_calls=[CallDelta(self._call, custom=CustomDelta(text))])] if text else []


class ChatWriter(ChunkWriter[ChunkChoice]):
    chunk_type = ChatChunk

    def __init__(self, reply: Reply, include_usage: bool, custom_names: Collection[str] = ()) -> None:
        super().__init__(reply, include_usage)
        self._custom_names = custom_names
        self._deltas = [_Deltas(custom_names) for _ in reply.choices]

    def start(self) -> list[Struct]:
        opening = ChatDelta(role="assistant", content="")
        return [self.chunk([ChunkChoice(i, opening, None)]) for i in range(len(self.reply.choices))]

    def write(self, step: Step) -> list[Struct]:
        index, parts = step.choice, step.parts
        if (
            len(parts) == 1 and isinstance(parts[0], Content) and not (step.logprob or step.finish)
        ):  # Most are.
            return [self.chunk([ChunkChoice(index, ChatDelta(content=parts[0].text), None)])]
        deltas = self._deltas[index]
        choices = [ChunkChoice(index, delta, None) for part in parts for delta in deltas.of(part)]
        if step.logprob and (entries := deltas.logprobs.add(step)):
            first = next(choice for choice in choices if choice.delta.content is not UNSET)
            first.logprobs = ChatLogprobs(entries, refusal=None)
        if step.finish:
            choices += [ChunkChoice(index, delta, None) for delta in deltas.close_call()]
            choices.append(
                ChunkChoice(index, ChatDelta(), step.finish.reason if deltas.is_sound else _BROKEN_TEXT)
            )
        return [self.chunk([choice]) for choice in choices]

    def empty_choice(self, index: int) -> ChunkChoice:
        return ChunkChoice(index, ChatDelta(), None)

    def whole(self) -> ChatCompletion:
        reply = self.reply
        choices = [self._whole_choice(index, choice) for index, choice in enumerate(reply.choices)]
        return ChatCompletion(reply.id, reply.created, reply.model, choices, usage_of([reply]), self.tier)

    def _whole_choice(self, index: int, choice: Choice) -> ChatChoice:
        assert choice.finish
        folded = choice.message
        calls = list(map(self._whole_call, folded.tool_calls))
        message = ChatAnswer(
            role="assistant",
            content=folded.content or (None if calls else ""),
            refusal=None,
            reasoning_content=folded.reasoning or UNSET,
            tool_calls=[call for call, _ in calls] or UNSET,
        )
        logprobs = None
        if any(step.logprob for step in choice.steps):
            picker = ContentLogprobs()
            logprobs = ChatLogprobs(
                [each for step in choice.steps for each in picker.add(step)], refusal=None
            )
        reason = choice.finish.reason if all(is_sound for _, is_sound in calls) else _BROKEN_TEXT
        return ChatChoice(index, message, logprobs, reason)

    def _whole_call(self, call: ToolCall) -> tuple[WrittenCall | WrittenCustomCall, bool]:
        if call.name not in self._custom_names:
            return WrittenCall(call.id, WrittenFunction(call.name, call.arguments)), True
        free_text = FreeText()
        text, (rest, is_sound) = free_text.feed(call.arguments), free_text.flush()
        return WrittenCustomCall(call.id, WrittenCustom(call.name, text + rest)), is_sound
