"""A job's texts as rows of tokens, waiting to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inference.jobs import Embed, Rerank
from inference.problems import JobError, Overflow
from inference.runner.scheduling.fairness import JobWork


class TokenRow(NamedTuple):
    index_in_job: int
    # What stands before the text, the text, and what follows. Rows share the first: a query may be long.
    parts: tuple[Sequence[int], Sequence[int], Sequence[int]]
    length: int
    truncated: bool


@dataclass(eq=False)
class PoolingRequest(JobWork):
    rows: list[TokenRow]  # Those still waiting, by length, so that neighbours need little padding.
    tokens: int  # Of those rows.
    unanswered: int
    started: bool = False
    was_passed: bool = False  # It is its scope's oldest, and a smaller job had the last turn.

    @property
    def dimensions(self) -> int | None:
        return self.job.input.dimensions if isinstance(self.job.input, Embed) else None


def place_of(given: object, index: int) -> str:
    """As the request names one of its texts."""
    return f"{'documents' if isinstance(given, Rerank) else 'input'}[{index}]"


def too_long(
    place: str, tokens: int, limit: int, hint: str, why: str = "", error: type[JobError] = JobError
) -> JobError:
    message = (
        f"This model's maximum context length is {limit} tokens{why}. However, `{place}` resulted in "
        f"{tokens} tokens. {hint}"
    )
    return error("context_length_exceeded", message, place, Overflow(tokens, limit))
