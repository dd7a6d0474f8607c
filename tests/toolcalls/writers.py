"""Writes calls as each family's models do, without the help of the parser's own description of them."""

import json
from collections.abc import Callable
from dataclasses import dataclass


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def as_python(arguments):
    return "(" + ", ".join(f"{key}={value!r}" for key, value in arguments.items()) + ")"


def as_gemma(quote):
    def write(value):
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{write(member)}" for key, member in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(write, value)) + "]"
        return quote + value + quote if isinstance(value, str) else as_json(value)

    return write


def as_tags(pair):
    return lambda arguments: "".join(
        pair.format(key, value if isinstance(value, str) else as_json(value))
        for key, value in arguments.items()
    )


@dataclass(frozen=True)
class Writer:
    opener: str
    head: str  # NAME stands for the name.
    tail: str
    closer: str
    arguments: Callable = as_json
    separator: str | None = None  # Between the calls of one block. With None, each call has its own.
    thought: tuple[str, str] | None = ("<think>", "</think>")

    def inner(self, name, arguments):
        """One call without its block. Arguments that are a string go in as they are."""
        written = arguments if isinstance(arguments, str) else self.arguments(arguments)
        return self.head.replace("NAME", name) + written + self.tail

    def call(self, name, arguments):
        return self.calls([(name, arguments)])

    def calls(self, calls):
        if self.separator is None:
            return "".join(self.opener + self.inner(*call) + self.closer for call in calls)
        return self.opener + self.separator.join(self.inner(*call) for call in calls) + self.closer


ENVELOPE = '{"name": "NAME", "arguments": '
WRITERS = {
    "hermes": Writer("<tool_call>\n", ENVELOPE, "}", "\n</tool_call>"),
    "qwen3_coder": Writer(
        "<tool_call>\n", "<function=NAME>\n", "</function>", "\n</tool_call>",
        as_tags("<parameter={}>\n{}\n</parameter>\n"),
    ),
    "mistral": Writer("[TOOL_CALLS]", "NAME[ARGS]", "", "", thought=("[THINK]", "[/THINK]")),
    "mistral_v3": Writer("[TOOL_CALLS][", ENVELOPE, "}", "]", separator=", ", thought=None),
    "llama3": Writer(
        "<|python_tag|>", '{"name": "NAME", "parameters": ', "}", "", separator="; ", thought=None
    ),
    "harmony": Writer(
        "<|start|>assistant<|channel|>commentary", " to=functions.NAME <|constrain|>json<|message|>",
        "", "<|call|>", thought=("<|channel|>analysis<|message|>", "<|end|>"),
    ),
    "glm": Writer(
        "<tool_call>", "NAME", "", "</tool_call>", as_tags("<arg_key>{}</arg_key><arg_value>{}</arg_value>")
    ),
    "gemma4": Writer(
        "<|tool_call>", "call:NAME", "", "<tool_call|>", as_gemma('<|"|>'),
        thought=("<|channel>thought\n", "<channel|>"),
    ),
    "function_gemma": Writer(
        "<start_function_call>", "call:NAME", "", "<end_function_call>", as_gemma("<escape>"), thought=None
    ),
    "kimi_k2": Writer(
        "<|tool_calls_section_begin|>", "<|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>",
        "<|tool_call_end|>", "<|tool_calls_section_end|>", separator="",
    ),
    "minimax_m2": Writer(
        "<minimax:tool_call>\n", '<invoke name="NAME">\n', "</invoke>", "\n</minimax:tool_call>",
        as_tags('<parameter name="{}">{}</parameter>\n'), separator="\n",
    ),
    "deepseek_v31": Writer(
        "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>", "<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>", separator="",
    ),
    "pythonic": Writer("<|tool_call_start|>[", "NAME", "", "]<|tool_call_end|>", as_python, separator=", "),
}  # fmt: skip

FAMILIES = list(WRITERS)
THINKERS = [family for family, writer in WRITERS.items() if writer.thought]
JSON_FAMILIES = [family for family, writer in WRITERS.items() if writer.arguments is as_json]
TAG_FAMILIES = ["qwen3_coder", "glm", "minimax_m2"]
ENVELOPE_FAMILIES = ["hermes", "mistral_v3", "llama3"]
