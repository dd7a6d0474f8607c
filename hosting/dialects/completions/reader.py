"""Translates a text completion request."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.dialects import fields
from hosting.dialects.base import Ask, Dialect, Json
from hosting.dialects.bodies import validate
from hosting.dialects.completions.shapes import CompletionRequest
from hosting.dialects.completions.writer import CompletionWriter
from hosting.errors import invalid, unsupported
from inference.jobs import RawPrompt

USUAL_MAX_TOKENS = 16


class CompletionsDialect(Dialect):
    name = "completions"
    id_prefix = "cmpl-"
    params = {"messages": "prompt"}

    def read(self, body: Json, caller: Caller) -> Ask:
        request = validate(body, CompletionRequest)
        fields.refuse_unsupported(body, dict.fromkeys(fields.GRAMMAR_FIELDS, "Use chat's `response_format`."))
        if request.best_of not in (None, 1, request.n):
            raise unsupported("best_of", "Ask for `n` choices with `logprobs`, and pick the best.")
        prompt = _prompt(request)
        include_usage = bool(request.stream_options and request.stream_options.include_usage)
        return Ask(
            model=request.model,
            input=RawPrompt(prompt, request.suffix or None),
            sampling=request.sampling(),
            writer=partial(CompletionWriter, include_usage=include_usage, echo=_echo(request, prompt)),
            stream=bool(request.stream),
            max_tokens=request.max_tokens or USUAL_MAX_TOKENS,
            stop=fields.stop_strings(request.stop),
            choices=request.n or 1,
            top_logprobs=request.logprobs,
        )


def _prompt(request: CompletionRequest) -> str | tuple[int, ...]:
    match request.prompt:
        case str(text) | [str(text)]:
            return text
        case [] | [[]]:
            raise invalid("prompt", "`prompt` is an empty list. Send text, or at least one token id.")
        case [list(ids)]:
            return tuple(ids)
    token_ids = tuple(item for item in request.prompt if isinstance(item, int))
    if len(token_ids) < len(request.prompt):
        message = "`prompt` holds several prompts. Send a request for each: those sent together are batched."
        raise invalid("prompt", message)
    return token_ids


def _echo(request: CompletionRequest, prompt: str | tuple[int, ...]) -> str:
    if not request.echo:
        return ""
    if request.logprobs is not None or not isinstance(prompt, str):
        raise unsupported("echo", "It works only with a text prompt, and without `logprobs`.")
    return prompt
