"""Turns one choice's tokens into text, and the text into the parts of a reply."""

import base64
import hashlib
from collections.abc import Iterable

import toolcalls
from inference import events
from inference.events import Finish, Part
from inference.runner.decoding.request import Request
from inference.runner.decoding.thinking import ThinkingBudget


def call_id(job_id: str, choice: int, index: int) -> str:
    digest = hashlib.blake2b(f"{job_id}/{choice}/{index}".encode(), digest_size=15).digest()
    return "call_" + base64.b32encode(digest).decode().lower()


class Transcript:
    def __init__(self, request: Request, choice: int) -> None:
        self._job_id = request.job.id
        self._choice = choice
        self._eos_ids = request.prompter.eos_ids
        self._detokenizer = request.prompter.detokenizer()
        self._parser = request.prompt.parser()
        self._until_min = request.job.sampling.min_tokens
        self._ignores_eos = request.job.sampling.ignore_eos
        self._budget = None
        if (thinking := request.prompt.thinking) is not None:
            self._budget = ThinkingBudget(*thinking, self._parser.in_reasoning)
        self.steers = bool(self._budget or self._until_min)  # Whether `may_end` or `imposed` can change.

    @property
    def may_end(self) -> bool:
        """Whether the next token may be EOS."""
        return self._until_min <= 0 and not self._ignores_eos

    @property
    def imposed(self) -> list[int]:
        return self._budget.imposed if self._budget else []

    def add(self, token: int, *, is_last: bool) -> tuple[str, tuple[Part, ...], Finish | None]:
        """The token's text and parts. However the reply ends, its last token brings the parser's flush."""
        parser = self._parser
        is_eos = token in self._eos_ids
        raw = "" if is_eos else self._detokenizer.push(token)
        if is_eos or is_last:
            raw += self._detokenizer.flush()
        parsed = parser.feed(raw, may_stop=self._until_min <= 0) if raw else []
        self._until_min -= 1
        if not (is_eos or is_last or parser.stop_string):
            parts = self._parts(parsed)
            if self._budget:
                is_whole = self._detokenizer.is_whole
                self._budget.add(token, raw, parts, in_reasoning=parser.in_reasoning, is_whole=is_whole)
            return raw, parts, None
        cut = not (is_eos or parser.stop_string)
        parts = self._parts([*parsed, *parser.finish(cut=cut)])
        return raw, parts, Finish(parser.finish_reason, parser.stop_string)

    def _parts(self, parsed: Iterable[toolcalls.Event]) -> tuple[Part, ...]:
        return tuple(map(self._part, parsed))

    def _part(self, event: toolcalls.Event) -> Part:
        if isinstance(event, toolcalls.Content):
            return events.Content(event.text)
        if isinstance(event, toolcalls.CallArguments):
            return events.CallArguments(event.text)
        if isinstance(event, toolcalls.Reasoning):
            return events.Reasoning(event.text)
        if isinstance(event, toolcalls.CallStart):
            return events.CallStart(call_id(self._job_id, self._choice, event.index), event.name)
        return events.ParserFailure(event.kind.value, event.position, event.detail)
