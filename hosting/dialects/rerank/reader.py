"""Translates a rerank request."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import unsupported
from hosting.dialects.pooled import NO_SAMPLING, truncation
from hosting.dialects.rerank.shapes import RerankRequest
from hosting.dialects.rerank.writer import RankingWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.bodies import validate
from inference.jobs import Rerank


class RerankDialect(Dialect):
    name = "rerank"
    id_prefix = "rerank-"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        if body.get("rank_fields") not in (None, [], ["text"]):
            raise unsupported("rank_fields", "Join the fields of each document into one text.")
        if body.get("max_chunks_per_doc") not in (None, 1):
            raise unsupported("max_chunks_per_doc", "Split long documents before you send them.")
        request = validate(body, RerankRequest)
        texts = tuple(each if isinstance(each, str) else each.text for each in request.documents)
        given = Rerank(
            request.query,
            texts,
            instruction=request.instruction,
            truncate=truncation(request.truncate, default="end"),  # Cohere's clients count on that.
            truncate_to=request.max_tokens_per_doc or None,
        )
        return ValidRequest(
            model=request.model,
            input=given,
            sampling=NO_SAMPLING,
            writer=partial(
                RankingWriter,
                top_n=request.top_n or request.top_k or None,
                texts=texts if request.return_documents else (),
            ),
            service_tier=request.service_tier,
        )
