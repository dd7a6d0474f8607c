"""Requests and replies. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.chat.shapes import ChatMessage, ChatTool
from hosting.dialects.completions.shapes import TokenId


class ForModel(Struct, kw_only=True):
    model: Annotated[fields.ModelName, Meta(description="Needed unless you may use only one.")] | None = None


class TokenizeRequest(ForModel, kw_only=True):
    """Either `prompt`, or `messages` with whatever else a chat request would have."""

    prompt: str | None = None
    add_special_tokens: Annotated[bool, Meta(description="For `prompt`. True unless given.")] | None = None
    messages: list[ChatMessage] | None = None
    tools: list[ChatTool] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: Annotated[bool, Meta(description="True unless given.")] | None = None
    continue_final_message: bool | None = None
    return_token_strs: bool | None = None


class DetokenizeRequest(ForModel, kw_only=True):
    tokens: list[TokenId]


class Tokenized(Struct):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None


class Detokenized(Struct):
    prompt: str


class TokenizerInfo(Struct):
    bos_token: str | None
    eos_token: str | None
    pad_token: str | None
    unk_token: str | None
