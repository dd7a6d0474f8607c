"""The fields that several dialects share."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hosting.core.errors import ApiError, invalid, quoted, unsupported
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

# What other servers take in place of `response_format`.
GRAMMAR_FIELDS = (
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "grammar",
)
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


def refuse_unsupported(body: dict[str, Any], hints: Mapping[str, str]) -> None:
    """`hints` holds the fields that would change the answer, with what to do instead."""
    for name, hint in hints.items():
        if body.get(name) not in (None, [], "none"):
            raise unsupported(name, hint)


def thinking_budget(given: int | None) -> int | None:
    return None if given == -1 else given


def thinking_variables(is_on: bool) -> dict[str, Any]:
    # Qwen, GLM and Gemma read the first name; DeepSeek and Kimi the second.
    return dict.fromkeys(("enable_thinking", "thinking"), is_on)


def effort_variables(effort: str | None) -> dict[str, Any]:
    """The runner changes an effort that its template does not know."""
    if not (effort := (effort or "").strip().lower()):
        return {}
    return {"reasoning_effort": effort} | (thinking_variables(False) if effort == "none" else {})


def refuse_only_hosted(tools: Sequence[Tool], left_out: Sequence[str]) -> None:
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


def described(schema: JsonSchema, description: str | None) -> JsonSchema:
    """A response format's description goes into its schema, which is what the model is shown."""
    if not description:
        return schema
    own = schema.get("description")
    return schema | {"description": f"{description}\n{own}" if own and own != description else description}


def bounded_schema(schema: dict[str, Any], param: str) -> JsonSchema:
    if (size := len(msgspec.json.encode(schema))) > bounds.MAX_SCHEMA_BYTES:
        limit = bounds.MAX_SCHEMA_BYTES
        raise invalid(param, f"`{param}` is {size} bytes, and a schema may be {limit}. Simplify it.")
    return schema


def check_tools(tools: Sequence[Tool], *, required: bool, required_tool: str | None) -> None:
    """That the tools can be told apart, and that `tool_choice` can be met."""
    names = Counter(tool.name for tool in tools)
    if twice := next((name for name, count in names.items() if count > 1), None):
        raise invalid("tools", f"Two tools are named {quoted(twice)}. Give each its own name.")
    if required and not tools:
        raise invalid("tool_choice", "`tool_choice` demands a call, but there are no `tools`. Add one.")
    if required_tool is not None and required_tool not in names:
        raise invalid("tool_choice", f"`tool_choice` names {quoted(required_tool)}. Add it to `tools`.")


def allow_only(names: Collection[str], tools: Sequence[Tool], *, required: bool) -> tuple[Tool, ...]:
    """For `allowed_tools`. The others stay in the prompt, so that it costs no cache miss."""
    if unknown := set(names).difference(tool.name for tool in tools):
        raise invalid("tool_choice", f"`tool_choice` names {quoted(min(unknown))}. Add it to `tools`.")
    if required and not names:
        raise invalid(
            "tool_choice", "`tool_choice` demands a call, but allows none of the `tools`. Name one."
        )
    withheld = (msgspec.structs.replace(tool, withheld=tool.name not in names) for tool in tools)
    return tuple(withheld) if names else ()


def _token_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise invalid("logit_bias", f'`logit_bias` has the key {quoted(text)}. Use token ids, such as "42".')
    return int(text)
