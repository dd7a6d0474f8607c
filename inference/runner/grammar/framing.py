"""How one model frames its replies: its format, and which of the format's markers are tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from inference.runner.grammar.layouts import CallLayout, layout_of
from toolcalls import Format

# Where a prompt leaves the model: at the start of its reply, inside its reasoning, or past any reasoning.
Stage = Literal["start", "reasoning", "answer"]


@dataclass(frozen=True, eq=False)
class Framing:
    format: Format
    control_ids: Mapping[str, int]
    taught: bool  # Otherwise the model knows the format only from the prompt.
    reasons: bool  # Whether the model knows the format's reasoning. One that does not would never close it.

    @cached_property
    def layout(self) -> CallLayout:
        return layout_of(self.format)

    @property
    def reasoning_tags(self) -> tuple[str, str]:
        """Both are empty if the format has no reasoning."""
        return self.format.reasoning_opener + self.format.reasoning_label, self.format.reasoning_closer

    def stage(self, prompt: str) -> Stage:
        headers, closer, end = self.format.headers, self.format.reasoning_closer, prompt.rstrip()
        if self.format.opens_reasoning(prompt):
            return "reasoning"
        answer_openers = (headers.answer,) if headers else (closer, *self.format.frames.openers)
        return "answer" if not self.reasons or end.endswith(answer_openers) else "start"
