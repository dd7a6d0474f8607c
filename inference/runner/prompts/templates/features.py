"""What a template accepts, learnt by rendering small conversations and looking for their words.

A template that raises and one that silently drops or moves a word get the same verdict.
"""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

from inference.jobs import Message, Tool, ToolCall
from inference.runner.prompts.templates.declarations import declare
from inference.runner.prompts.templates.message_style import REASONING_KEYS, MessageStyle, ReasoningKey
from inference.runner.prompts.templates.template import Template, TemplateRefusal

CallIds = Literal["any", "nine", "numbered"]


@dataclass(frozen=True)
class TemplateFeatures:
    """Each flag says that the template shows this, where it belongs. With none, it is asked for little."""

    style: MessageStyle
    call_ids: CallIds = "any"
    tools: bool = False
    calls: bool = False
    results: bool = False
    reasoning: bool = False
    first_system: bool = False
    late_system: bool = False
    several_systems: bool = False  # It takes them anywhere, and puts the tools after the first.
    no_user: bool = False
    assistant_first: bool = False
    empty_assistant: bool = False
    any_order: bool = False  # Otherwise users and assistants must take turns.
    text_beside_calls: bool = False
    several_calls: bool = False
    results_without_calls: bool = False
    user_after_results: bool = False

    def without_tools(self) -> Self:
        return replace(
            self, tools=False, calls=False, results=False, results_without_calls=False, several_systems=False
        )


_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOLS = [Tool(name, "A tool.", _SCHEMA) for name in ("Qtool1", "Qtool2", "Qunused")]
_SYSTEM, _SYSTEM_AGAIN = Message("system", "Qsystem"), Message("system", "Qmore")
_ASK, _ASK_AGAIN = Message("user", "Qask1"), Message("user", "Qask2")
_ANSWER, _ANSWER_AGAIN = Message("assistant", "Qanswer1"), Message("assistant", "Qanswer2")
_CALLS = tuple(ToolCall(f"Qcallid0{n}", f"Qtool{n}", f'{{"key": "Qvalue{n}"}}') for n in (1, 2))
_CALL = Message("assistant", tool_calls=_CALLS[:1])
_RESULT, _RESULT_AGAIN = (
    Message("tool", f"Qresult{c.name[-1]}", tool_call_id=c.id, name=c.name) for c in _CALLS
)


@dataclass(frozen=True)
class _Probe:
    template: Template
    style: MessageStyle
    with_tools: bool

    def render(self, *messages: Message) -> str:
        mappings = [self.style.message(message) for message in messages]
        tools = declare(_TOOLS) if self.with_tools else None
        try:
            return self.template.render(mappings, tools)
        except TemplateRefusal:
            return ""

    def keeps(self, *messages: Message) -> bool:
        """Whether the messages' words all appear, and in their order."""
        text, done = self.render(*messages), 0
        for message in messages:
            values = [f"Qvalue{call.name[-1]}" for call in message.tool_calls]
            places = [text.find(word, done) for word in (message.content, *values)]
            if min(places) < 0:
                return False
            done = max(places)
        return "Qunused" in text if self.with_tools else bool(text)

    def keeps_role(self, *messages: Message, of: Message) -> bool:
        """Whether it also tells one of the messages from the same words of the other speaker."""
        impostor = Message("user" if of.role == "assistant" else "assistant", of.content)
        swapped = (impostor if message is of else message for message in messages)
        return self.keeps(*messages) and self.render(*messages) != self.render(*swapped)

    def styled(self, style: MessageStyle) -> Self:
        return replace(self, style=style)


def probe(template: Template) -> TemplateFeatures:
    asked = _first_contact(template)
    style = _style_of_calls(asked)
    asked = asked.styled(style or asked.style)
    reasoning = _reasoning_key(asked)
    asked = asked.styled(replace(asked.style, reasoning=reasoning or asked.style.reasoning))

    call = _CALL if style else _ANSWER
    results = asked.keeps_role(_ASK, call, _RESULT, of=_RESULT)
    step = (call, _RESULT) if results else (_ANSWER, _ASK_AGAIN)
    answers = (_RESULT, _RESULT_AGAIN) if results else ()
    talking = [Message("assistant", f"Qtext{n}", "Qthought", _CALLS[n : n + 1]) for n in (0, 1)]
    first_system = asked.keeps(_SYSTEM, _ASK, _ANSWER, _ASK_AGAIN) and asked.keeps(_SYSTEM, _ASK, *step)
    late_system = asked.keeps(_ASK, _ANSWER, _SYSTEM, _ASK_AGAIN) and asked.keeps(_ASK, _SYSTEM)
    in_order = re.search("(?s)Qsystem.*Qunused.*Qmore.*Qask1", asked.render(_SYSTEM, _SYSTEM_AGAIN, _ASK))
    return TemplateFeatures(
        style=asked.style,
        call_ids=_call_ids(asked) if style else "any",
        tools=asked.with_tools,
        calls=style is not None,
        results=results,
        reasoning=reasoning is not None,
        first_system=first_system,
        late_system=late_system,
        several_systems=first_system and late_system and bool(in_order),
        no_user=asked.keeps(_SYSTEM),
        assistant_first=asked.keeps_role(_ANSWER, _ASK, of=_ANSWER),
        empty_assistant=asked.keeps(_ASK, Message("assistant"), _ASK_AGAIN),
        any_order=asked.keeps(_ASK, _ASK_AGAIN, _ANSWER, _ANSWER_AGAIN, _ASK),
        text_beside_calls=asked.keeps(_ASK, talking[0], *answers[:1], talking[1], *answers[1:], _ANSWER),
        several_calls=asked.keeps(_ASK, Message("assistant", tool_calls=_CALLS), *answers),
        results_without_calls=results and asked.keeps(_ASK, _RESULT, _ANSWER, _RESULT_AGAIN),
        user_after_results=asked.keeps_role(_ASK, call, _RESULT, _ASK_AGAIN, of=_ASK_AGAIN),
    )


def _first_contact(template: Template) -> _Probe:
    """The first way of asking that gets one message shown: with tools if possible."""
    ways = itertools.product((False, True), (True, False))
    probes = [_Probe(template, MessageStyle(parts=parts), with_tools) for parts, with_tools in ways]
    return next((each for each in probes if each.keeps(_ASK)), probes[1])


def _style_of_calls(asked: _Probe) -> MessageStyle | None:
    blanks = (asked.style, replace(asked.style, null_beside_calls=True))
    # Nemotron Nano 2 takes a final assistant message for a prefill, and leaves out its calls.
    for messages, blank in itertools.product([(_ASK, _CALL), (_ASK, _CALL, _RESULT)], blanks):
        mapping, string = replace(blank, arguments="mapping"), replace(blank, arguments="string")
        from_mapping, from_string = (asked.styled(each).render(*messages) for each in (mapping, string))
        # A template that expects the other form prints Python's repr, or encodes the string again.
        if "Qvalue1" in from_mapping and "{'key': 'Qvalue1'}" not in from_mapping:
            return replace(blank, arguments="either") if from_string == from_mapping else mapping
        if _CALLS[0].arguments in from_string:
            return string
        if "Qvalue1" in from_string and not from_mapping:  # It decodes the string itself.
            return replace(blank, arguments="valid string")
    return None


def _reasoning_key(asked: _Probe) -> ReasoningKey | None:
    thoughtful = [
        Message("assistant", "Qanswer1", "Qthought"),
        Message("assistant", "", "Qthought", _CALLS[:1]),
    ]
    for key, message in itertools.product(REASONING_KEYS, thoughtful):
        text = asked.styled(replace(asked.style, reasoning=key)).render(_ASK, message)
        # In quotes, it is only part of something that the template has dumped.
        if "Qthought" in text and "'Qthought'" not in text and '"Qthought"' not in text:
            return key
    return None


def _call_ids(asked: _Probe) -> CallIds:
    call = ToolCall("call_with_a_long_id", "Qnamed", "{}")
    messages = (_ASK, Message("assistant", tool_calls=(call,)))
    text = asked.render(*messages)
    if not text:
        return "nine"
    text += asked.render(*messages, _ASK_AGAIN)  # The calls of a final message may be left out.
    # Kimi's calls have no name but the one in their id.
    return "numbered" if call.name not in text or f"functions.{call.name}:" in text else "any"
