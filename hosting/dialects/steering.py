"""The fields that give a reply a schema or steer its reasoning, in the spellings of every server.

Each dialect that can use them takes all of them, so a client's extra fields work on whichever route it uses.
"""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from hosting.core.errors import invalid
from hosting.dialects import fields
from hosting.gateway.dialect import Json
from hosting.transport.bodies import validate
from inference.jobs import JsonSchema

ANY_OBJECT = {"type": "object"}


class Wanted(NamedTuple):
    """What a reply must be. With no schema it is free."""

    schema: JsonSchema | None = None
    strict: bool | None = None


class NamedSchema(Struct, omit_defaults=True):
    name: str | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None

    def wanted(self, param: str) -> Wanted:
        """The description goes into the schema, which is what the model is shown."""
        if (schema := self.schema) is None:
            raise invalid(param, f"`{param}` is required. Add it, or use the type `json_object`.")
        if said := self.description:
            own = schema.get("description")
            schema = schema | {"description": f"{said}\n{own}" if own and own != said else said}
        return Wanted(fields.bounded_schema(schema, param), self.strict)


class ResponseFormat(NamedSchema, kw_only=True, omit_defaults=True):
    """The schema is in `json_schema`, or beside `type`."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] | None = None

    def read(self, at: str, *, is_flat: bool = False) -> Wanted:
        if self.type == "text":
            return Wanted()
        if self.type == "json_object" and not self.schema:
            return _named_or_bare(self.json_schema or ANY_OBJECT, f"{at}.json_schema")
        if self.schema is not None or (is_flat and self.json_schema is None):
            return self.wanted(f"{at}.schema")
        return _named(self.json_schema or {}, f"{at}.json_schema")


class SchemaFields(fields.SamplingFields, kw_only=True):
    response_format: ResponseFormat | None = None
    json_schema: Annotated[dict[str, Any], Meta(description="In place of `response_format`.")] | None = None

    def wanted(self, own: Wanted = Wanted()) -> Wanted:  # noqa: B008 (a tuple)
        """`own` is what the dialect's own field asks for."""
        given = [own]
        if self.response_format:
            given.append(self.response_format.read("response_format"))
        if self.json_schema is not None:
            given.append(_named_or_bare(self.json_schema or ANY_OBJECT, "json_schema"))
        schemas = [each for each in given if each.schema not in (None, ANY_OBJECT)]
        if any(each.schema != schemas[0].schema for each in schemas):
            param = "response_format" if self.json_schema is None else "json_schema"
            raise invalid(param, f"`{param}` and another field give the reply different schemas. Send one.")
        return next((each for each in (*schemas, *given) if each.schema is not None), own)


class Thinking(Struct):
    """Anthropic's `thinking`, and the `reasoning` of OpenAI and OpenRouter."""

    type: Annotated[str, Meta(description="`disabled` and `between_tools` switch it off.")] | None = None
    enabled: bool | None = None
    effort: fields.Effort | None = None
    budget_tokens: fields.ThinkingBudget | None = None
    max_tokens: fields.ThinkingBudget | None = None
    clear_thinking: bool | None = None


Switch = bool | fields.Effort | Thinking | None
_WORDS = {
    **dict.fromkeys(("disabled", "between_tools", "off", "false"), False),
    **dict.fromkeys(("enabled", "adaptive", "on", "true"), True),
}


class ReplyFields(SchemaFields, kw_only=True):
    """For a request that a chat template renders."""

    reasoning: Switch = None
    thinking: Switch = None
    think: Switch = None
    enable_thinking: bool | None = None
    disable_reasoning: bool | None = None
    preserve_thinking: bool | None = None
    reasoning_effort: fields.Effort | None = None
    thinking_budget: fields.ThinkingBudget | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    @property
    def effort(self) -> str | None:
        return next(filter(None, (self.reasoning_effort, *(each.effort for each in self._switches()))), None)

    @property
    def reasoning_budget(self) -> int | None:
        stated = (most for each in self._switches() for most in (each.budget_tokens, each.max_tokens))
        budget = next((most for most in (self.thinking_budget, *stated) if most is not None), None)
        return None if budget == -1 else budget

    def template_variables(self, effort: str | None = None) -> Json:
        """`effort` is from the dialect's own field. The runner changes one that its template lacks."""
        effort = (effort or self.effort or "").strip().lower()
        variables: Json = {"reasoning_effort": effort} if effort else {}
        stated = [each.enabled for each in self._switches() if each.enabled is not None]
        if stated or effort == "none":
            # Qwen, GLM and Gemma read the first name; DeepSeek and Kimi the second.
            variables |= dict.fromkeys(("enable_thinking", "thinking"), all(stated) and effort != "none")
        for each in self._switches():
            variables |= {} if each.clear_thinking is None else {"clear_thinking": each.clear_thinking}
        variables |= {} if self.preserve_thinking is None else {"preserve_thinking": self.preserve_thinking}
        return variables | (self.chat_template_kwargs or {})

    def _switches(self) -> list[Thinking]:
        given = (
            self.reasoning,
            self.thinking,
            self.think,
            self.enable_thinking,
            False if self.disable_reasoning else None,
        )
        return [_spelled_out(switch) for switch in given if switch is not None]


def _spelled_out(switch: bool | str | Thinking) -> Thinking:
    if isinstance(switch, bool):
        return Thinking(enabled=switch)
    if isinstance(switch, str):
        word = switch.strip().lower()
        return Thinking(
            enabled=_WORDS.get(word, True if word else None), effort=None if word in _WORDS else word
        )
    if not switch.type or switch.enabled is False:
        return switch
    word = switch.type.strip().lower()
    return replace(switch, enabled=_WORDS.get(word, word != "none"))


def _named(given: Json, at: str) -> Wanted:
    return validate(given, NamedSchema, at=at).wanted(f"{at}.schema")


def _named_or_bare(given: Json, at: str) -> Wanted:
    """No keyword of JSON Schema is called `schema`, so that key marks OpenAI's wrapper."""
    return _named(given, at) if "schema" in given else Wanted(fields.bounded_schema(given, at))
