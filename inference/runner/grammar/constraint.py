"""Follows one reply through its grammar."""

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from inference.problems import JobError


class Constraint:
    def __init__(self, matcher: LLMatcher, param: str) -> None:
        self._matcher = matcher
        self._param = param

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._param)

    def allowed(self, width: int) -> NDArray[np.bool_]:
        """Which tokens may come next. Once the reply is complete, only those that end it."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._raise_if_failed()
        return np.unpackbits(bits, count=width, bitorder="little").view(np.bool_)

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            reason = first_line(self._matcher.get_error())
            message = f"The reply could not be kept to its schema: {reason}. Simplify the schema."
            raise JobError("invalid_request", message, self._param)


def first_line(error: str) -> str:
    """llguidance goes on to quote the grammar, which means nothing to the client."""
    return error.strip().partition("\n")[0][:300].rstrip(".")
