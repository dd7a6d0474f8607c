"""The formats in which a name is followed by one literal: JSON, or a relative of it."""

from dataclasses import replace
from functools import partial

from toolcalls.families.common import (
    DEEPSEEK_FRAMES,
    ENVELOPE,
    JSON,
    LIST,
    PYTHON_CALL,
    PYTHON_LIST,
    SPACED_PYTHON_CALL,
    thinking,
)
from toolcalls.format import Format, Frames, Headers, Listing, Notation, Syntax
from toolcalls.reader import END

NAME_THEN_JSON = Syntax("NAME·", JSON, followed_by=("{",), declared_only=True)

MISTRAL = Format(
    "mistral",
    "[TOOL_CALLS]",
    calls=(Syntax("NAME·[CALL_ID]·ID·[ARGS]", JSON), Syntax("NAME·[ARGS]", JSON)),
    drift=(ENVELOPE, NAME_THEN_JSON, Syntax("NAME·[CALL_ID]·ID·", JSON, followed_by=("{", END))),
    unmarked=(Syntax("NAME[ARGS]", JSON), Syntax("NAME[CALL_ID]ID[ARGS]", JSON)),
    reasoning_opener="[THINK]",
    reasoning_closer="[/THINK]",
    inner_markers=("[ARGS]", "[CALL_ID]"),
    frames=Frames(asides=("[TOOL_RESULTS]", "[/TOOL_RESULTS]")),
    chains_envelopes=True,
)

_ANALYSIS = "<|channel|>analysis<|message|>"

HARMONY = Format(
    "harmony",
    closer="<|call|>",
    namespace="functions",
    reasoning_opener=_ANALYSIS,
    reasoning_closer="<|end|>",
    channels=True,
    inner_markers=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>"),
    headers=Headers(
        author="<|start|>assistant",
        reasoning=_ANALYSIS,
        preamble="<|channel|>commentary<|message|>",
        answer="<|channel|>final<|message|>",
        call="<|channel|>commentary to=NAME <|constrain|>json<|message|>",
    ),
)


_DAMAGED_PREFIXES = ("", ":·", "-·", "call·", "call-", "_call:", "call:call:")


def _gemma(name: str, opener: str, closer: str, quote: str) -> Format:
    notation = Notation(bare_keys=True, raw_quote=quote, raw_end=closer)
    call = Syntax("call:·NAME·", notation, followed_by=("{", "(", closer))
    # The opener and `call:` run together, as in `<tool_call:`.
    collapsed = dict.fromkeys(f"{start[:-1]}:NAME" for start in (opener.replace("|", ""), opener))
    return Format(
        name,
        opener,
        closer,
        calls=(call,),
        drift=(
            ENVELOPE,
            *(replace(call, head=f"{mark}NAME·", declared_only=True) for mark in _DAMAGED_PREFIXES),
        ),
        unmarked=(
            Syntax("call:NAME", notation, followed_by=("{", "(")),
            *(replace(call, head=head) for head in collapsed),
        ),
        inner_markers=(quote,),
    )


FUNCTION_GEMMA = _gemma("function_gemma", "<start_function_call>", "<end_function_call>", "<escape>")

GEMMA4 = replace(
    _gemma("gemma4", "<|tool_call>", "<tool_call|>", '<|"|>'),
    reasoning_opener="<|channel>",
    reasoning_label="thought",
    reasoning_closer="<channel|>",
    frames=Frames(strays=("<channel|>", "<|channel>thought", "<|channel>")),
)

_kimi_call = partial(Syntax, arguments=JSON, closer="<|tool_call_end|>")
_KIMI_CALLS = (
    _kimi_call("<|tool_call_begin|>·NAME·<|tool_call_argument_begin|>"),
    _kimi_call("<|tool_call_begin|>·NAME:ID·<|tool_call_argument_begin|>"),
)

KIMI_K2 = thinking(
    "kimi_k2",
    "<|tool_calls_section_begin|>",
    "<|tool_calls_section_end|>",
    calls=_KIMI_CALLS,
    drift=(
        _kimi_call("<|tool_call_begin|>·NAME:ID·", followed_by=("{", "<|tool_call_end|>")),
        _kimi_call("NAME:ID·<|tool_call_argument_begin|>"),
        ENVELOPE,
    ),
    unmarked=_KIMI_CALLS,
    namespace="functions",
    inner_markers=("<|tool_call_begin|>", "<|tool_call_argument_begin|>"),
    listing=Listing(shared=True),
)

_deepseek_call = partial(Syntax, arguments=JSON, closer="<｜tool▁call▁end｜>")
_DEEPSEEK_CALLS = (
    # V3 and R1 write the call's type where V3.1 writes its name, so their head must be tried first.
    _deepseek_call(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME·",
        followed_by=("```", "{", "<｜tool▁call▁end｜>", END),
    ),
    _deepseek_call("<｜tool▁call▁begin｜>·NAME·<｜tool▁sep｜>", keyword="function"),
)

DEEPSEEK_V31 = thinking(
    "deepseek_v31",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    calls=_DEEPSEEK_CALLS,
    drift=(
        _deepseek_call("<｜tool▁call▁begin｜>·NAME·", followed_by=("{", "<｜tool▁call▁end｜>")),
        _deepseek_call("NAME·<｜tool▁sep｜>"),
        ENVELOPE,
    ),
    unmarked=_DEEPSEEK_CALLS,
    inner_markers=("<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"),
    listing=Listing(shared=True),
    frames=DEEPSEEK_FRAMES,
)

PYTHONIC = thinking(
    "pythonic",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    calls=(PYTHON_CALL,),
    drift=(ENVELOPE, SPACED_PYTHON_CALL),
    unmarked=(PYTHON_LIST,),
    listing=LIST,
)

OLMO3 = replace(
    PYTHONIC,
    name="olmo3",
    opener="<function_calls>",
    closer="</function_calls>",
    unmarked=(),
    listing=Listing(separator="\n", shared=True),
)

ALL = (MISTRAL, HARMONY, GEMMA4, FUNCTION_GEMMA, KIMI_K2, DEEPSEEK_V31, PYTHONIC, OLMO3)
