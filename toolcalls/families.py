"""The built-in formats, as data."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from toolcalls.format import Envelope, Format, Notation, Syntax, Tags
from toolcalls.reader import END

JSON = Notation()
PYTHON = Notation(python=True, bare_keys=True)
ENVELOPE = Syntax("", Envelope())

_thinking = partial(Format, reasoning_opener="<think>", reasoning_closer="</think>")


def _unmarked(syntax: Syntax, key_opener: str) -> Syntax:
    """Prose may mention a tag, so with no opener it starts a call only if the rest of one follows."""
    return replace(syntax, head=syntax.head + " ", followed_by=(key_opener, syntax.closer, "{", END))


_QWEN_TAGS = Tags("<parameter=", ">", "", "</parameter>", padding="\n", nulls=("null", "None"))
_QWEN_CALL = Syntax("<function= NAME >", _QWEN_TAGS, "</function>")

HERMES = _thinking("hermes", "<tool_call>", "</tool_call>", calls=(ENVELOPE,), drift=(_QWEN_CALL,))

QWEN3_CODER = _thinking(
    "qwen3_coder",
    "<tool_call>",
    "</tool_call>",
    calls=(_QWEN_CALL,),
    drift=(ENVELOPE,),
    unmarked=(_unmarked(_QWEN_CALL, _QWEN_TAGS.key_opener),),
    inner_markers=("<function=", "<parameter=", "</parameter>"),
)

_MINIMAX_TAGS = Tags("<parameter name=", ">", "", "</parameter>")
_MINIMAX_CALL = Syntax("<invoke name= NAME >", _MINIMAX_TAGS, "</invoke>")

MINIMAX_M2 = _thinking(
    "minimax_m2",
    "<minimax:tool_call>",
    "</minimax:tool_call>",
    calls=(_MINIMAX_CALL,),
    drift=(ENVELOPE,),
    unmarked=(_unmarked(_MINIMAX_CALL, _MINIMAX_TAGS.key_opener),),
    inner_markers=("<invoke name=", "<parameter name=", "</parameter>"),
)

_GLM_TAGS = Tags("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")

GLM = _thinking(
    "glm",
    "<tool_call>",
    "</tool_call>",
    calls=(Syntax("NAME ", _GLM_TAGS, followed_by=("<arg_key>", "</tool_call>")),),
    drift=(ENVELOPE, Syntax("NAME ", _GLM_TAGS, followed_by=("{", "<tool_call>", END), declared_only=True)),
    unmarked=(Syntax("NAME ", _GLM_TAGS, followed_by=("<arg_key>",)),),
    inner_markers=("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
)

_MISTRAL_CALLS = (Syntax("NAME [ARGS]", JSON), Syntax("NAME [CALL_ID] ID [ARGS]", JSON))
_NAME_THEN_JSON = Syntax("NAME ", JSON, followed_by=("{",), declared_only=True)

MISTRAL = Format(
    "mistral",
    "[TOOL_CALLS]",
    calls=_MISTRAL_CALLS,
    drift=(ENVELOPE, _NAME_THEN_JSON, Syntax("NAME [CALL_ID] ID ", JSON, followed_by=("{", END))),
    unmarked=(Syntax("NAME[ARGS]", JSON), Syntax("NAME[CALL_ID]ID[ARGS]", JSON)),
    reasoning_opener="[THINK]",
    reasoning_closer="[/THINK]",
    inner_markers=("[ARGS]", "[CALL_ID]"),
)

MISTRAL_V3 = Format("mistral_v3", "[TOOL_CALLS]", calls=(ENVELOPE,), drift=(*_MISTRAL_CALLS, _NAME_THEN_JSON))

_LLAMA_CALL = Syntax("", Envelope("parameters"))
_LLAMA_FUNCTION_TAG = Syntax("<function=NAME> ", JSON, "</function>", followed_by=("{", "</function>"))

LLAMA3 = Format(
    "llama3",
    "<|python_tag|>",
    calls=(_LLAMA_CALL,),
    drift=(_LLAMA_FUNCTION_TAG, Syntax("NAME", PYTHON, followed_by=("(",), declared_only=True)),
    unmarked=(_LLAMA_FUNCTION_TAG,),
    leading=(_LLAMA_CALL,),
)

HARMONY = Format(
    "harmony",
    closer="<|call|>",
    namespace="functions",
    reasoning_opener="<|channel|>analysis<|message|>",
    reasoning_closer="<|end|>",
    channels=True,
    inner_markers=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>"),
)


def _gemma(name: str, opener: str, closer: str, quote: str) -> Format:
    notation = Notation(bare_keys=True, raw_quote=quote)
    return Format(
        name,
        opener,
        closer,
        calls=(Syntax("call: NAME ", notation, followed_by=("{", "(", closer)),),
        drift=(ENVELOPE, Syntax("NAME ", notation, followed_by=("{", "("), declared_only=True)),
        unmarked=(Syntax("call:NAME", notation, followed_by=("{", "(")),),
        inner_markers=(quote,),
    )


FUNCTION_GEMMA = _gemma("function_gemma", "<start_function_call>", "<end_function_call>", "<escape>")

GEMMA4 = replace(
    _gemma("gemma4", "<|tool_call>", "<tool_call|>", '<|"|>'),
    reasoning_opener="<|channel>",
    reasoning_label="thought",
    reasoning_closer="<channel|>",
)

_KIMI_CALLS = (
    Syntax("<|tool_call_begin|> NAME:ID <|tool_call_argument_begin|>", JSON, "<|tool_call_end|>"),
    Syntax("<|tool_call_begin|> NAME <|tool_call_argument_begin|>", JSON, "<|tool_call_end|>"),
)
_KIMI_DRIFT = (
    Syntax("<|tool_call_begin|> NAME:ID ", JSON, "<|tool_call_end|>", followed_by=("{", "<|tool_call_end|>")),
    Syntax("NAME:ID <|tool_call_argument_begin|>", JSON, "<|tool_call_end|>"),
)

KIMI_K2 = _thinking(
    "kimi_k2",
    "<|tool_calls_section_begin|>",
    "<|tool_calls_section_end|>",
    calls=_KIMI_CALLS,
    drift=(*_KIMI_DRIFT, ENVELOPE),
    unmarked=_KIMI_CALLS,
    namespace="functions",
    inner_markers=("<|tool_call_begin|>", "<|tool_call_argument_begin|>"),
)

_deepseek_call = partial(Syntax, arguments=JSON, closer="<｜tool▁call▁end｜>")
_DEEPSEEK_CALLS = (
    # V3 and R1 write the call's type where V3.1 writes its name, so their head must be tried first.
    _deepseek_call(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME ",
        followed_by=("```", "{", "<｜tool▁call▁end｜>", END),
    ),
    _deepseek_call("<｜tool▁call▁begin｜> NAME <｜tool▁sep｜>", keyword="function"),
)

DEEPSEEK_V31 = _thinking(
    "deepseek_v31",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    calls=_DEEPSEEK_CALLS,
    drift=(
        _deepseek_call("<｜tool▁call▁begin｜> NAME ", followed_by=("{", "<｜tool▁call▁end｜>")),
        _deepseek_call("NAME <｜tool▁sep｜>"),
        ENVELOPE,
    ),
    unmarked=_DEEPSEEK_CALLS,
    inner_markers=("<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"),
)

PYTHONIC = _thinking(
    "pythonic",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    calls=(Syntax("NAME", PYTHON, followed_by=("(",)),),
    drift=(ENVELOPE, Syntax("NAME ", PYTHON, followed_by=("(",), declared_only=True)),
    unmarked=(Syntax("[NAME", PYTHON, followed_by=("(",)),),
)

_ALL = (
    HERMES,
    QWEN3_CODER,
    MISTRAL,
    MISTRAL_V3,
    LLAMA3,
    HARMONY,
    GLM,
    GEMMA4,
    FUNCTION_GEMMA,
    KIMI_K2,
    MINIMAX_M2,
    DEEPSEEK_V31,
    PYTHONIC,
)
FORMATS: Mapping[str, Format] = MappingProxyType({format.name: format for format in _ALL})
