"""What a template accepts, learnt by rendering small conversations and looking for their words.

A template that raises and one that silently drops or moves a word get the same verdict.
"""

import datetime
import itertools
from dataclasses import dataclass, replace
from typing import Literal, get_args

from inference.jobs import Message, Tool, ToolCall
from inference.runner.prompts.declarations import declare
from inference.runner.prompts.spelling import ReasoningKey, Spelling
from inference.runner.prompts.template import Template, TemplateRefusal

CallIds = Literal["any", "nine", "numbered"]


@dataclass(frozen=True)
class Habits:
    """Each flag says that the template shows this, where it belongs."""

    spelling: Spelling
    call_ids: CallIds
    tools: bool
    calls: bool
    results: bool
    reasoning: bool
    first_system: bool
    late_system: bool
    no_user: bool
    assistant_first: bool
    empty_assistant: bool
    any_order: bool  # Otherwise users and assistants must take turns.
    text_beside_calls: bool
    several_calls: bool
    results_without_calls: bool


_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOLS = [Tool(name, "A tool.", _SCHEMA) for name in ("Qtool1", "Qtool2", "Qunused")]
_SYSTEM = Message("system", "Qsystem")
_ASK, _ASK_AGAIN = Message("user", "Qask1"), Message("user", "Qask2")
_ANSWER, _ANSWER_AGAIN = Message("assistant", "Qanswer1"), Message("assistant", "Qanswer2")
_CALLS = [ToolCall(f"Qcallid0{n}", f"Qtool{n}", f'{{"key": "Qvalue{n}"}}') for n in (1, 2)]
_RESULTS = [Message("tool", f"Qresult{n}", tool_call_id=f"Qcallid0{n}", name=f"Qtool{n}") for n in (1, 2)]


def _calling(content: str = "", reasoning: str = "", calls: int = 1) -> Message:
    return Message("assistant", content, reasoning, tuple(_CALLS[:calls]))


@dataclass(frozen=True)
class _Probe:
    template: Template
    spelling: Spelling = Spelling()
    with_tools: bool = False

    def render(self, *messages: Message) -> str:
        spelled = [self.spelling.message(message) for message in messages]
        tools = declare(_TOOLS) if self.with_tools else None
        try:
            return self.template.render(spelled, tools, {}, datetime.date(2000, 1, 1))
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
        return bool(text)

    def differs(self, one: tuple[Message, ...], other: tuple[Message, ...]) -> bool:
        """Catches a template that shows a message, but in the wrong role."""
        return self.render(*one) != self.render(*other)

    def spelled(self, spelling: Spelling) -> "_Probe":
        return replace(self, spelling=spelling)


def probe(template: Template) -> Habits:
    tools = "Qunused" in _Probe(template, with_tools=True).render(_ASK)
    bare = _Probe(template, with_tools=tools)
    spelling = _spelling_of_calls(bare)
    calls = spelling is not None
    reasoning = _reasoning_key(bare.spelled(spelling or Spelling()), calls)
    asked = bare.spelled(replace(spelling or Spelling(), reasoning=reasoning or "reasoning_content"))
    call = _calling() if calls else _ANSWER
    results = asked.keeps(_ASK, call, _RESULTS[0]) and asked.differs(
        (_ASK, call, _RESULTS[0]), (_ASK, call, Message("assistant", "Qresult1"))
    )
    step = (call, _RESULTS[0]) if results else (_ANSWER_AGAIN, _ASK_AGAIN)
    return Habits(
        spelling=asked.spelling,
        call_ids=_call_ids(asked) if calls else "any",
        tools=tools,
        calls=calls,
        results=results,
        reasoning=reasoning is not None,
        first_system=asked.keeps(_SYSTEM, _ASK, _ANSWER, _ASK_AGAIN) and asked.keeps(_SYSTEM, _ASK, *step),
        late_system=asked.keeps(_ASK, _ANSWER, _SYSTEM, _ASK_AGAIN) and asked.keeps(_ASK, _SYSTEM),
        no_user=asked.keeps(_SYSTEM),
        assistant_first=asked.keeps(_ANSWER, _ASK)
        and asked.differs((_ANSWER, _ASK), (Message("user", "Qanswer1"), _ASK)),
        empty_assistant=asked.keeps(_ASK, Message("assistant"), _ASK_AGAIN),
        any_order=asked.keeps(_ASK, _ASK_AGAIN, _ANSWER, _ANSWER_AGAIN, _ASK),
        text_beside_calls=all(
            word in asked.render(_ASK, _calling("Qtext", "Qthought"), _RESULTS[0], _ANSWER, _ASK_AGAIN)
            for word in ("Qtext", "Qvalue1")
        ),
        several_calls=asked.keeps(_ASK, _calling(calls=2), *(_RESULTS if results else ())),
        results_without_calls=results and asked.keeps(_ASK, _RESULTS[0], _ANSWER, _RESULTS[1]),
    )


def _spelling_of_calls(asked: _Probe) -> Spelling | None:
    blanks: tuple[Literal[""] | None, ...] = ("", None)
    for no_content in blanks:
        as_mapping, as_string = (
            asked.spelled(Spelling(arguments, no_content)).render(_ASK, _calling())
            for arguments in ("mapping", "string")
        )
        # A template that expects the other form prints Python's repr, or encodes the string again.
        mapping = "Qvalue1" in as_mapping and "{'key'" not in as_mapping
        string = _CALLS[0].arguments in as_string
        if mapping:
            return Spelling("either" if as_string == as_mapping else "mapping", no_content)
        if string:
            return Spelling("string", no_content)
    return None


def _reasoning_key(asked: _Probe, calls: bool) -> ReasoningKey | None:
    thoughtful = [Message("assistant", "Qanswer1", "Qthought"), *([_calling("", "Qthought")] * calls)]
    for key, message in itertools.product(get_args(ReasoningKey), thoughtful):
        text = asked.spelled(replace(asked.spelling, reasoning=key)).render(_ASK, message)
        if "Qthought" in text and "'Qthought'" not in text and '"Qthought"' not in text:
            return key  # type: ignore[no-any-return]
    return None


def _call_ids(asked: _Probe) -> CallIds:
    call = ToolCall("call_with_a_long_id", "Qnamed", "{}")
    text = asked.render(_ASK, Message("assistant", tool_calls=(call,)))
    if not text:
        return "nine"
    # Kimi's calls have no name but the one in their id.
    return "numbered" if call.name not in text or f"functions.{call.name}:" in text else "any"
