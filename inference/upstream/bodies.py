"""Translates a job into the request that an OpenAI-compatible service takes.

Only what the client or the admin set is sent, since strict services refuse fields that they do not know.
Nothing says who is asking.
"""

from base64 import b64encode
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from inference.jobs import (
    Chat,
    Embed,
    Job,
    JsonSchema,
    Message,
    Picture,
    RawPrompt,
    Rerank,
    Tool,
    ToolCall,
    Transcribe,
)
from inference.pictures import Part, parts_of
from inference.problems import JobError
from inference.upstream.ordering import is_object

Json = dict[str, Any]

_SIGNATURES = {b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp", b"BM": "bmp"}


def check_supported(job: Job) -> None:
    """Raises JobError for what takes the model's own tokenizer, and for speech."""
    if isinstance(job.input, Transcribe):
        message = (
            f"The model {job.model.name!r} is served by an outside service, and Russet sends no recording "
            "to one. Name a local speech model."
        )
        raise JobError("invalid_request", message, "model")
    prompt = job.input.prompt if isinstance(job.input, RawPrompt) else None
    if job.max_tokens == 0 or (
        job.echo and (job.count_only or job.scores_prompt or isinstance(prompt, tuple))
    ):
        message = (
            f"The model {job.model.name!r} is served by an outside service, so Russet cannot tokenize or "
            "score its prompts. Name a local model."
        )
        raise JobError("invalid_request", message, "model")


def request_of(job: Job) -> tuple[str, Json]:
    """The route and the body."""
    match given := job.input:
        case Chat():
            route, fields = "chat/completions", _generating(job) | _chat(job, given)
        case RawPrompt():
            route, fields = "completions", _generating(job) | _completion(job, given)
        case Embed():
            route, fields = "embeddings", _embedding(given)
        case Rerank():
            route, fields = "rerank", _ranking(given)
    return route, _stated({"model": job.model.source} | fields)


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _generating(job: Job) -> Json:
    sampling = job.sampling
    plain = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    off_by_default = ("presence_penalty", "frequency_penalty", "logit_bias", "min_tokens", "ignore_eos")
    return {
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": job.max_tokens,
        "stop": job.stop or None,
        "n": job.choices if job.choices > 1 else None,
        "seed": sampling.seed % 2**63 if sampling.is_seeded else None,
        **{name: getattr(sampling, name) for name in plain},
        **{name: getattr(sampling, name) or None for name in off_by_default},
    }


def _chat(job: Job, chat: Chat) -> Json:
    variables = dict(chat.template_variables)
    fields = {
        "messages": list(_messages(chat.messages)),
        "response_format": _response_format(chat.response_schema, strict=chat.strict_response),
        "reasoning_effort": variables.pop("reasoning_effort", None),
        "chat_template_kwargs": variables or None,
        "thinking_budget": chat.thinking_budget,
        "logprobs": job.top_logprobs is not None or None,
        "top_logprobs": job.top_logprobs or None,
        "prediction": {"type": "content", "content": job.prediction} if job.prediction else None,
    }
    if chat.continue_last_message:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    if tools := [_tool(tool) for tool in chat.tools if not tool.withheld]:
        named = chat.required_tool and {"type": "function", "function": {"name": chat.required_tool}}
        fields |= {
            "tools": tools,
            "tool_choice": named or (None if chat.tool_choice == "auto" else chat.tool_choice),
            "parallel_tool_calls": None if chat.parallel_tool_calls else False,
        }
    return fields


def _completion(job: Job, raw: RawPrompt) -> Json:
    prompt = raw.prompt
    if isinstance(prompt, str):
        prompt = "".join(f"{name}\n{text}\n" for name, text in raw.files) + prompt
    return {
        "prompt": prompt,
        "suffix": raw.suffix,
        "add_special_tokens": None if raw.special_tokens else False,
        "logprobs": job.top_logprobs,
        "response_format": _response_format(raw.response_schema),
    }


def _embedding(embed: Embed) -> Json:
    return {
        "input": embed.texts,
        "encoding_format": "base64",
        "dimensions": embed.dimensions,
        "input_type": embed.input_type,
        "own_token_ids": embed.own_token_ids or None,
        "truncate_prompt_tokens": None if embed.truncate == "none" else embed.truncate_to or -1,
        "truncate": "start" if embed.truncate == "start" else None,
    }


def _ranking(rerank: Rerank) -> Json:
    return {
        "query": rerank.query,
        "documents": rerank.texts,
        "top_n": len(rerank.texts),
        "instruction": rerank.instruction,
        "max_tokens_per_doc": rerank.truncate_to,
        "truncate": None if rerank.truncate == "end" else rerank.truncate,
    }


def _response_format(schema: JsonSchema | None, *, strict: bool | None = None) -> Json | None:
    if schema is None:
        return None
    if schema == {"type": "object"}:
        return {"type": "json_object"}
    named = {"name": "reply", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": _stated(named)}


def _tool(tool: Tool) -> Json:
    function = {
        "name": tool.name,
        "description": tool.description or None,
        "parameters": tool.parameters or {"type": "object", "properties": {}},
        "strict": tool.strict or None,
    }
    return {"type": "function", "function": _stated(function)}


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    """Services demand an id on each call and result, and take pictures only from the user."""
    unanswered: deque[str] = deque()
    returned: list[Picture] = []
    for at, message in enumerate(messages):
        written: Json = {"role": message.role, "content": message.content}
        if message.role == "tool":
            next_call = unanswered.popleft() if unanswered else ""
            written["tool_call_id"] = message.tool_call_id or next_call
            returned += message.pictures
        elif message.pictures:
            written["content"] = list(map(_part, parts_of(message)))
        if message.name and message.role != "tool":
            written["name"] = message.name
        if message.reasoning:
            written["reasoning_content"] = message.reasoning
        if calls := message.tool_calls:
            unanswered = deque(call.id or f"call_{at}_{i}" for i, call in enumerate(calls))
            written["content"] = written["content"] or None
            written["tool_calls"] = [
                {"id": id, "type": "function", "function": _function(call)}
                for id, call in zip(unanswered, calls, strict=True)
            ]
        yield written
        if returned and not any(each.role == "tool" for each in messages[at + 1 : at + 2]):
            heading = _part("The tools returned these images.")
            yield {"role": "user", "content": [heading, *map(_part, returned)]}
            returned = []


def _function(call: ToolCall) -> Json:
    """vLLM and llama.cpp refuse a whole history if one call in it was cut short."""
    arguments = call.arguments
    if not is_object(arguments):
        arguments = msgspec.json.encode({"arguments": arguments}).decode()
    return {"name": call.name, "arguments": arguments}


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    assert isinstance(part, Picture)  # Admission lets no PDF through to an outside model.
    kind = next((kind for start, kind in _SIGNATURES.items() if part.data.startswith(start)), "png")
    url = f"data:image/{kind};base64,{b64encode(part.data).decode()}"
    return {
        "type": "image_url",
        "image_url": _stated({"url": url, "detail": "low" if part.low_detail else None}),
    }
