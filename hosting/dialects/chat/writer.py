"""Translates events into chat chunks, and their fold into a completion."""

from hosting.dialects.base import Json, Writer
from hosting.errors import ApiError
from hosting.gateway.reply import Choice, Reply
from inference.events import CallArguments, CallStart, Content, Logprob, Part, Reasoning, Step


class ChatWriter(Writer):
    sse_trailer = b"data: [DONE]\n\n"

    def __init__(self, reply: Reply, include_usage: bool) -> None:
        super().__init__(reply)
        self._include_usage = include_usage
        self._head: Json = {
            "id": reply.id,
            "object": "chat.completion.chunk",
            "created": reply.created,
            "model": reply.model,
        }
        if include_usage:
            self._head["usage"] = None
        self._calls = [0] * len(reply.choices)
        self._unfinished = set(range(len(reply.choices)))

    def start(self) -> list[Json]:
        return [self._chunk(i, {"role": "assistant", "content": ""}) for i in range(len(self.reply.choices))]

    def write(self, step: Step) -> list[Json]:
        index = step.choice
        chunks = [self._chunk(index, delta) for part in step.parts if (delta := self._delta(index, part))]
        if step.logprob:
            chunks = chunks or [self._chunk(index, {})]
            chunks[0]["choices"][0]["logprobs"] = _logprobs([step.logprob])
        if step.finish:
            self._unfinished.remove(index)
            chunks.append(self._chunk(index, {}, step.finish.reason))
        return chunks

    def keep_alive(self) -> list[Json]:
        return [self._chunk(min(self._unfinished), {})] if self._unfinished else []

    def end(self) -> list[Json]:
        return [self._head | {"choices": [], "usage": usage(self.reply)}] if self._include_usage else []

    def fail(self, error: ApiError) -> list[Json]:
        return [{"error": error.as_openai()}]

    def whole(self) -> Json:
        choices = [_whole_choice(index, choice) for index, choice in enumerate(self.reply.choices)]
        return self._head | {"object": "chat.completion", "choices": choices, "usage": usage(self.reply)}

    def _chunk(self, index: int, delta: Json, finish_reason: str | None = None) -> Json:
        return self._head | {"choices": [{"index": index, "delta": delta, "finish_reason": finish_reason}]}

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


def usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }


def _whole_choice(index: int, choice: Choice) -> Json:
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


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _logprobs(logprobs: list[Logprob]) -> Json:
    content = [_token(entry) | {"top_logprobs": [_token(top) for top in entry.top]} for entry in logprobs]
    return {"content": content, "refusal": None}


def _token(entry: Logprob) -> Json:
    return {
        "token": entry.token.decode(errors="replace"),
        "logprob": entry.logprob,
        "bytes": list(entry.token),
    }
