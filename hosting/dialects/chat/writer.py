"""Translates events into chat chunks, and their fold into a completion."""

from hosting.dialects.chunks import ChunkWriter
from hosting.dialects.logprobs import logprob_entry
from hosting.gateway.dialect import Json
from hosting.gateway.reply import Choice, Reply
from inference.events import CallArguments, CallStart, Content, Logprob, Part, Reasoning, Step


class ChatWriter(ChunkWriter):
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def __init__(self, reply: Reply, include_usage: bool) -> None:
        super().__init__(reply, include_usage)
        self._calls = [0] * len(reply.choices)

    def start(self) -> list[Json]:
        return [self._chunk(i, {"role": "assistant", "content": ""}) for i in range(len(self.reply.choices))]

    def write(self, step: Step) -> list[Json]:
        index = step.choice
        chunks = [self._chunk(index, delta) for part in step.parts if (delta := self._delta(index, part))]
        if step.logprob:
            chunks = chunks or [self._chunk(index, {})]
            chunks[0]["choices"][0]["logprobs"] = _logprobs([step.logprob])
        if step.finish:
            chunks.append(self._chunk(index, {}, step.finish.reason))
        return chunks

    def empty_chunk(self, index: int) -> Json:
        return self._chunk(index, {})

    def whole_choice(self, index: int, choice: Choice) -> Json:
        folded = choice.message
        content = folded.content or (None if folded.tool_calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if folded.reasoning:
            message["reasoning_content"] = folded.reasoning
        if folded.tool_calls:
            message["tool_calls"] = [_call(call.id, call.name, call.arguments) for call in folded.tool_calls]
        logprobs = [step.logprob for step in choice.steps if step.logprob]
        return {
            "index": index,
            "message": message,
            "logprobs": _logprobs(logprobs) if logprobs else None,
            "finish_reason": choice.finish and choice.finish.reason,
        }

    def _chunk(self, index: int, delta: Json, finish_reason: str | None = None) -> Json:
        return self.head | {"choices": [{"index": index, "delta": delta, "finish_reason": finish_reason}]}

    def _delta(self, index: int, part: Part) -> Json | None:
        match part:
            case Content():
                return {"content": part.text}
            case CallArguments():
                return {
                    "tool_calls": [{"index": self._calls[index] - 1, "function": {"arguments": part.text}}]
                }
            case Reasoning():
                return {"reasoning_content": part.text}
            case CallStart():
                self._calls[index] += 1
                return {"tool_calls": [{"index": self._calls[index] - 1} | _call(part.id, part.name, "")]}
        return None


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _logprobs(logprobs: list[Logprob]) -> Json:
    return {"content": [logprob_entry(entry) for entry in logprobs], "refusal": None}
