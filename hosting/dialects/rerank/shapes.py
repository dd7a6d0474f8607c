"""A rerank request and its reply. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from hosting.dialects import fields
from hosting.dialects.pooled import Truncate
from hosting.gateway.reply import ServiceTier
from hosting.transport.bounds import MAX_TEXTS


class RerankDocument(Struct):
    text: str


class RerankRequest(Struct, kw_only=True):
    model: fields.ModelName
    query: Annotated[str, Meta(min_length=1)]
    documents: Annotated[list[str | RerankDocument], Meta(min_length=1, max_length=MAX_TEXTS)]
    top_n: Annotated[int, Meta(ge=0, description="How many results to return. 0 or none is all.")] | None = (
        None
    )
    top_k: Annotated[int, Meta(ge=0, description="Another name for `top_n`.")] | None = None
    return_documents: bool | None = None
    max_tokens_per_doc: (
        Annotated[int, Meta(ge=0, le=fields.MAX_TOKENS, description="0 is no limit.")] | None
    ) = None
    truncate: Truncate | None = None
    instruction: Annotated[str, Meta(description="For Qwen3-Reranker: what is relevant.")] | None = None
    service_tier: fields.Tier | None = None


class RerankResult(Struct):
    index: int
    relevance_score: Annotated[float, Meta(ge=0, le=1)]
    document: RerankDocument | UnsetType = UNSET


class RerankTokens(Struct):
    input_tokens: int


class RerankMeta(Struct):
    tokens: RerankTokens
    warnings: list[str]


class RerankUsage(Struct):
    prompt_tokens: int
    total_tokens: int


class Ranking(Struct):
    """The results are in order of relevance."""

    id: str
    model: str
    results: list[RerankResult]
    meta: RerankMeta
    usage: RerankUsage
    service_tier: ServiceTier | UnsetType = UNSET
