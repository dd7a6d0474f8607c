"""The grammar of a whole reply: perhaps reasoning, then an answer or calls.

The grammar and the parser must agree. Free text may hold nothing that the parser would take for a call, or a
model could make a call that its schema never checked.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from inference.jobs import JsonSchema
from inference.runner.grammar.framing import Framing, Stage
from inference.runner.grammar.layouts import ARGUMENTS, NAME, NUMBER, JsonArguments, TaggedArguments
from inference.runner.grammar.rules.arguments import arguments_rule
from inference.runner.grammar.rules.lark import ANYTHING, SPACE, Lark, Regular, exactly, one_of, text_without
from toolcalls import Format
from toolcalls.format import Elements, Headers, Tags
from toolcalls.reader import END

_CALL_NUMBER = Regular("/[0-9]{1,4}/")
_NOT_JSON = Regular(f"~(/\\s*[{{\\[]/ {ANYTHING})")

Enclosure = tuple[list[str], list[str]]  # The pieces before an answer, and those after it.


@dataclass(frozen=True)
class Schema:
    reduced: JsonSchema
    strict: bool  # Otherwise, what cannot be enforced is let through.
    notes: tuple[str, ...] = ()  # For the record.


@dataclass(frozen=True)
class Requirements:
    tools: Mapping[str, Schema]
    several_calls: bool
    answer: Schema | Literal["text", "none"]
    stage: Stage
    forbidden: tuple[str, ...] = ()  # The tools that the model sees, if it may call none.


def reply_grammar(framing: Framing, requirements: Requirements) -> str:
    reply = _Reply(framing, requirements)
    headers = framing.format.headers
    return reply.lark.text(reply.in_messages(headers) if headers else reply.in_one_message())


class _Reply:
    def __init__(self, framing: Framing, requirements: Requirements) -> None:
        self.lark = Lark(framing.control_ids, framing.format.markers)
        self._framing = framing
        self._layout = framing.layout
        self._requirements = requirements
        names = requirements.tools or requirements.forbidden
        self._openers = _call_openers(framing.format, names) if names else []
        # A header's name must be one terminal with its start, or the lexer could not tell it from `to=self`.
        in_header = framing.format.headers or self._layout.is_bare
        self._head = "" if in_header else self._layout.call.partition(NAME)[0]
        self._call = (
            self.lark.rule(*map(self._call_from_name, requirements.tools)) if requirements.tools else ""
        )

    def in_one_message(self) -> str:
        lark, tags, bare = self.lark, self._framing.reasoning_tags, self._layout.is_bare
        frames = self._framing.format.frames
        framing = map(exactly, (*frames.openers, *frames.closers, *frames.strays))
        conditions = [_NOT_JSON] if bare and self._call else []
        if self._requirements.stage == "start":  # Or the lexer would read on past the reasoning's end.
            conditions.append(Regular(f"~({SPACE} {exactly(tags[0])} {ANYTHING})"))
        text = text_without([*self._openers, *framing], *conditions)
        body = self._answers(text, self._enclosures(frames.end))
        if self._call:
            lead = text if self._requirements.answer == "text" and not bare else SPACE
            body += [self._calls(*opener, lead, *closer) for opener, closer in self._enclosures()]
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

    def in_messages(self, headers: Headers) -> str:
        lark, format, requirements = self.lark, self._framing.format, self._requirements
        text = text_without([*map(exactly, format.markers), *self._openers])
        next_message = lark.markup(format.reasoning_closer + headers.author)

        def message(header: str) -> str:
            return lark.sequence(*lark.markup(header), text, *next_message)

        if requirements.stage == "answer":
            return lark.rule(*self._answers(text, [([], [])]) or ['""'])
        last = self._answers(text, [(lark.markup(headers.answer), [])])
        if self._call:
            preamble = f"({message(headers.preamble)})? " if requirements.answer == "text" else ""
            several = requirements.several_calls and self._layout.between
            more = f" ({lark.sequence(*next_message, self._call)})*" if several else ""
            last.append(preamble + self._call + more)
        if requirements.stage == "reasoning":
            return f"{message('')} {lark.rule(*last)}"
        return f"({message(headers.reasoning)})? {lark.rule(*last)}"

    def _enclosures(self, end: str = "") -> list[Enclosure]:
        """Each way to frame an answer. Any marker may be left out: the prompt may have the first."""
        answers = () if self._layout.is_bare else self._framing.format.frames.answers
        pairs = [("", "")]
        for opener, closer in answers:
            pairs += itertools.product(("", opener), ("", closer, closer + end))
        return [
            (self.lark.markup(opener), self.lark.markup(closer)) for opener, closer in dict.fromkeys(pairs)
        ]

    def _answers(self, text: Regular, enclosures: list[Enclosure]) -> list[str]:
        answer = self._requirements.answer
        if answer == "none":
            return []
        body = self.lark.json(answer.reduced, strict=answer.strict) if isinstance(answer, Schema) else text
        return [self.lark.sequence(*opener, body, *closer) for opener, closer in enclosures]

    def _calls(self, *lead: str) -> str:
        lark, layout, last = self.lark, self._layout, self._framing.format.frames.end
        head = self._numbered(self._head)
        first = lark.sequence(*lead, *lark.loose_markup(layout.before), *head)
        if layout.tag:
            first = lark.rule(first, lark.sequence(*lead, *lark.markup(layout.tag)))
        more = f"({lark.sequence(*lark.loose_markup(layout.between), *head, self._call)})*"
        end = lark.sequence(*lark.loose_markup(layout.after), SPACE)
        if last:
            end = lark.rule(end, lark.sequence(*lark.loose_markup(layout.after + last)))
        return " ".join([first, self._call, *([more] if self._requirements.several_calls else []), end])

    def _call_from_name(self, name: str) -> str:
        lark, layout, schema = self.lark, self._layout, self._requirements.tools[name]
        if layout.is_bare:
            return lark.json(_envelope(name, schema.reduced), strict=schema.strict)
        head, tail = layout.call.removeprefix(self._head).split(ARGUMENTS)
        if isinstance(layout.arguments, TaggedArguments):
            tail = tail.lstrip()  # Each argument ends with its own whitespace.
        first, *others = head.split(NAME)
        named = [piece for text in others for piece in (exactly(name), *self._numbered(text))]
        arguments = arguments_rule(lark, layout.arguments, schema.reduced, strict=schema.strict)
        return lark.sequence(*lark.markup(first), *named, arguments, *self._numbered(tail))

    def _numbered(self, text: str) -> list[str]:
        """Pieces for a part of a call, which may hold its number."""
        is_header = self._framing.format.headers and isinstance(self._layout.arguments, JsonArguments)
        markup = self.lark.markup if is_header else self.lark.loose_markup
        before, numbered, after = text.partition(NUMBER)
        return [*markup(before), *([_CALL_NUMBER] if numbered else []), *markup(after)]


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
        if isinstance(syntax.arguments, Tags | Elements) and "NAME" in syntax.parts[1:]:
            # A tag has many ways to end after the name, and to list them all would exhaust the lexer.
            parts, needs_more = parts[: syntax.parts.index("NAME") + 1], False
        following = [one_of(map(exactly, syntax.followed_by))] if needs_more else []
        openers.append(Regular(" ".join([*parts, *following])))
    return list(dict.fromkeys(openers))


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
