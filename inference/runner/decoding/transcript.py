"""Turns one choice's tokens into text, and the text into the parts of a reply."""

import base64
import hashlib
from collections.abc import Iterable

import toolcalls
from inference import events
from inference.events import Finish, Part
from inference.runner.decoding.request import Request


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

    def add(self, token: int, *, is_last: bool) -> tuple[str, tuple[Part, ...], Finish | None]:
        """The token's text and parts. However the reply ends, its last token brings the parser's flush."""
        parser = self._parser
        is_eos = token in self._eos_ids
        raw = "" if is_eos else self._detokenizer.push(token)
        if is_eos or is_last:
            raw += self._detokenizer.flush()
        parsed = parser.feed(raw) if raw else []
        if not (is_eos or is_last or parser.stop_string):
            return raw, self._parts(parsed), None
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
