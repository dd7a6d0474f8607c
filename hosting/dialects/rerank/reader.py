"""Translates a rerank request."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.dialects.foreign import read_request
from hosting.dialects.pooled import NO_SAMPLING, REFUSED, truncation
from hosting.dialects.rerank.shapes import RerankRequest
from hosting.dialects.rerank.writer import RankingWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from inference.jobs import Rerank


class RerankDialect(Dialect):
    name = "rerank"
    id_prefix = "rerank-"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = read_request(body, RerankRequest, REFUSED)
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
