"""A text completion request. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated

from msgspec import Meta

from hosting.dialects import fields
from hosting.dialects.steering import SchemaFields

TokenId = Annotated[int, Meta(ge=0, lt=2**31)]


class CompletionRequest(SchemaFields, kw_only=True):
    model: fields.ModelName
    prompt: Annotated[
        str | list[TokenId | str | list[TokenId]],
        Meta(description="Text or token ids, or a list of such prompts."),
    ]
    suffix: Annotated[str, Meta(description="What follows the gap, for a code model to fill.")] | None = None
    add_special_tokens: Annotated[bool, Meta(description="False leaves out BOS and the like.")] | None = None
    stream: bool | None = None
    stream_options: fields.StreamOptions | None = None
    max_tokens: fields.TokenLimit | None = None
    stop: fields.StopString | fields.StopStrings | None = None
    n: fields.Choices | None = None
    best_of: fields.Choices | None = None
    logprobs: fields.TopLogprobs | None = None
    echo: Annotated[bool, Meta(description="With `logprobs`, the prompt's tokens are scored too.")] | None = (
        None
    )
