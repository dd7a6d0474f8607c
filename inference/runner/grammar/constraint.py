"""Follows one reply through its grammar."""

import contextlib
import re

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from inference.problems import JobError


class Constraint:
    def __init__(self, matcher: LLMatcher, param: str, notes: tuple[str, ...] = ()) -> None:
        self.notes = notes  # What was not enforced, for the record.
        self._matcher = matcher
        self._param = param

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._param)

    def allowed(self, width: int) -> NDArray[np.bool_]:
        """Which tokens may come next. Once the reply is complete, only those that end it."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._raise_if_failed()
        return np.unpackbits(bits, count=width, bitorder="little").view(np.bool_)

    def allowed_along(self, draft: list[int], width: int) -> list[NDArray[np.bool_]]:
        """The same now, and after each token of a draft for as far as the grammar can follow it."""
        masks, ahead = [self.allowed(width)], self.copy() if draft else self
        # An error counts only if the reply gets that far, and is then raised again.
        with contextlib.suppress(JobError):
            for token in draft:
                if not masks[-1][token]:
                    break
                ahead.advance(token)
                masks.append(ahead.allowed(width))
        return masks

    def forced(self) -> list[int]:
        """The tokens that must come next. After an error there are none, and `allowed` reports it."""
        return self._matcher.compute_ff_tokens()

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            reason = reason_in(self._matcher.get_error())
            message = f"The reply could not be kept to its schema: {reason}. Simplify the schema."
            raise JobError("invalid_request", message, self._param)


def reason_in(error: str) -> str:
    """llguidance also quotes the grammar and gives advice on it, which mean nothing to a client.

    Its errors are only text, whose wording `tests/test_libraries.py` pins.
    """
    if "oneOf constraints" in error:
        return "the branches of a oneOf may overlap, so use anyOf"
    if fault := re.search(r"regex parse error:.*?^error: ([^\n]*)", error, re.DOTALL | re.MULTILINE):
        return f"in a pattern, {fault[1]}"
    line = error.strip().partition("\n")[0].partition("; ")[0]
    return re.sub(r"^at \S+: (failed to compile JSON schema: )?", "", line)[:300].rstrip(".")
