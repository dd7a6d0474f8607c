"""How code models are asked to fill in the middle. A gateway tells clients which can, and a runner asks."""

from collections.abc import Callable

# The tokens of each way to fill in the middle, and their order around the prefix and suffix.
_GAPS = (
    ("<|fim_prefix|>", "{prefix}", "<|fim_suffix|>", "{suffix}", "<|fim_middle|>"),  # Qwen, CodeGemma
    ("<fim_prefix>", "{prefix}", "<fim_suffix>", "{suffix}", "<fim_middle>"),  # StarCoder, Granite
    ("<｜fim▁begin｜>", "{prefix}", "<｜fim▁hole｜>", "{suffix}", "<｜fim▁end｜>"),  # DeepSeek
    ("<|code_prefix|>", "{prefix}", "<|code_suffix|>", "{suffix}", "<|code_middle|>"),  # GLM
    ("[SUFFIX]", "{suffix}", "[PREFIX]", "{prefix}"),  # Codestral
)


def gap_form(has_token: Callable[[str], bool]) -> tuple[str, ...] | None:
    """The first form whose tokens a model has."""
    return next((form for form in _GAPS if all(part[0] == "{" or has_token(part) for part in form)), None)
