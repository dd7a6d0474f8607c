"""Translates a text completion request."""

from functools import partial

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid, unsupported
from hosting.dialects import fields, foreign
from hosting.dialects.completions.shapes import CompletionRequest
from hosting.dialects.completions.writer import CompletionWriter
from hosting.gateway.admission import END_USER_FIELDS
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.gateway.limits import most_at_once
from hosting.transport import bounds
from hosting.transport.bounds import MAX_BODY_BYTES
from inference.jobs import RawPrompt

DEFAULT_MAX_TOKENS = 16


class CompletionsDialect(Dialect):
    name = "completions"
    id_prefix = "cmpl-"
    params = {"messages": "prompt"}

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = foreign.read_request(body, CompletionRequest)
        if request.best_of not in (None, 1, request.n):
            raise unsupported("best_of", "Ask for `n` choices with `logprobs`, and pick the best.")
        (prompt,) = _prompts(request)  # The view has split a list of several.
        include_usage = bool(request.stream_options and request.stream_options.include_usage)
        scores, max_tokens = bool(request.echo) and request.logprobs is not None, _max_tokens(request)
        if scores and request.suffix:
            raise unsupported("echo", "A prompt with a `suffix` cannot be scored. Remove it, or `logprobs`.")
        echo = prompt if request.echo else None
        return ValidRequest(
            model=request.model,
            input=RawPrompt(
                prompt,
                request.suffix or None,
                request.add_special_tokens is not False,
                response_schema=request.wanted().schema,
            ),
            sampling=request.sampling(),
            writer=partial(CompletionWriter, include_usage=include_usage, echo=echo),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=max_tokens,
            stop=fields.stop_strings(request.stop),
            choices=request.n or 1,
            top_logprobs=request.logprobs if scores or max_tokens else None,
            count_only=not (scores or max_tokens),
            echo=scores or isinstance(echo, tuple),
            notes=foreign.unheeded_note(body),
        )


def split_prompts(body: Json, caller: Caller) -> list[Json]:
    """The body once for each of its prompts. Each is a request, so the list must fit the caller's limits."""
    given = body.get("prompt")
    if not isinstance(given, list) or all(isinstance(item, int) for item in given):
        return [body]
    request = foreign.read_request(body, CompletionRequest)
    prompts = _prompts(request)
    if len(prompts) > (most := most_at_once(caller)):
        raise invalid("prompt", f"Each prompt is a request, and you may make {most} at once. Send fewer.")
    if len(prompts) * len(request.suffix or "") > MAX_BODY_BYTES:
        raise invalid(
            "suffix", f"With `suffix` on each, the prompts pass {MAX_BODY_BYTES} bytes. Send fewer."
        )
    known = msgspec.structs.asdict(request)  # The body may also hold millions of unknown fields.
    known |= {name: body.get(name) for name in (*END_USER_FIELDS, *foreign.NOTED)}
    return [known | {"prompt": prompt} for prompt in prompts]


def _prompts(request: CompletionRequest) -> list[str | tuple[int, ...]]:
    given = [request.prompt] if isinstance(request.prompt, str) else request.prompt
    token_ids = tuple(item for item in given if isinstance(item, int))
    prompts = [tuple(item) if isinstance(item, list) else item for item in given if not isinstance(item, int)]
    if bool(token_ids) == bool(prompts) or () in prompts:
        raise invalid("prompt", "`prompt` must be text, at least one token id, or a list of such prompts.")
    if len(prompts) > bounds.MAX_PROMPTS:
        raise invalid("prompt", f"`prompt` holds more than {bounds.MAX_PROMPTS} prompts. Send fewer at once.")
    return prompts or [token_ids]


def _max_tokens(request: CompletionRequest) -> int:
    given = request.token_limit(request.max_tokens, "max_tokens", may_be_zero=True)
    return max(DEFAULT_MAX_TOKENS, request.min_tokens or 0) if given is None else given
