"""Chooses the format in which a model's replies are parsed.

Signs in the template suggest a format, and a call that the template has written puts it to the proof. Another
format is taken only if it reads that call better. If none reads it, the model's calls would reach users as
text, so requests with tools are refused until an admin has chosen a format that can be trusted.
"""

from dataclasses import replace
from typing import NamedTuple

from inference.jobs import PLAIN_FORMAT
from inference.runner import internals
from inference.runner.prompts.formats.proof import Faults, KnownCall
from inference.runner.prompts.tokens.vocabulary import Vocabulary
from toolcalls import FORMATS, Format, detect_format

# Converted checkpoints name their parser as mlx-lm does. Its other names are the same as ours.
MLX_LM_NAMES = {"glm47": "glm", "json_tools": "hermes", "muse_spark": "muse"}
# Tokens that only one family has. They suggest its format even where the template shows no tools.
_OWN_TOKENS = {
    "kimi_k3": {"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"},
    "pythonic": {"<|tool_call_start|>", "<|tool_call_end|>"},
}
_UNKNOWN = "No tool format can read a call as this model's chat template writes it."
_REFUSED = "Requests with tools are refused."
_TRY_PLAIN = f"To teach it a format by an instruction instead, register it with --tool-format {PLAIN_FORMAT}."


class FormatChoice(NamedTuple):
    format: Format | None  # None if the model was taught no format that we know.
    warning: str = ""  # Why the model may be given no tools, if the format failed its proof.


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
        if not (format := _named(override)):
            choices = ", ".join(sorted({*FORMATS, PLAIN_FORMAT}))
            raise ValueError(f"There is no tool format {override!r}. Choose one of {choices}.")
        if not call or call.faults(format):
            return FormatChoice(format)
        better = _best([], call)
        hint = f"Register it with --tool-format {better.name}." if better else _TRY_PLAIN
        return FormatChoice(format, f"{_unread(format)} {_REFUSED} {hint}")
    by_tokens = (name for name, tokens in _OWN_TOKENS.items() if tokens <= vocabulary.ids.keys())
    stated = _named(configured or next(by_tokens, ""))
    suggested = [each for each in (detect_format(template, vocabulary.ids), stated) if each]
    if best := (_best(suggested, call) if call else next(iter(suggested), None)):
        return FormatChoice(best)
    if call and suggested:
        return FormatChoice(
            suggested[0], f"{_unread(suggested[0])} Nor can any other. {_REFUSED} {_TRY_PLAIN}"
        )
    return FormatChoice(None, f"{_UNKNOWN} {_REFUSED} {_TRY_PLAIN}" if call else "")


def _best(suggested: list[Format], call: KnownCall) -> Format | None:
    """The first that reads the call with the fewest faults. One that nothing suggests may leak no markup."""
    if suggested and call.faults(suggested[0]) == Faults(leaks=False, failures=0):
        return suggested[0]
    proofs = [(call.faults(format), format) for format in (*suggested, *FORMATS.values())]
    passed = [
        (faults, format) for faults, format in proofs if faults and (format in suggested or not faults.leaks)
    ]

    def rank(proof: tuple[Faults, Format]) -> tuple[int, ...]:
        faults, format = proof
        is_a_guess = bool(faults.failures) and format not in suggested  # Fewer repairs are no proof.
        return faults.leaks, is_a_guess, faults.failures

    return min(passed, key=rank)[1] if passed else None


def _unread(format: Format) -> str:
    return f"The tool format {format.name} cannot read a call as this model's chat template writes it."


def _named(name: str) -> Format | None:
    return FORMATS.get(MLX_LM_NAMES.get(name, name))


def plain_format(vocabulary: Vocabulary) -> Format:
    """What the plain instruction asks for: Hermes's calls, which most models have seen somewhere."""
    hermes = FORMATS["hermes"]
    tags = internals.infer_reasoning_tags(vocabulary.ids)
    opener, closer = tags or (hermes.reasoning_opener, hermes.reasoning_closer)
    return replace(hermes, reasoning_opener=opener, reasoning_closer=closer)
