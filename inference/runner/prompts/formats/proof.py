"""Has a checkpoint's own template write a known call, to see which formats read it back.

A template writes an earlier call as the model was trained to write a new one. So a format that returns this
call will return the model's, and one that does not will hand its calls to users as text.
"""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from inference.jobs import Message, Tool, ToolCall
from inference.runner.prompts.templates.declarations import declare
from inference.runner.prompts.templates.features import TemplateFeatures
from inference.runner.prompts.templates.message_style import parse_arguments
from inference.runner.prompts.templates.template import Template, TemplateRefusal
from inference.runner.sandbox.renders import shared_length
from toolcalls import CallArguments, CallStart, Content, Failure, Format, Parser

_ARGUMENTS = {"city": "La Paz", "unit": "celsius"}
_PROPERTIES = {key: {"type": "string", "description": "Any."} for key in _ARGUMENTS}
_TOOL = Tool(
    "get_weather", "Tells the weather.", {"type": "object", "properties": _PROPERTIES, "required": []}
)


class Faults(NamedTuple):
    """What a format made of the call, beyond returning it. Less is better."""

    leaks: bool  # Markup before the call came back as content.
    failures: int


@dataclass(frozen=True)
class KnownCall:
    readings: tuple[str, ...]  # The assistant's turn, from each place where it may start.

    def faults(self, format: Format) -> Faults | None:
        """None if the format does not return the call."""
        return min(filter(None, (_read(format, text) for text in self.readings)), default=None)


def write_known_call(
    template: Template, features: TemplateFeatures, turn_ends: Iterable[str]
) -> KnownCall | None:
    """None if the template writes no calls."""
    call_id = f"functions.{_TOOL.name}:0" if features.call_ids == "numbered" else "call00001"
    call = ToolCall(call_id, _TOOL.name, json.dumps(_ARGUMENTS))
    messages = [Message("user", "Is it cold?"), Message("assistant", tool_calls=(call,))]
    mappings = [features.style.message(message) for message in messages]
    tools = declare([_TOOL]) if features.tools else None
    with contextlib.suppress(TemplateRefusal):
        if features.calls:
            prompt = template.render(mappings[:1], tools)
            whole = template.render(mappings, tools, add_generation_prompt=False)
            return KnownCall(_turn(prompt, whole, turn_ends))
    return None


def _turn(prompt: str, whole: str, turn_ends: Iterable[str]) -> tuple[str, ...]:
    last_value = max(map(whole.rfind, _ARGUMENTS.values()))
    places = (whole.find(each, last_value) for each in turn_ends if each)
    end = min((place for place in places if place >= 0), default=len(whole))
    shared = shared_length(prompt, whole)
    # The two may part inside a marker, as the prompt's `<think>` does from the turn's `<tool_call>`.
    markers = [whole.rfind(initial, 0, shared) for initial in "<[]"] if shared < len(prompt) else []
    return tuple(whole[start:end] for start in (shared, *markers) if start >= 0)


def _read(format: Format, text: str) -> Faults | None:
    parser = Parser(format, {_TOOL.name: _TOOL.parameters})
    events = [*parser.feed(text), *parser.finish()]
    starts = [event for event in events if isinstance(event, CallStart)]
    arguments = "".join(event.text for event in events if isinstance(event, CallArguments))
    if [start.name for start in starts] != [_TOOL.name] or parse_arguments(arguments) != _ARGUMENTS:
        return None
    before = events[: events.index(starts[0])]
    leaks = any(isinstance(event, Content) and event.text.strip() for event in before)
    return Faults(leaks, sum(isinstance(event, Failure) for event in events))
