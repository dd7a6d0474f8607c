"""Chooses the format in which a model's replies are parsed.

Signs in the template suggest a format, and a call that the template has written puts it to the proof. Another
format is taken only if it reads that call better.
"""

import importlib
import pkgutil
from dataclasses import replace
from typing import Any, NamedTuple

from mlx_lm import tool_parsers

from inference.jobs import PLAIN_FORMAT
from inference.runner import internals
from inference.runner.prompts.formats.proof import Faults, KnownCall
from inference.runner.prompts.tokens.vocabulary import Vocabulary
from toolcalls import FORMATS, Format, buffering_format, detect_format
from toolcalls.format import Tools

_UNKNOWN = (
    "No tool format can read a call as this model's chat template writes it. The model gets a plain "
    "instruction instead, and calls in its own way will reach users as text. Try it with tools, and then "
    f"set its tool format to {PLAIN_FORMAT} to accept this."
)


class FormatChoice(NamedTuple):
    format: Format | None  # None if the model was taught no format that we or mlx-lm know.
    warning: str = ""  # For the admin, if the format failed its proof.


def choose_format(
    override: str | None,
    configured: str | None,
    template: str,
    vocabulary: Vocabulary,
    call: KnownCall | None,
) -> FormatChoice:
    if override == PLAIN_FORMAT:
        return FormatChoice(None)
    if override:
        format = _named(override, vocabulary)
        if not call or call.faults(format):
            return FormatChoice(format)
        better = _best([], call)
        hint = f"Clear the model's tool format, or set it to {better.name if better else PLAIN_FORMAT}."
        return FormatChoice(format, f"{_unread(format)} {hint}")
    detected = detect_format(template, vocabulary.ids)
    suggested = [detected] if detected else []
    if not (detected and (not call or call.faults(detected))):
        name = configured or internals.infer_tool_parser(template, vocabulary.ids)
        suggested += [_named(name, vocabulary)] if name else []
    if best := (_best(suggested, call) if call else next(iter(suggested), None)):
        return FormatChoice(best)
    if call and suggested:
        hint = f"Nor can any other. If calls reach users as text, set its tool format to {PLAIN_FORMAT}."
        return FormatChoice(suggested[0], f"{_unread(suggested[0])} {hint}")
    return FormatChoice(None, _UNKNOWN if call else "")


def _best(suggested: list[Format], call: KnownCall) -> Format | None:
    """The first that reads the call with the fewest faults. One that nothing suggests may leak no markup."""
    proofs = [(call.faults(format), format) for format in (*suggested, *FORMATS.values())]
    passed = [
        (faults, format) for faults, format in proofs if faults and (format in suggested or not faults.leaks)
    ]

    def rank(proof: tuple[Faults, Format]) -> tuple[int, ...]:
        faults, format = proof
        is_a_guess = bool(faults.failures) and format not in suggested  # Fewer repairs are no proof.
        # mlx-lm's parsers report no repairs, and neither stream nor have grammars, so they come after ours.
        return faults.leaks, bool(format.parse_block), is_a_guess, faults.failures

    return min(passed, key=rank)[1] if passed else None


def _unread(format: Format) -> str:
    return f"The tool format {format.name} cannot read a call as this model's chat template writes it."


def _named(name: str, vocabulary: Vocabulary) -> Format:
    return FORMATS.get(name) or _borrowed(name, vocabulary)


def plain_format(vocabulary: Vocabulary) -> Format:
    """What the plain instruction asks for: Hermes's calls, which most models have seen somewhere."""
    hermes = FORMATS["hermes"]
    tags = internals.infer_reasoning_tags(vocabulary.ids)
    opener, closer = tags or (hermes.reasoning_opener, hermes.reasoning_closer)
    return replace(hermes, reasoning_opener=opener, reasoning_closer=closer)


def _borrowed(name: str, vocabulary: Vocabulary) -> Format:
    known = [module.name for module in pkgutil.iter_modules(tool_parsers.__path__)]
    if name not in known:
        choices = ", ".join(sorted({*FORMATS, *known, PLAIN_FORMAT}))
        raise ValueError(f"There is no tool format {name!r}. Choose one of {choices}.")
    module = importlib.import_module(f"{tool_parsers.__name__}.{name}")

    def parse(text: str, tools: Tools) -> list[tuple[str, dict[str, Any]]]:
        declared = [{"type": "function", "function": {"name": k, "parameters": v}} for k, v in tools.items()]
        found = module.parse_tool_call(text, declared)
        return [(call["name"], call["arguments"]) for call in (found if isinstance(found, list) else [found])]

    return buffering_format(
        name,
        module.tool_call_start,
        module.tool_call_end,
        parse,
        internals.infer_reasoning_tags(vocabulary.ids),
    )
