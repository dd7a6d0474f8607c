"""A parser failure as a case for tests/conformance.

The expectation comes from parsing the excerpt again. For a whole reply that is what the client got; for
part of one, or one that a stop string or the client ended, it is what the case can reproduce. That may not be
the failure, as when its call began before the excerpt does, and then the case says so.
"""

import json
from typing import Any

from hosting.records.models import Excerpt
from toolcalls import FORMATS, CallArguments, CallStart, Content, Event, Failure, Parser, Reasoning


class Case:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        self._schemas = json.loads(excerpt.schemas or "{}")
        self._prompt_suffix = "" if excerpt.start else excerpt.prompt_suffix
        self._cut = excerpt.delivered.get("finish_reason") in ("length", None)
        parser = Parser(FORMATS[excerpt.failure.format], self._schemas, self._prompt_suffix)
        self._events = [*parser.feed(excerpt.output), *parser.finish(self._cut)]
        self._failures = [event for event in self._events if isinstance(event, Failure)]
        self._finish_reason = parser.finish_reason

    @property
    def shortcoming(self) -> str:
        """Why it cannot reproduce its failure, or nothing if it does."""
        excerpt, recorded = self._excerpt, self._excerpt.failure
        places = [excerpt.start + found.position for found in self._failures if found.kind == recorded.kind]
        if excerpt.is_whole:
            return "" if places else "this version of the parser finds no such failure in the output"
        return (
            ""
            if recorded.position in places
            else "it depends on more of the reply than the part that is kept"
        )

    def as_line(self) -> str:
        excerpt, failure = self._excerpt, self._excerpt.failure
        call = f", in a call to {excerpt.tool}" if excerpt.tool else ""
        warning = self.shortcoming and f"This case cannot reproduce its failure: {self.shortcoming}. "
        case = {
            "id": f"{failure.format}-recorded-{failure.pk}",
            "kind": failure.kind,
            "why": f"{warning}Recorded from {failure.model}{call}: {excerpt.detail}.",
            "tools": list(self._schemas),
            "schemas": self._schemas,
            "prompt_suffix": self._prompt_suffix,
            "output": excerpt.output,
            "end": "length" if self._cut else "eos",
            "buffered_ok": True,  # Nothing was kept of how the reply streamed.
            "expect": _expectation(self._events) | {"finish_reason": self._finish_reason},
            "failures": sorted({found.kind for found in self._failures}),
        }
        return json.dumps(case) + "\n"


def _expectation(events: list[Event]) -> dict[str, Any]:
    pieces = [event for event in events if isinstance(event, CallArguments)]
    calls = [
        (event.name, "".join(piece.text for piece in pieces if piece.index == event.index))
        for event in events
        if isinstance(event, CallStart)
    ]
    # The runner's `unclosed` speaks for every call that is given as text, so it cannot hold for a call that
    # breaks off if another has a number such as NaN, which the runner reads though JSON cannot hold it.
    as_text = [arguments for _, arguments in calls if not _is_json(arguments)]
    unclosed = bool(as_text) and not any(map(_parses, as_text))
    return {
        "content": "".join(event.text for event in events if isinstance(event, Content)),
        "reasoning": "".join(event.text for event in events if isinstance(event, Reasoning)),
        "tool_calls": [_call(name, arguments, unclosed) for name, arguments in calls],
        "unclosed": unclosed,
    }


def _call(name: str, arguments: str, unclosed: bool) -> dict[str, Any]:
    if _is_json(arguments):
        return {"name": name, "arguments": json.loads(arguments)}
    if unclosed or _parses(arguments):
        return {"name": name, "arguments_contain": [arguments]}
    return {"name": name, "arguments": None}  # To the runner, this means that they do not parse.


def _is_json(arguments: str) -> bool:
    try:
        json.dumps(json.loads(arguments), allow_nan=False)  # Python reads NaN and 1e999.
    except (ValueError, RecursionError):
        return False
    return True


def _parses(arguments: str) -> bool:
    """As the conformance runner judges it."""
    try:
        return json.loads(arguments) is not None
    except (ValueError, RecursionError):
        return False
