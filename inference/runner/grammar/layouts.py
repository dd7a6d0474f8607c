"""The one way in which each family writes a call, out of the many that the parser reads.

A layout is derived from the format's description in `toolcalls`. A grammar is built from it, with its
whitespace made flexible. It is also what history is written in when a template shows no calls.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inference.runner.grammar.schemas.shapes import type_of
from toolcalls import Format
from toolcalls.format import GAP, SPACE, Elements, Envelope, Notation, Syntax, Tags

NAME, ARGUMENTS, NUMBER = "{name}", "{arguments}", "{number}"


@dataclass(frozen=True)
class JsonArguments:
    def write(self, arguments: Mapping[str, Any]) -> str:
        return _json(arguments)


@dataclass(frozen=True)
class TaggedArguments:
    """Each value stands between tags: a string as it is, anything else as JSON."""

    tags: Tags

    @property
    def before_key(self) -> str:
        return self.tags.key_opener + self.tags.key_quote

    def after_key(self, type: str) -> str:
        tags = self.tags
        label = f' {tags.label.attribute}="{tags.label.of(type)}"' if tags.label else ""
        value_opener = tags.value_opener and tags.spacing + tags.value_opener
        return tags.key_quote + label + tags.key_closer + value_opener

    def write(self, arguments: Mapping[str, Any]) -> str:
        return self.tags.spacing.join(self._member(key, value) for key, value in arguments.items())

    def _member(self, key: str, value: Any) -> str:
        tags, text = self.tags, _untyped(value)
        if tags.verbatim and isinstance(value, str) and re.search("[<&\n]", value):
            text = value.join(tags.verbatim)
        head = self.before_key + key + self.after_key(type_of(value))
        return head + tags.padding + text + tags.padding + tags.value_closer


@dataclass(frozen=True)
class NestedArguments:
    """Each value is an element, which holds further elements if it is an object or an array."""

    elements: Elements

    def write(self, value: Any) -> str:
        if not isinstance(value, Mapping | list):
            return _untyped(value)
        prefix = self.elements.prefix
        members = (
            value.items() if isinstance(value, Mapping) else ((self.elements.item, each) for each in value)
        )
        return "".join(f"{prefix}<{key}>{self.write(each)}{prefix}</{key}>" for key, each in members)


@dataclass(frozen=True)
class QuotedArguments:
    """Gemma's objects: keys are bare, and strings stand unescaped between two quote tokens."""

    quote: str

    def write(self, value: Any) -> str:
        if isinstance(value, str):
            return self.quote + value + self.quote
        if isinstance(value, Mapping):
            return "{" + ",".join(f"{key}:{self.write(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self.write, value)) + "]"
        return _json(value)


@dataclass(frozen=True)
class KeywordArguments:
    def write(self, arguments: Mapping[str, Any]) -> str:
        return "(" + ", ".join(f"{key}={self.literal(value)}" for key, value in arguments.items()) + ")"

    def literal(self, value: Any) -> str:
        return _json(value) if isinstance(value, str) else repr(value)


Arguments = JsonArguments | TaggedArguments | NestedArguments | QuotedArguments | KeywordArguments


@dataclass(frozen=True)
class CallLayout:
    call: str  # Holds NAME and ARGUMENTS, and perhaps the call's NUMBER.
    arguments: Arguments = JsonArguments()
    before: str = ""  # Before the first call.
    between: str = ""
    after: str = ""  # After the last.
    tag: str = ""  # May come before a call that is bare JSON.

    @property
    def is_bare(self) -> bool:
        """Whether only its place, at the start of the reply, tells a call from content."""
        return (self.before + self.call).startswith("{")

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        head, tail = self.call.split(ARGUMENTS)
        written = [
            head.replace(NUMBER, str(number)).replace(NAME, name) + self.arguments.write(arguments) + tail
            for number, (name, arguments) in enumerate(calls)
        ]
        return self.before + self.between.join(written) + self.after


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _untyped(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def layout_of(format: Format) -> CallLayout:
    listing, headers = format.listing, format.headers
    syntax = format.calls[-1] if format.calls else Syntax("", Notation())
    call = _call(syntax)
    before, after = format.opener + listing.start, listing.end + format.closer
    if listing.bare or format.channels:  # A Harmony call's closer is the token that ends the reply.
        before = after = ""
    layout = CallLayout(
        call, _arguments(syntax), before, listing.separator, after, format.opener * listing.bare
    )
    if not listing.shared:
        layout = replace(layout, call=before + call + after, before="", after="")
    if headers:
        between = listing.separator and format.reasoning_closer + headers.author
        layout = replace(layout, call=headers.call.replace("NAME", NAME) + layout.call, between=between)
    name = f"{format.namespace}.{NAME}" if format.namespace else NAME
    return replace(layout, call=layout.call.replace(NAME, name))


def _call(syntax: Syntax) -> str:
    style = syntax.arguments
    if isinstance(style, Envelope):
        number = f'"{style.id_key}": "{NUMBER}", ' if style.id_key else ""
        return f'{{{number}"{style.name_key}": "{NAME}", "{style.arguments_key}": {ARGUMENTS}}}'
    head = syntax.head.replace(GAP, "").replace(SPACE, " ").replace("NAME", NAME).replace("ID", NUMBER)
    spacing = style.spacing if isinstance(style, Tags) else ""
    return head + spacing + ARGUMENTS + spacing + syntax.tail + syntax.closer


def _arguments(syntax: Syntax) -> Arguments:
    match syntax.arguments:
        case Tags() as tags:
            return TaggedArguments(tags)
        case Elements() as elements:
            return NestedArguments(elements)
        case Notation(python=True):
            return KeywordArguments()
        case Notation(raw_quote=quote) if quote:
            return QuotedArguments(quote)
    return JsonArguments()
