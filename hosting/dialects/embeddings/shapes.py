"""An embeddings request and its reply. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from hosting.dialects import fields
from hosting.dialects.completions.shapes import TokenId
from hosting.dialects.pooled import Truncate
from hosting.gateway.reply import ServiceTier

InputType = Annotated[
    str, Meta(max_length=100, description="`query` or `document`: adds the checkpoint's prompt for those.")
]
OwnTokenIds = Annotated[
    bool, Meta(description="Says that token ids without the model's special tokens are the model's own.")
]
TruncateTo = Annotated[
    int, Meta(ge=-1, le=2**31, description="Truncates to this many tokens; -1, to the model's context.")
]


class EmbeddingRequest(Struct, kw_only=True):
    model: fields.ModelName
    input: Annotated[
        str | list[TokenId | str | list[TokenId]], Meta(description="Text or token ids, or a list of such.")
    ]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1, le=2**31, description="Keeps a vector's first values.")] | None = (
        None
    )
    input_type: InputType | None = None
    truncate: Truncate | None = None
    truncate_prompt_tokens: TruncateTo | None = None
    own_token_ids: OwnTokenIds | None = None
    service_tier: fields.Tier | None = None


class Embedding(Struct, tag_field="object", tag="embedding"):
    index: int
    embedding: Annotated[list[float] | str, Meta(description="Numbers, or little-endian float32 in base64.")]


class EmbeddingUsage(Struct):
    prompt_tokens: int
    total_tokens: int


class EmbeddingList(Struct, tag_field="object", tag="list"):
    data: list[Embedding]
    model: str
    usage: EmbeddingUsage
    service_tier: ServiceTier | UnsetType = UNSET
