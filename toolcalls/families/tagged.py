"""The formats in which each argument is untyped text between tags."""

from dataclasses import replace

from toolcalls.families.common import BLOCK_EACH, DEEPSEEK_FRAMES, ENVELOPE, JSON, LINES, thinking
from toolcalls.format import KEY, SPACE, Elements, Format, Frames, Headers, Label, Listing, Syntax, Tags
from toolcalls.reader import END


def _xml(name: str, block: tuple[str, str], call: tuple[str, str], arguments: Tags | Elements) -> Format:
    """A format whose call is a tag around its arguments. `call` is that tag's start, and its closer."""
    opener, closer = call
    is_tags = isinstance(arguments, Tags)
    key = arguments.key_opener
    named = '·"NAME"·' if opener.endswith("name=") else "·NAME·"
    # Every space is part of the marker, but for the one before the attribute.
    head = opener.replace(" ", SPACE, max(opener.count(" ") - 1, 0)) + named
    proper = Syntax(head + ">", arguments, closer)
    unclosed = replace(proper, head=head, followed_by=(key, closer), declared_only=True)
    in_key_tag = replace(unclosed, head=f"{key}{named}>·" if is_tags else f"{key}<NAME>·")
    # Prose may mention a tag, so with no opener it starts a call only if the rest of one follows.
    alone = replace(proper, head=proper.head + "·", followed_by=(key, closer, "{", END))
    empty = Syntax(head + "/>", arguments, closes_itself=True)
    empty_alone = replace(empty, head=empty.head + "·", followed_by=(opener, block[1], END))
    damaged = block[0][:-1].replace(" ", SPACE)
    heads = (f"{damaged}·{alone.head}", f"{damaged}:·{alone.head}", f"{damaged}:NAME>·", f"{damaged}:NAME·")
    return thinking(
        name,
        *block,
        calls=(proper,),
        drift=(ENVELOPE, unclosed, in_key_tag, empty),
        unmarked=(
            alone,
            unclosed,
            in_key_tag,
            empty_alone,
            *(replace(unclosed, head=each) for each in heads),
        ),
        inner_markers=(opener, key, arguments.value_closer) if isinstance(arguments, Tags) else (opener,),
        listing=LINES,
    )


def _invoke(name: str, prefix: str, block: tuple[str, str], label: Label | None = None) -> Format:
    """The many formats that write `<invoke name="f"><parameter name="a">`, each with its own prefix."""
    tags = Tags(
        f"<{prefix}parameter name=",
        ">",
        "",
        f"</{prefix}parameter>",
        key_quote='"',
        label=label,
        spacing="\n",
    )
    return _xml(name, block, (f"<{prefix}invoke name=", f"</{prefix}invoke>"), tags)


def _pair(tag: str) -> tuple[str, str]:
    return f"<{tag}>", f"</{tag}>"


_FUNCTION = ("<function=", "</function>")
_QWEN_TAGS = Tags("<parameter=", ">", "", "</parameter>", padding="\n", nulls=("null", "None"), spacing="\n")

QWEN3_CODER = replace(_xml("qwen3_coder", _pair("tool_call"), _FUNCTION, _QWEN_TAGS), listing=BLOCK_EACH)

SEED_OSS = replace(
    _xml("seed_oss", _pair("seed:tool_call"), _FUNCTION, replace(_QWEN_TAGS, padding="", python=True)),
    reasoning_opener="<seed:think>",
    reasoning_closer="</seed:think>",
    reasoning_cue="<seed:cot_budget_reflect>",
    listing=BLOCK_EACH,
)

MINIMAX_M2 = _invoke("minimax_m2", "", _pair("minimax:tool_call"))

_M3 = "]<]minimax[>["

MINIMAX_M3 = replace(
    _xml(
        "minimax_m3",
        (f"{_M3}<tool_call>", f"{_M3}</tool_call>"),
        (f"{_M3}<invoke name=", f"{_M3}</invoke>"),
        Elements(_M3),
    ),
    reasoning_opener="<mm:think>",
    reasoning_closer="</mm:think>",
)


def _dsml(name: str, prefix: str, block: str) -> Format:
    label = Label("string", string="true", other="false")
    return replace(_invoke(name, prefix, _pair(prefix + block), label), frames=DEEPSEEK_FRAMES)


DEEPSEEK_V32 = _dsml("deepseek_v32", "｜DSML｜", "function_calls")
DEEPSEEK_V4 = _dsml("deepseek_v4", "｜DSML｜", "tool_calls")
DEEPSEEK_V41 = _dsml("deepseek_v41", "｜DSML｜ ", "calls")

_ATEM = _invoke("muse", "atem:", _pair("atem:function_calls"))

MUSE = replace(
    _ATEM,
    leading=(Syntax("to=NAME<|message|>·", JSON, followed_by=("{",)),),
    reasoning_opener="to=self<|message|>",
    reasoning_closer="<|eom|>",
    inner_markers=(*_ATEM.inner_markers, "<|start|>", "<|message|>"),
    listing=BLOCK_EACH,
    frames=Frames(end="<|eom|>", strays=("<|eot|>",)),
    headers=Headers(
        author="<|start|>assistant",
        reasoning=" to=self<|message|>",
        preamble=" to=commentary<|message|>",
        answer=" to=user<|message|>",
        call=" to=NAME<|message|>",
    ),
)

_MINICPM_TAGS = Tags(
    "<param name=",
    ">",
    "",
    "</param>",
    nulls=("null", "None"),
    python=True,
    key_quote='"',
    verbatim=("<![CDATA[", "]]>"),
)

MINICPM5 = thinking(
    "minicpm5",
    "<function name=",
    "</function>",
    calls=(Syntax('"NAME"·>', _MINICPM_TAGS),),
    drift=(
        Syntax('"NAME"·', _MINICPM_TAGS, followed_by=("<param name=", "</function>"), declared_only=True),
        Syntax('"NAME"·/>', _MINICPM_TAGS, closes_itself=True),
    ),
    inner_markers=("<param name=", "</param>"),
    listing=Listing(separator="\n"),
)


def _glm(name: str, prefix: str = "") -> Format:
    """The name follows the opener directly, and each key and each value has tags of its own."""
    (opener, closer), key, value, think = (
        _pair(prefix + tag) for tag in ("tool_call", "arg_key", "arg_value", "think")
    )
    call = Syntax("NAME·", Tags(*key, *value, spacing="\n"), followed_by=(key[0], closer))
    return Format(
        name,
        opener,
        closer,
        calls=(call,),
        drift=(
            ENVELOPE,
            replace(call, followed_by=("{", opener, key[1], *value, END), declared_only=True),
            replace(call, followed_by=(KEY,)),
        ),
        unmarked=(
            replace(call, followed_by=(key[0],)),
            *(replace(call, head=f"{opener[:-1]}{colon}·NAME·") for colon in (":", "")),
        ),
        reasoning_opener=think[0],
        reasoning_closer=think[1],
        inner_markers=(*key, *value),
        listing=Listing(separator="\n"),
    )


GLM = _glm("glm")
LAGUNA = _glm("laguna")
LONGCAT = _glm("longcat", "longcat_")


def _hunyuan(name: str, suffix: str) -> Format:
    (opener, closer), separator = _pair(f"tool_call{suffix}"), f"<tool_sep{suffix}>"
    key, value, think = (_pair(tag + suffix) for tag in ("arg_key", "arg_value", "think"))
    call = Syntax(f"{opener}·NAME·{separator}", Tags(*key, *value, spacing="\n"), closer)
    unseparated = replace(call, head=f"{opener}·NAME·", followed_by=(key[0], closer), declared_only=True)
    return Format(
        name,
        *_pair(f"tool_calls{suffix}"),
        calls=(call,),
        drift=(ENVELOPE, unseparated, replace(unseparated, head=call.head[:-1] + "·")),
        unmarked=(call, unseparated),
        reasoning_opener=think[0],
        reasoning_closer=think[1],
        inner_markers=(opener, separator, *key, *value),
        listing=LINES,
    )


HUNYUAN3 = _hunyuan("hunyuan3", ":opensource")
HUNYUAN3_PREVIEW = _hunyuan("hunyuan3_preview", "")


def _xtml(tag: str) -> tuple[str, str]:
    return f"<|open|>{tag}<|sep|>", f"<|close|>{tag}<|sep|>"


_K3_TAGS = Tags(
    "<|open|>argument key=", "<|sep|>", "", _xtml("argument")[1], key_quote='"', label=Label("type")
)
_K3_CALL = Syntax('<|open|>call tool="NAME" index="ID"·<|sep|>', _K3_TAGS, _xtml("call")[1])
_K3_CALLS = (
    Syntax(_K3_CALL.head + '·<|open|>json type="object"<|sep|>', JSON, _xtml("json")[1] + _K3_CALL.closer),
    replace(_K3_CALL, head='<|open|>call tool="NAME"·<|sep|>'),
    _K3_CALL,
)

KIMI_K3 = Format(
    "kimi_k3",
    *_xtml("tools"),
    calls=_K3_CALLS,
    drift=(ENVELOPE,),
    unmarked=_K3_CALLS,
    reasoning_opener=_xtml("think")[0],
    reasoning_closer=_xtml("think")[1],
    inner_markers=("<|open|>call tool=", _K3_TAGS.key_opener, _K3_TAGS.value_closer),
    listing=Listing(shared=True),
    frames=Frames(answers=(_xtml("response"),), end=_xtml("message")[1]),
)

ALL = (
    *(QWEN3_CODER, SEED_OSS, MINIMAX_M2, MINIMAX_M3, DEEPSEEK_V32, DEEPSEEK_V4, DEEPSEEK_V41),
    *(MUSE, MINICPM5, GLM, LAGUNA, LONGCAT, HUNYUAN3, HUNYUAN3_PREVIEW, KIMI_K3),
)
