"""Prompts that no template shapes: a text, token ids, or the two sides of a gap to fill."""

from inference.gaps import gap_form
from inference.jobs import RawPrompt
from inference.problems import JobError
from inference.runner.prompts.tokens.guard import Guard
from inference.runner.prompts.tokens.vocabulary import Vocabulary

_REPOSITORY, _FILE = "<|repo_name|>", "<|file_sep|>"
# A model that has filled its gap may go on to another file with one of these, and never write EOS.
GAP_ENDS = (_REPOSITORY, _FILE, "<|fim_pad|>", "<|file_separator|>", "<file_sep>")


def checked_ids(raw: RawPrompt, vocabulary: Vocabulary) -> list[int]:
    assert not isinstance(raw.prompt, str)
    if raw.suffix is not None:
        raise JobError("invalid_request", "A suffix needs a prompt that is text, not token ids.", "suffix")
    if raw.prompt and not 0 <= min(raw.prompt) <= max(raw.prompt) < vocabulary.size:
        message = f"Token ids in the prompt must be from 0 to {vocabulary.size - 1} for this model."
        raise JobError("invalid_request", message, "prompt")
    return list(raw.prompt)


def gap_text(raw: RawPrompt, vocabulary: Vocabulary, guard: Guard) -> str:
    assert isinstance(raw.prompt, str)
    if not (form := gap_form(vocabulary.added_ids.__contains__)):
        message = "This model has no fill-in-the-middle tokens. Remove the suffix, or choose a code model."
        raise JobError("invalid_request", message, "suffix")
    files = [guard.text(f"{name}\n{text}") for name, text in raw.files]
    if files and _REPOSITORY in vocabulary.added_ids and _FILE in vocabulary.added_ids:
        before = _FILE.join((f"{_REPOSITORY}project\n", *files, "file\n"))
    else:
        before = "".join(f"{file}\n\n" for file in files)
    sides = {"{prefix}": guard.text(raw.prompt), "{suffix}": guard.text(raw.suffix or "")}
    return before + "".join(sides.get(part, part) for part in form)
