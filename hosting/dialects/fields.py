"""The fields that several dialects share."""

import json
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from hosting.core.errors import ApiError, invalid, quoted
from hosting.transport import bounds
from inference.jobs import JsonSchema, Sampling, Tool

ModelName = Annotated[str, Meta(min_length=1, description="A name that `GET /v1/models` lists.")]
ToolName = Annotated[str, Meta(pattern=r"^[\w.-]+$(?!\n)", max_length=bounds.MAX_TOOL_NAME)]
MAX_TOKENS = 2**53
TokenCount = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
TokenLimit = Annotated[int, Meta(ge=-1, le=MAX_TOKENS, description="-1 is no limit but the context.")]
ThinkingBudget = Annotated[
    int, Meta(ge=-1, le=MAX_TOKENS, description="Tokens of reasoning. -1 is no limit.")
]
Choices = Annotated[int, Meta(ge=1, le=bounds.MAX_CHOICES)]
TopLogprobs = Annotated[int, Meta(ge=0, le=bounds.MAX_TOP_LOGPROBS)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Effort = Annotated[str, Meta(max_length=40, description="`none` switches reasoning off.")]
Tier = Annotated[str, Meta(description="`flex` runs on what others leave. Any other is the default tier.")]
StopString = Annotated[str, Meta(max_length=bounds.MAX_STOP_LENGTH)]
StopStrings = Annotated[list[StopString], Meta(max_length=bounds.MAX_STOP_STRINGS)]
LogitBias = Annotated[
    dict[str, Annotated[float, Meta(ge=-100, le=100)]], Meta(max_length=bounds.MAX_LOGIT_BIASES)
]

Mode = Literal["auto", "none", "required"]

MAX_NOTED_TOOLS = 10


class StreamOptions(Struct):
    include_usage: bool | None = None


class SamplingFields(Struct, kw_only=True):
    """A field that is null or absent takes the model's default."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Probability | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31, description="0 or -1 switches it off.")] | None = None
    min_p: Probability | None = None
    seed: int | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=10)] | None = None
    logit_bias: LogitBias | None = None
    min_tokens: Annotated[int, Meta(ge=0, le=MAX_TOKENS)] | None = None
    ignore_eos: bool | None = None
    service_tier: Tier | None = None

    def sampling(self) -> Sampling:
        return Sampling(
            seed=secrets.randbits(64) if self.seed is None else self.seed % 2**64,
            is_seeded=self.seed is not None,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=0 if self.top_k == -1 else self.top_k,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            presence_penalty=self.presence_penalty or 0.0,
            frequency_penalty=self.frequency_penalty or 0.0,
            logit_bias={_token_id(token): bias for token, bias in (self.logit_bias or {}).items()},
            min_tokens=self.min_tokens or 0,
            ignore_eos=bool(self.ignore_eos),
        )

    def token_limit(self, given: int | None, param: str, *, may_be_zero: bool = False) -> int | None:
        if given == 0 and not may_be_zero:
            raise invalid(param, f"`{param}` is 0. Send 1 or more, or -1 for no limit.")
        if given is not None and 0 <= given < (self.min_tokens or 0):
            raise invalid("min_tokens", f"`min_tokens` is more than `{param}`, which is {given}. Lower it.")
        return MAX_TOKENS if given == -1 else given


def top_logprobs(is_wanted: bool | None, top: int | None) -> int | None:
    if top and not is_wanted:
        raise invalid("top_logprobs", "`top_logprobs` needs `logprobs`. Set that to true.")
    return (top or 0) if is_wanted else None


class Offer(NamedTuple):
    """The tools that the model is shown, whether it must call one, and which."""

    tools: tuple[Tool, ...]
    mode: Mode
    required_tool: str | None


def offer(
    tools: tuple[Tool, ...],
    left_out: Sequence[str],
    mode: Mode,
    *,
    required_tool: str | None = None,
    allowed: Collection[str] | None = None,
) -> Offer:
    """Checks that `tool_choice` can be met."""
    if mode != "none":
        _refuse_only_hosted(tools, left_out)
    check_names(tools)
    if mode == "required" and not tools:
        raise invalid("tool_choice", "`tool_choice` demands a call, but there are no `tools`. Add one.")
    named = {required_tool} if required_tool is not None else set(allowed or ())
    if unknown := named.difference(tool.name for tool in tools):
        raise invalid("tool_choice", f"`tool_choice` names {quoted(min(unknown))}. Add it to `tools`.")
    if allowed is not None:
        if mode == "required" and not allowed:
            message = "`tool_choice` demands a call, but allows none of the `tools`. Name one."
            raise invalid("tool_choice", message)
        # The others stay in the prompt, so that narrowing the choice costs no cache miss.
        narrowed = (msgspec.structs.replace(tool, withheld=tool.name not in allowed) for tool in tools)
        tools, mode = (tuple(narrowed), mode) if allowed else (tools, "none")
    return Offer(tools, mode, required_tool)


def _refuse_only_hosted(tools: Sequence[Tool], left_out: Sequence[str]) -> None:
    """Such a request exists to run that tool, and its client would show a made-up answer as the result."""
    if left_out and not tools:
        message = (
            f"`tools` holds only tools that their provider runs or defines, such as {quoted(left_out[0])}. "
            "This server has none of them, so nothing was searched or run. "
            "Offer a tool that your client runs itself, or remove `tools`."
        )
        raise ApiError(400, "unsupported_parameter", message, "tools")


def left_out_note(tool_types: Iterable[str]) -> tuple[str, ...]:
    """For the record: the tools that only their provider could run."""
    names = ", ".join(map(quoted, list(dict.fromkeys(tool_types))[:MAX_NOTED_TOOLS]))
    return (f"Hosted tools were left out of the prompt: {names}.",) if names else ()


def stop_strings(stop: str | list[str] | None) -> tuple[str, ...]:
    return tuple(filter(None, [stop] if isinstance(stop, str) else stop or []))


def bounded_schema(schema: dict[str, Any], param: str) -> JsonSchema:
    if (size := len(msgspec.json.encode(schema))) > bounds.MAX_SCHEMA_BYTES:
        limit = bounds.MAX_SCHEMA_BYTES
        raise invalid(param, f"`{param}` is {size} bytes, and a schema may be {limit}. Simplify it.")
    return schema


def check_names(tools: Sequence[Tool]) -> None:
    names = Counter(tool.name for tool in tools)
    if twice := next((name for name, count in names.items() if count > 1), None):
        raise invalid("tools", f"Two tools are named {quoted(twice)}. Give each its own name.")


def loaded_text(tool: Tool) -> str:
    """Describes a deferred tool at the place in the history where it is loaded."""
    definition = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return "This tool is loaded. Call it like any other:\n" + json.dumps(definition, ensure_ascii=False)


def _token_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise invalid("logit_bias", f'`logit_bias` has the key {quoted(text)}. Use token ids, such as "42".')
    return int(text)
