"""Feeds text to a parser and adds up its events."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from toolcalls import FORMATS, CallArguments, CallStart, Content, Failure, Parser, Reasoning

CONFORMANCE = Path(__file__).parents[1] / "conformance"
TOOLS = json.loads((CONFORMANCE / "tools.json").read_text(encoding="utf-8"))


@dataclass
class Call:
    name: str
    arguments: str = ""


@dataclass
class Reply:
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    finish_reason: str = ""

    def add(self, events):
        for event in events:
            assert getattr(event, "text", "not text").encode()
            match event:
                case Content(text):
                    self.content += text
                case Reasoning(text):
                    self.reasoning += text
                case CallStart(index, name):
                    assert index == len(self.calls)
                    self.calls.append(Call(name))
                case CallArguments(index, text):
                    assert index == len(self.calls) - 1
                    self.calls[index].arguments += text
                case Failure():
                    self.failures.append(event)

    @property
    def kinds(self):
        return sorted({failure.kind.value for failure in self.failures})

    @property
    def decoded_calls(self):
        return [(call.name, json.loads(call.arguments)) for call in self.calls]


def parse(format, chunks, *, tools=TOOLS, cut=False, **options):
    """The reply that the chunks add up to."""
    parser = Parser(FORMATS[format] if isinstance(format, str) else format, tools, **options)
    reply = Reply()
    for chunk in chunks:
        reply.add(parser.feed(chunk))
    reply.add(parser.finish(cut))
    reply.finish_reason = parser.finish_reason
    return reply


def random_chunks(text, random):
    cuts = sorted(random.sample(range(len(text) + 1), k=len(text) // 5))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def parse_every_way(format, text, **options):
    """The reply, which must be the same whether the text comes whole or a character at a time."""
    whole = parse(format, [text], **options)
    assert parse(format, text, **options) == whole
    return whole


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
