"""Requests as Ollama's clients send them. Null is the same as absent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.chat.shapes import ChatMessage, ChatTool
from hosting.dialects.pooled import Truncate
from hosting.dialects.steering import ReplyFields
from hosting.transport import bounds


class OllamaRequest(ReplyFields, kw_only=True):
    model: fields.ModelName
    stream: Annotated[bool, Meta(description="True unless given.")] | None = None
    format: (
        Annotated[Literal["json", ""] | dict[str, Any], Meta(description="`json`, or a schema.")] | None
    ) = None
    options: (
        Annotated[dict[str, Any], Meta(description="Any sampling field, `num_predict` and `stop`.")] | None
    ) = None
    num_predict: (
        Annotated[int, Meta(ge=-2, le=fields.MAX_TOKENS, description="0 or less is no limit.")] | None
    ) = None
    stop: fields.StopString | fields.StopStrings | None = None
    system: str | None = None
    logprobs: bool | None = None
    top_logprobs: fields.TopLogprobs | None = None


class OllamaChatRequest(OllamaRequest, kw_only=True):
    """With no messages, it only loads the model."""

    messages: Annotated[list[ChatMessage], Meta(max_length=bounds.MAX_MESSAGES)] | None = None
    tools: Annotated[list[ChatTool], Meta(max_length=bounds.MAX_TOOLS)] | None = None
    tool_choice: fields.Mode | None = None


class OllamaGenerateRequest(OllamaRequest, kw_only=True):
    """With no prompt, it only loads the model."""

    prompt: str | None = None
    suffix: Annotated[str, Meta(description="What follows the gap, for a code model to fill.")] | None = None
    images: Annotated[list[str], Meta(description="Pictures in base64.")] | None = None
    raw: Annotated[bool, Meta(description="Continues the prompt without the chat template.")] | None = None


class OllamaEmbedRequest(Struct, kw_only=True):
    model: fields.ModelName
    input: str | list[str] | None = None
    truncate: Truncate | None = None
    dimensions: Annotated[int, Meta(ge=0, le=2**31, description="Keeps a vector's first values.")] | None = (
        None
    )


class OllamaEmbeddingRequest(Struct, kw_only=True):
    model: fields.ModelName
    prompt: str | None = None
