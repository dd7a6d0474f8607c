"""The grammar of a whole reply: perhaps reasoning, then an answer or calls."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from inference.jobs import JsonSchema
from inference.runner.grammar.arguments import arguments_rule
from inference.runner.grammar.framing import Framing, Stage
from inference.runner.grammar.lark import ANYTHING, SPACE, Lark, Regular, exactly, one_of, text_without
from inference.runner.grammar.layouts import ARGUMENTS, NAME, NUMBER, Channels
from toolcalls import Format
from toolcalls.reader import END

_CALL_NUMBER = Regular("/[0-9]{1,4}/")
_NOT_JSON = Regular(f"~(/\\s*[{{\\[]/ {ANYTHING})")


@dataclass(frozen=True)
class Schema:
    reduced: JsonSchema
    strict: bool  # Otherwise, what cannot be enforced is let through.


@dataclass(frozen=True)
class Requirements:
    tools: Mapping[str, Schema]
    several_calls: bool
    answer: Schema | Literal["text", "none"]
    stage: Stage


def reply_grammar(framing: Framing, requirements: Requirements) -> str:
    reply = _Reply(framing, requirements)
    channels = framing.layout.channels
    return reply.lark.text(reply.in_channels(channels) if channels else reply.in_one_message())


class _Reply:
    def __init__(self, framing: Framing, requirements: Requirements) -> None:
        self.lark = Lark(framing.control_ids)
        self._framing = framing
        self._layout = framing.layout
        self._requirements = requirements
        self._openers = _call_openers(framing.format, requirements.tools) if requirements.tools else []
        self._call = (
            self.lark.rule(*map(self._call_from_name, requirements.tools)) if requirements.tools else ""
        )

    def in_one_message(self) -> str:
        lark, tags, bare = self.lark, self._framing.reasoning_tags, self._layout.is_bare
        text = text_without(self._openers, *([_NOT_JSON] if bare and self._call else []))
        body = self._answers(text)
        if self._call:
            body.append(self._calls(text if self._requirements.answer == "text" and not bare else SPACE))
        answer = lark.rule(*body)
        if self._requirements.stage == "answer":
            return answer
        opener = [] if self._requirements.stage == "reasoning" else [SPACE, *lark.markup(tags[0])]
        thought = text_without([exactly(tags[1]), *self._openers])
        options = [lark.sequence(*opener, thought, *lark.markup(tags[1]), SPACE, answer)]
        if self._call and not bare:
            options.append(self._calls(*opener, thought))
        if self._requirements.answer == "text":  # Nothing is promised, so the model may end while it reasons.
            options.append(lark.sequence(*opener, thought))
        return lark.rule(*options, *([answer] if opener else []))

    def in_channels(self, channels: Channels) -> str:
        lark = self.lark
        text = text_without(map(exactly, self._framing.format.markers))

        def message(header: str) -> str:
            return lark.sequence(*lark.markup(header), text, *lark.markup(channels.next_message))

        if self._requirements.stage == "answer":
            return lark.rule(*self._answers(text) or ['""'])
        last = self._answers(text, *lark.markup(channels.answer))
        if self._call:
            preamble = f"({message(channels.preamble)})? " if self._requirements.answer == "text" else ""
            head = lark.markup(self._layout.call.partition(NAME)[0])
            last.append(preamble + lark.sequence(*head, self._call))
        if self._requirements.stage == "reasoning":
            return f"{message('')} {lark.rule(*last)}"
        return f"({message(self._framing.format.reasoning_opener)})? {lark.rule(*last)}"

    def _answers(self, text: Regular, *header: str) -> list[str]:
        answer = self._requirements.answer
        if isinstance(answer, Schema):
            return [self.lark.sequence(*header, self.lark.json(answer.reduced, strict=answer.strict))]
        return [self.lark.sequence(*header, text)] if answer == "text" else []

    def _calls(self, *lead: str) -> str:
        lark, layout = self.lark, self._layout
        head = [] if layout.is_bare else lark.loose_markup(layout.call.partition(NAME)[0])
        first = lark.sequence(*lead, *lark.loose_markup(layout.before), *head)
        if layout.tag:
            first = lark.rule(first, lark.sequence(*lead, *lark.markup(layout.tag)))
        more = f"({lark.sequence(*lark.loose_markup(layout.between), *head, self._call)})*"
        end = lark.sequence(*lark.loose_markup(layout.after), SPACE)
        return " ".join([first, self._call, *([more] if self._requirements.several_calls else []), end])

    def _call_from_name(self, name: str) -> str:
        lark, layout, schema = self.lark, self._layout, self._requirements.tools[name]
        if layout.is_bare:
            return lark.json(_envelope(name, schema.reduced), strict=schema.strict)
        middle, tail = layout.call.partition(NAME)[2].split(ARGUMENTS)
        before, numbered, after = middle.partition(NUMBER)
        markup = lark.markup if layout.channels else lark.loose_markup
        arguments = arguments_rule(lark, layout.arguments, schema.reduced, strict=schema.strict)
        number = [_CALL_NUMBER] if numbered else []
        return lark.sequence(
            exactly(name), *markup(before), *number, *markup(after), arguments, *markup(tail)
        )


def _call_openers(format: Format, names: Iterable[str]) -> list[Regular]:
    """All that the parser would take for the start of a call. Free text must hold none of it."""
    namespace = f"{exactly(format.namespace + '.')}? " if format.namespace else ""
    slots = {
        "NAME": f"""/["']?/ {namespace}{one_of(map(exactly, names))} /["']?/""",
        "ID": "/[a-zA-Z0-9_-]*/",
        " ": "/\\s*/",
    }
    openers = [exactly(format.opener)] if format.opener else []
    for syntax in format.unmarked:
        parts = [slots.get(part) or exactly(part) for part in syntax.parts]
        needs_more = syntax.followed_by and END not in syntax.followed_by
        following = [one_of(map(exactly, syntax.followed_by))] if needs_more else []
        openers.append(Regular(" ".join([*parts, *following])))
    return openers


def _envelope(name: str, parameters: JsonSchema) -> JsonSchema:
    """As one JSON value, so that the lexer can follow a call and an answer in JSON until they differ."""
    arguments = dict(parameters)
    return {
        "$defs": arguments.pop("$defs", {}),
        "type": "object",
        "properties": {"name": {"const": name}, "parameters": arguments},
        "required": ["name", "parameters"],
        "additionalProperties": False,
    }
