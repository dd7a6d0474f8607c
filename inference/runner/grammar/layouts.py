"""The one way in which each family writes a call, out of the many that the parser reads.

A grammar is built from a layout, with any whitespace in it made flexible. It is also what history is
written in when a template shows no calls.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

NAME, ARGUMENTS, NUMBER = "{name}", "{arguments}", "{number}"


@dataclass(frozen=True)
class JsonArguments:
    def write(self, arguments: Mapping[str, Any]) -> str:
        return _json(arguments)


@dataclass(frozen=True)
class TaggedArguments:
    """Each value stands between tags: a string as it is, anything else as JSON."""

    before_key: str
    after_key: str
    after_value: str
    between: str = "\n"

    def write(self, arguments: Mapping[str, Any]) -> str:
        texts = {key: value if isinstance(value, str) else _json(value) for key, value in arguments.items()}
        return self.between.join(
            f"{self.before_key}{key}{self.after_key}{text}{self.after_value}" for key, text in texts.items()
        )


@dataclass(frozen=True)
class QuotedArguments:
    """Gemma's objects: keys are bare, and strings stand unescaped between two quote tokens."""

    quote: str

    def write(self, value: Any) -> str:
        if isinstance(value, str):
            return self.quote + value + self.quote
        if isinstance(value, Mapping):
            return "{" + ",".join(f"{key}:{self.write(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self.write, value)) + "]"
        return _json(value)


@dataclass(frozen=True)
class KeywordArguments:
    def write(self, arguments: Mapping[str, Any]) -> str:
        return "(" + ", ".join(f"{key}={self.literal(value)}" for key, value in arguments.items()) + ")"

    def literal(self, value: Any) -> str:
        return _json(value) if isinstance(value, str) else repr(value)


Arguments = JsonArguments | TaggedArguments | QuotedArguments | KeywordArguments


@dataclass(frozen=True)
class Channels:
    """A reply made of messages with headers. Its one call, or its answer, is the last of them."""

    preamble: str
    answer: str
    next_message: str


@dataclass(frozen=True)
class Layout:
    call: str  # Holds NAME and ARGUMENTS, and perhaps the call's NUMBER.
    arguments: Arguments = JsonArguments()
    before: str = ""  # Before the first call.
    between: str = ""
    after: str = ""  # After the last.
    tag: str = ""  # May come before a call that is bare JSON.
    channels: Channels | None = None

    @property
    def is_bare(self) -> bool:
        """Whether only its place, at the start of the reply, tells a call from content."""
        return (self.before + self.call).startswith("{")

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        head, tail = self.call.split(ARGUMENTS)
        written = [
            head.replace(NUMBER, str(number)).replace(NAME, name) + self.arguments.write(arguments) + tail
            for number, (name, arguments) in enumerate(calls)
        ]
        return self.before + self.between.join(written) + self.after


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


LAYOUTS = {
    "hermes": Layout('<tool_call>\n{"name": "{name}", "arguments": {arguments}}\n</tool_call>', between="\n"),
    "qwen3_coder": Layout(
        "<tool_call>\n<function={name}>\n{arguments}\n</function>\n</tool_call>",
        TaggedArguments("<parameter=", ">\n", "\n</parameter>"),
        between="\n",
    ),
    "mistral": Layout("[TOOL_CALLS]{name}[ARGS]{arguments}"),
    "mistral_v3": Layout(
        '{"name": "{name}", "arguments": {arguments}}', before="[TOOL_CALLS] [", between=", ", after="]"
    ),
    "llama3": Layout('{"name": "{name}", "parameters": {arguments}}', between="\n", tag="<|python_tag|>"),
    "harmony": Layout(
        "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}",
        channels=Channels(
            preamble="<|channel|>commentary<|message|>",
            answer="<|channel|>final<|message|>",
            next_message="<|end|><|start|>assistant",
        ),
    ),
    "glm": Layout(
        "<tool_call>{name}\n{arguments}\n</tool_call>",
        TaggedArguments("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"),
        between="\n",
    ),
    "gemma4": Layout("<|tool_call>call:{name}{arguments}<tool_call|>", QuotedArguments('<|"|>')),
    "function_gemma": Layout(
        "<start_function_call>call:{name}{arguments}<end_function_call>", QuotedArguments("<escape>")
    ),
    "kimi_k2": Layout(
        "<|tool_call_begin|>functions.{name}:{number}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>",
        before="<|tool_calls_section_begin|>",
        after="<|tool_calls_section_end|>",
    ),
    "minimax_m2": Layout(
        '<invoke name="{name}">\n{arguments}\n</invoke>',
        TaggedArguments('<parameter name="', '">', "</parameter>"),
        before="<minimax:tool_call>\n",
        between="\n",
        after="\n</minimax:tool_call>",
    ),
    "deepseek_v31": Layout(
        "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>",
        before="<｜tool▁calls▁begin｜>",
        after="<｜tool▁calls▁end｜>",
    ),
    "pythonic": Layout(
        "{name}{arguments}",
        KeywordArguments(),
        before="<|tool_call_start|>[",
        between=", ",
        after="]<|tool_call_end|>",
    ),
}
