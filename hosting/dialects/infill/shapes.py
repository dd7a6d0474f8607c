"""A request to fill a gap, and its reply. Null is the same as absent."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from hosting.dialects import fields
from hosting.dialects.steering import SchemaFields
from hosting.transport import bounds


class InfillFile(Struct):
    text: str
    filename: str | None = None


class InfillRequest(SchemaFields, kw_only=True):
    input_prefix: str
    input_suffix: str
    model: fields.ModelName | None = None
    prompt: Annotated[str, Meta(description="Follows `input_prefix`: the line up to the cursor.")] | None = (
        None
    )
    input_extra: Annotated[list[InfillFile], Meta(max_length=bounds.MAX_TEXTS)] | None = None
    n_predict: fields.TokenLimit | None = None
    stop: fields.StopString | fields.StopStrings | None = None
    stream: bool | None = None


class InfillTimings(Struct):
    cache_n: int
    prompt_n: int
    prompt_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_second: float


class Infill(Struct):
    """A whole reply, or an event of one. Only the last, whose `stop` is true, has the other fields."""

    content: str
    stop: bool = False
    index: int = 0
    model: str | UnsetType = UNSET
    stop_type: Literal["eos", "limit", "word"] | UnsetType = UNSET
    stopping_word: str | UnsetType = UNSET
    truncated: bool | UnsetType = UNSET
    tokens_evaluated: int | UnsetType = UNSET
    tokens_cached: int | UnsetType = UNSET
    tokens_predicted: int | UnsetType = UNSET
    timings: InfillTimings | UnsetType = UNSET
