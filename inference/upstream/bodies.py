"""Translates a job into the request that an OpenAI-compatible service takes.

Only what the client or the admin set is sent, since strict services refuse fields that they do not know.
Nothing says who is asking.
"""

import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from inference.jobs import Chat, Embed, Job, JsonSchema, Message, Picture, RawPrompt, Rerank, Tool, Transcribe
from inference.pictures import Part, parts_of
from inference.problems import JobError

Json = dict[str, Any]

# Services disagree on these, and a reply is of use without them. One that is refused by name is left out.
DISPENSABLE = (
    *("stream_options", "encoding_format", "own_token_ids", "truncate_prompt_tokens", "truncate"),
    *("chat_template_kwargs", "reasoning_effort", "thinking_budget", "prediction", "parallel_tool_calls"),
)
# Agents ask for far more tokens than they expect. A limit above this one may be more than a service allows.
MODEST_MAX_TOKENS = 4096
_TOO_MANY_TOKENS = re.compile(
    r"max_(completion_)?tokens.*(too large|range|less than|at most|>)|in the completion"
)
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


def adapt(body: Json, complaint: str, *, is_overflow: bool) -> str | None:
    """Changes the body to meet a refusal, and returns a note for the record. None if no change would help."""
    limit = next((name for name in ("max_tokens", "max_completion_tokens") if name in body), "")
    if body.get(limit, 0) > MODEST_MAX_TOKENS and _TOO_MANY_TOKENS.search(complaint):
        return f"The outside service allows fewer than {body.pop(limit)} tokens, so its own limit applied."
    if is_overflow:  # Its advice may name a field, such as `truncate`, that the service does not refuse.
        return None
    if limit == "max_tokens" and "max_completion_tokens" in complaint:
        body["max_completion_tokens"] = body.pop(limit)
        return ""
    named = set(re.findall(r"\w+", complaint))
    refused = [name for name in DISPENSABLE if name in named and body.pop(name, None) is not None]
    if "reasoning_content" in named:
        thoughts = [message.pop("reasoning_content", None) for message in body.get("messages", ())]
        refused += ["reasoning_content"] if any(thoughts) else []
    return f"The outside service refused {', '.join(refused)}, which was left out." if refused else None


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
        "logprobs": job.top_logprobs,
        "response_format": _response_format(raw.response_schema, strict=True),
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


def _response_format(schema: JsonSchema | None, *, strict: bool) -> Json | None:
    if schema is None:
        return None
    if schema == {"type": "object"}:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}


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
                {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for id, call in zip(unanswered, calls, strict=True)
            ]
        yield written
        if returned and not any(each.role == "tool" for each in messages[at + 1 : at + 2]):
            heading = _part("The tools returned these images.")
            yield {"role": "user", "content": [heading, *map(_part, returned)]}
            returned = []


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
