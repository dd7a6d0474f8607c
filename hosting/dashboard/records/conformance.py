"""A parser failure as a case for tests/conformance.

The expectation comes from parsing the excerpt again. For a whole reply that is what the client got; for
part of one, or one that a stop string or the client ended, it is what the case can reproduce.
"""

import json
from typing import Any

from hosting.records.models import Excerpt
from toolcalls import FORMATS, CallArguments, CallStart, Content, Event, Failure, Parser, Reasoning


def case_line(excerpt: Excerpt) -> str:
    failure = excerpt.failure
    schemas = json.loads(excerpt.schemas or "{}")
    prompt_suffix = "" if excerpt.start else excerpt.prompt_suffix
    cut = excerpt.delivered.get("finish_reason") in ("length", None)
    parser = Parser(FORMATS[failure.format], schemas, prompt_suffix)
    events = [*parser.feed(excerpt.output), *parser.finish(cut)]
    case = {
        "id": f"{failure.format}-recorded-{failure.pk}",
        "kind": failure.kind,
        "why": f"Recorded from {failure.model}: {excerpt.detail}.",
        "tools": list(schemas),
        "schemas": schemas,
        "prompt_suffix": prompt_suffix,
        "output": excerpt.output,
        "end": "length" if cut else "eos",
        "buffered_ok": True,  # Nothing was kept of how the reply streamed.
        "expect": _expectation(events) | {"finish_reason": parser.finish_reason},
        "failures": sorted({event.kind for event in events if isinstance(event, Failure)}),
    }
    return json.dumps(case) + "\n"


def _expectation(events: list[Event]) -> dict[str, Any]:
    pieces = [event for event in events if isinstance(event, CallArguments)]
    calls = [
        _call(event.name, "".join(piece.text for piece in pieces if piece.index == event.index))
        for event in events
        if isinstance(event, CallStart)
    ]
    return {
        "content": "".join(event.text for event in events if isinstance(event, Content)),
        "reasoning": "".join(event.text for event in events if isinstance(event, Reasoning)),
        "tool_calls": calls,
        "unclosed": any("arguments_contain" in call for call in calls),
    }


def _call(name: str, arguments: str) -> dict[str, Any]:
    try:
        return {"name": name, "arguments": json.loads(arguments)}
    except (ValueError, RecursionError):
        return {"name": name, "arguments_contain": [arguments]}
