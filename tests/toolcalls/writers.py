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


def as_tags(pair, label=type):
    return lambda arguments: "".join(
        pair.format(key, value if isinstance(value, str) else as_json(value), label(value))
        for key, value in arguments.items()
    )


def json_type(value):
    names = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


def as_minicpm(arguments):
    def write(value):
        needs_cdata = isinstance(value, str) and set(value) & set("<&\n")
        return f"<![CDATA[{value}]]>" if needs_cdata else value

    return "".join(f'<param name="{key}">{write(value)}</param>' for key, value in arguments.items())


def as_elements(value):
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else as_json(value)
    members = value.items() if isinstance(value, dict) else (("item", each) for each in value)
    return "".join(f"{M3}<{key}>{as_elements(each)}{M3}</{key}>" for key, each in members)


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


def dsml(block, space=""):
    tag = f"｜DSML｜{space}"
    pair = f'<{tag}parameter name="{{0}}" string="{{2}}">{{1}}</{tag}parameter>\n'
    arguments = as_tags(pair, lambda value: as_json(isinstance(value, str)))
    head = f'<{tag}invoke name="NAME">\n'
    return Writer(f"<{tag}{block}>\n", head, f"</{tag}invoke>", f"\n</{tag}{block}>", arguments, "\n")


def hunyuan(suffix):
    pair = "<arg_key@>{}</arg_key@>\n<arg_value@>{}</arg_value@>\n".replace("@", suffix)
    parts = ("<tool_calls@>\n", "<tool_call@>NAME<tool_sep@>\n", "</tool_call@>", "\n</tool_calls@>")
    thought = (f"<think{suffix}>", f"</think{suffix}>")
    return Writer(*(part.replace("@", suffix) for part in parts), as_tags(pair), "\n", thought)


M3 = "]<]minimax[>["
ENVELOPE = '{"name": "NAME", "arguments": '
LONGCAT_THOUGHT = ("<longcat_think>", "</longcat_think>")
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
    "laguna": Writer(
        "<tool_call>", "NAME\n", "", "</tool_call>",
        as_tags("<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n"),
    ),
    "longcat": Writer(
        "<longcat_tool_call>", "NAME\n", "", "</longcat_tool_call>",
        as_tags("<longcat_arg_key>{}</longcat_arg_key>\n<longcat_arg_value>{}</longcat_arg_value>\n"),
        thought=LONGCAT_THOUGHT,
    ),
    "longcat_json": Writer(
        "<longcat_tool_call>\n", ENVELOPE, "}", "\n</longcat_tool_call>", thought=LONGCAT_THOUGHT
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
    "muse": Writer(
        "<atem:function_calls>\n", '<atem:invoke name="NAME">\n', "</atem:invoke>",
        "\n</atem:function_calls>", as_tags('<atem:parameter name="{}">{}</atem:parameter>\n'),
        thought=("to=self<|message|>", "<|eom|>"),
    ),
    "deepseek_v32": dsml("function_calls"),
    "deepseek_v4": dsml("tool_calls"),
    "deepseek_v41": dsml("calls", " "),
    "minimax_m3": Writer(
        f"{M3}<tool_call>\n", f'{M3}<invoke name="NAME">', f"{M3}</invoke>", f"\n{M3}</tool_call>",
        as_elements, "\n", ("<mm:think>", "</mm:think>"),
    ),
    "kimi_k3": Writer(
        "<|open|>tools<|sep|>", '<|open|>call tool="NAME" index="1"<|sep|>', "<|close|>call<|sep|>",
        "<|close|>tools<|sep|>",
        as_tags('<|open|>argument key="{0}" type="{2}"<|sep|>{1}<|close|>argument<|sep|>', json_type),
        "", ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ),
    "minicpm5": Writer("<function name=", '"NAME">', "", "</function>", as_minicpm),
    "cohere": Writer(
        "<|START_ACTION|>[\n    ", '{"tool_call_id": "0", "tool_name": "NAME", "parameters": ', "}",
        "\n]<|END_ACTION|>", separator=",\n    ", thought=("<|START_THINKING|>", "<|END_THINKING|>"),
    ),
    "hunyuan3": hunyuan(":opensource"),
    "hunyuan3_preview": hunyuan(""),
    "seed_oss": Writer(
        "<seed:tool_call>\n", "<function=NAME>\n", "</function>", "\n</seed:tool_call>",
        as_tags("<parameter={}>{}</parameter>\n"), thought=("<seed:think>", "</seed:think>"),
    ),
    "llama4": Writer("<|python_start|>[", "NAME", "", "]<|python_end|>", as_python, ", ", thought=None),
    "olmo3": Writer("<function_calls>", "NAME", "", "</function_calls>", as_python, separator="\n"),
    "nemotron": Writer("<TOOLCALL>[", ENVELOPE, "}", "]</TOOLCALL>", separator=", "),
    "apriel": Writer("<tool_calls>[", ENVELOPE, "}", "]</tool_calls>", separator=", "),
    "apertus": Writer(
        "<|tools_prefix|>[", '{"NAME": ', "}", "]<|tools_suffix|>", separator=", ",
        thought=("<|inner_prefix|>", "<|inner_suffix|>"),
    ),
}  # fmt: skip

# These differ from another only in how a marker is spelt, so their cases are test enough.
RESPELT = ("deepseek_v4", "hunyuan3_preview", "apriel", "laguna")
FAMILIES = [family for family in WRITERS if family not in RESPELT]
THINKERS = [family for family in FAMILIES if WRITERS[family].thought]
JSON_FAMILIES = [family for family, writer in WRITERS.items() if writer.arguments is as_json]
TAG_FAMILIES = ["qwen3_coder", "glm", "minimax_m2", "hunyuan3"]
ENVELOPE_FAMILIES = ["hermes", "longcat_json", "mistral_v3", "llama3", "nemotron", "cohere"]
