"""Prompts that no template shapes: a text, token ids, or the two sides of a gap to fill."""

from inference.jobs import RawPrompt
from inference.problems import JobError
from inference.runner.prompts.tokens.guard import Guard
from inference.runner.prompts.tokens.vocabulary import Vocabulary

# The tokens of each way to fill in the middle, and their order around the prefix and suffix.
_GAPS = (
    ("<|fim_prefix|>", "{prefix}", "<|fim_suffix|>", "{suffix}", "<|fim_middle|>"),  # Qwen, CodeGemma
    ("<fim_prefix>", "{prefix}", "<fim_suffix>", "{suffix}", "<fim_middle>"),  # StarCoder, Granite
    ("<｜fim▁begin｜>", "{prefix}", "<｜fim▁hole｜>", "{suffix}", "<｜fim▁end｜>"),  # DeepSeek
    ("<|code_prefix|>", "{prefix}", "<|code_suffix|>", "{suffix}", "<|code_middle|>"),  # GLM
    ("[SUFFIX]", "{suffix}", "[PREFIX]", "{prefix}"),  # Codestral
)


def checked_ids(raw: RawPrompt, vocabulary: Vocabulary) -> list[int]:
    assert not isinstance(raw.prompt, str)
    if raw.suffix is not None:
        raise JobError("invalid_request", "A suffix needs a prompt that is text, not token ids.", "suffix")
    if raw.prompt and not 0 <= min(raw.prompt) <= max(raw.prompt) < vocabulary.size:
        message = f"Token ids in the prompt must be from 0 to {vocabulary.size - 1} for this model."
        raise JobError("invalid_request", message, "prompt")
    return list(raw.prompt)


def gap_text(prefix: str, suffix: str, vocabulary: Vocabulary, guard: Guard) -> str:
    sides = {"{prefix}": guard.text(prefix), "{suffix}": guard.text(suffix)}
    for parts in _GAPS:
        if all(part in sides or part in vocabulary.added_ids for part in parts):
            return "".join(sides.get(part, part) for part in parts)
    message = "This model has no fill-in-the-middle tokens. Remove the suffix, or choose a code model."
    raise JobError("invalid_request", message, "suffix")
