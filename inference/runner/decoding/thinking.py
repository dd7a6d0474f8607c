"""Closes a reply's reasoning once it has used its budget, by imposing the tokens that the model would write.

All of this follows from the tokens so far, so a replay or a draft comes to the same.
"""

from inference.events import Part, Reasoning


class ThinkingBudget:
    def __init__(self, tokens: int, closings: tuple[list[int], list[int]], in_reasoning: bool) -> None:
        """The second closing is for reasoning that the model opens again."""
        self._left = tokens
        self._closing, self._later_closing = closings
        self._was_reasoning = in_reasoning
        self._is_holding = False
        self.imposed: list[int] = []  # The tokens that must come next.
        self._close_if_spent()

    def add(
        self, token: int, raw: str, parts: tuple[Part, ...], *, in_reasoning: bool, is_whole: bool
    ) -> None:
        """`is_whole` says that the token does not end within a character."""
        # A grammar may have refused the closing here. It is then tried again later.
        self.imposed = self.imposed[1:] if self.imposed[:1] == [token] else []
        self._left -= in_reasoning
        # Text that the parser holds back may be a call, in which a closer would become part of a value.
        if not self._was_reasoning or any(isinstance(part, Reasoning) for part in parts):
            self._is_holding = False
        elif raw.strip():
            self._is_holding = True
        self._was_reasoning = in_reasoning
        if is_whole:
            self._close_if_spent()

    def _close_if_spent(self) -> None:
        if self._left <= 0 and self._was_reasoning and not (self._is_holding or self.imposed):
            self.imposed, self._closing = self._closing, self._later_closing
