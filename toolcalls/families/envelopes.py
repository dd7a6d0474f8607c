"""The formats in which a call is one JSON object."""

from dataclasses import replace

from toolcalls.families.common import BLOCK_EACH, ENVELOPE, JSON, LIST, PYTHON_CALL, PYTHON_LIST, thinking
from toolcalls.families.literals import MISTRAL, NAME_THEN_JSON
from toolcalls.families.tagged import LONGCAT, QWEN3_CODER
from toolcalls.format import Envelope, Format, Frames, Listing, Syntax, Tags

_FENCES = [(fence + label, fence) for fence in ("```", "~~~") for label in ("json", "JSON", "xml", "")]

HERMES = thinking(
    "hermes",
    "<tool_call>",
    "</tool_call>",
    calls=(ENVELOPE,),
    drift=tuple(each for each in QWEN3_CODER.calls + QWEN3_CODER.drift if isinstance(each.arguments, Tags)),
    unmarked=(
        *(Syntax(head, Envelope(), followed_by=("{",)) for head in ("<tool_call:·", "<tool_call·")),
        *(replace(NAME_THEN_JSON, head=head) for head in ("<tool_call:NAME>·", "<tool_call:NAME·")),
    ),
    listing=BLOCK_EACH,
    bare_wrappers=(*_FENCES, ("<tools>", "</tools>"), ("[", "]")),
)

# The first LongCat models wrote JSON between the markers in which later ones write tags.
LONGCAT_JSON = replace(
    LONGCAT,
    name="longcat_json",
    calls=(ENVELOPE,),
    drift=LONGCAT.calls,
    unmarked=(),
    inner_markers=(),
    listing=BLOCK_EACH,
)

NEMOTRON = thinking("nemotron", "<TOOLCALL>", "</TOOLCALL>", calls=(ENVELOPE,), listing=LIST)

_FINAL_RESPONSE = ("[BEGIN FINAL RESPONSE]", "[END FINAL RESPONSE]")

APRIEL = replace(
    NEMOTRON,
    name="apriel",
    opener="<tool_calls>",
    closer="</tool_calls>",
    reasoning_opener="Here are my reasoning steps:",
    reasoning_closer=_FINAL_RESPONSE[0],
    other_reasoning=(NEMOTRON.reasoning_opener, NEMOTRON.reasoning_closer),
    frames=Frames(answers=(_FINAL_RESPONSE,), strays=("<|end|>",), asides=_FINAL_RESPONSE[:1]),
)

MISTRAL_V3 = Format(
    "mistral_v3",
    "[TOOL_CALLS]",
    calls=(ENVELOPE,),
    drift=(*MISTRAL.calls, NAME_THEN_JSON),
    listing=replace(LIST, start=" ["),
    frames=MISTRAL.frames,
    chains_envelopes=True,
)

_LLAMA_CALL = Syntax("", Envelope("parameters"))
_FUNCTION_TAGS = tuple(
    Syntax(head, JSON, "</function>", followed_by=("{", "</function>"), declared_only=">" not in head)
    for head in ("<function=NAME>·", "<function=NAME·")
)

LLAMA3 = Format(
    "llama3",
    "<|python_tag|>",
    calls=(_LLAMA_CALL,),
    drift=(*_FUNCTION_TAGS, replace(PYTHON_CALL, declared_only=True)),
    unmarked=_FUNCTION_TAGS,
    leading=(_LLAMA_CALL,),
    listing=Listing(separator="\n", bare=True),
)

# Its own template asks for JSON, and its model card for a list in Python.
LLAMA4 = Format(
    "llama4",
    "<|python_start|>",
    "<|python_end|>",
    calls=(PYTHON_CALL, _LLAMA_CALL),
    unmarked=(PYTHON_LIST, *_FUNCTION_TAGS),
    leading=(_LLAMA_CALL, PYTHON_LIST),
    listing=LLAMA3.listing,
    frames=Frames(answers=(("<|python_start|>", "<|python_end|>"),)),
)

COHERE = Format(
    "cohere",
    "<|START_ACTION|>",
    "<|END_ACTION|>",
    calls=(Syntax("", Envelope("parameters", name_key="tool_name", id_key="tool_call_id")),),
    reasoning_opener="<|START_THINKING|>",
    reasoning_closer="<|END_THINKING|>",
    listing=Listing("[\n    ", "\n]", ",\n    ", shared=True),
    frames=Frames(
        # Command's, and North's.
        answers=(("<|START_RESPONSE|>", "<|END_RESPONSE|>"), ("<|START_TEXT|>", "<|END_TEXT|>")),
        asides=("<co>", "<co:", "</co>", "</co:", "<|START_TOOL_RESULT|>", "<|END_TOOL_RESULT|>"),
    ),
)

_APERTUS_CALL = Syntax('{·"NAME"·: ', JSON, followed_by=("{", "["), keyword="arguments", tail="}")

APERTUS = Format(
    "apertus",
    "<|tools_prefix|>",
    "<|tools_suffix|>",
    calls=(_APERTUS_CALL,),
    drift=(ENVELOPE, replace(_APERTUS_CALL, followed_by=(), declared_only=True)),
    reasoning_opener="<|inner_prefix|>",
    reasoning_closer="<|inner_suffix|>",
    listing=LIST,
)

ALL = (HERMES, LONGCAT_JSON, NEMOTRON, APRIEL, MISTRAL_V3, LLAMA3, LLAMA4, COHERE, APERTUS)
