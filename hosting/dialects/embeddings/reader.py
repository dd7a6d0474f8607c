"""Translates an embeddings request."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid
from hosting.dialects.embeddings.shapes import EmbeddingRequest
from hosting.dialects.embeddings.writer import EmbeddingWriter
from hosting.dialects.foreign import read_request
from hosting.dialects.pooled import NO_SAMPLING, REFUSED, truncation
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.bounds import MAX_TEXTS
from inference.jobs import Embed


class EmbeddingsDialect(Dialect):
    name = "embeddings"
    id_prefix = "embd-"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = read_request(body, EmbeddingRequest, REFUSED)
        if (most := request.truncate_prompt_tokens) == 0:
            raise invalid("truncate_prompt_tokens", "`truncate_prompt_tokens` must be at least 1, or -1.")
        given = Embed(
            _texts(request),
            dimensions=request.dimensions,
            input_type=request.input_type,
            truncate=truncation(request.truncate, default="end" if most else "none"),
            truncate_to=None if most == -1 else most,
            own_token_ids=bool(request.own_token_ids),
        )
        return ValidRequest(
            model=request.model,
            input=given,
            sampling=NO_SAMPLING,
            writer=partial(EmbeddingWriter, as_base64=request.encoding_format == "base64"),
            service_tier=request.service_tier,
        )


def _texts(request: EmbeddingRequest) -> tuple[str | tuple[int, ...], ...]:
    given = [request.input] if isinstance(request.input, str) else request.input
    token_ids = tuple(item for item in given if isinstance(item, int))
    texts = tuple(
        tuple(item) if isinstance(item, list) else item for item in given if not isinstance(item, int)
    )
    if bool(token_ids) == bool(texts):
        raise invalid("input", "`input` must be text, at least one token id, or a list of such texts.")
    if len(texts) > MAX_TEXTS:
        raise invalid(
            "input", f"`input` holds {len(texts)} texts, and may hold {MAX_TEXTS}. Send fewer at once."
        )
    for index, text in enumerate(texts):
        if not text:
            raise invalid(f"input[{index}]", f"`input[{index}]` is empty, so it has no vector. Leave it out.")
    return texts or (token_ids,)
