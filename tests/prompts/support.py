"""Short ways to ask a Prompter, and random histories and replies to try on it."""

import datetime
import itertools
import json
from dataclasses import dataclass, field

import numpy as np

import toolcalls
from inference.jobs import Chat, Job, Message, ModelSpec, Sampling, Tool, ToolCall
from inference.runner.grammar.layouts import layout_of
from tests.toolcalls.writers import RESPELT

FAMILIES = sorted(set(toolcalls.FORMATS) - set(RESPELT))
LAYOUTS = {name: layout_of(format) for name, format in toolcalls.FORMATS.items()}
CONTEXT = 100_000
WEATHER = Tool(
    "get_weather",
    "Tells the weather.",
    {"type": "object", "properties": {"city": {"type": "string", "maxLength": 8}}, "required": ["city"]},
)


def user(content):
    return Message("user", content)


def calling(*arguments, content="", reasoning=""):
    calls = tuple(ToolCall(f"c{n}", WEATHER.name, text) for n, text in enumerate(arguments))
    return Message("assistant", content, reasoning, calls)


def result(content, call_id="c0"):
    return Message("tool", content, tool_call_id=call_id)


def job(request, **fields):
    fields = {"date": datetime.date(2031, 2, 3), "cache_scope": "o"} | fields
    spec = ModelSpec("m", "m")
    return Job(id="j", owner="o", model=spec, input=request, sampling=Sampling(0), **fields)


def prepare(prompter, *messages, **fields):
    return prompter.prepare(job(Chat(messages or (user("Hi"),), **fields)), CONTEXT)


def text_of(prompter, tokens):
    return b"".join(map(prompter.token_bytes, tokens)).decode()


def render(prompter, *messages, **fields):
    return text_of(prompter, prepare(prompter, *messages, **fields).tokens)


def random_history(rng):
    """Messages in any order that a client could send, and the words that must reach the model."""
    words = []
    numbers = itertools.count(100)

    def word():
        words.append(f"word{next(numbers)}")
        return words[-1]

    def arguments():
        form = rng.choice(['{"city": "%s"}'] * 3 + ['{"city": "%s', '["%s"]', '"{\\"city\\": \\"%s\\"}"', ""])
        return form and form % word()

    def exchange():
        ids = [
            rng.choice([f"call_{next(numbers)}_of_some_length", "same", ""]) for _ in range(rng.randint(1, 3))
        ]
        calls = tuple(ToolCall(each, WEATHER.name, arguments()) for each in ids)
        yield Message("assistant", rng.choice([word, str])(), rng.choice(["", "Hm."]), calls)
        for each in rng.sample(ids, rng.choice([len(ids)] * 3 + [len(ids) - 1])):
            yield result(word(), each)

    kinds = [
        *[lambda: [user(word())], lambda: [Message("assistant", word())], exchange] * 3,
        *[lambda: [Message("system", word())]] * 2,
        lambda: [result(word(), "unknown")],
        lambda: [Message(rng.choice(["user", "assistant", "system"]))],
    ]
    return [message for _ in range(rng.randint(1, 7)) for message in rng.choice(kinds)()], words


@dataclass
class Reply:
    raw: str
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # Of [name, arguments as JSON].
    failures: list = field(default_factory=list)

    def decoded_calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.calls]


def parse(prompt, raw):
    parser, reply = prompt.parser(), Reply(raw)
    for event in [*parser.feed(raw), *parser.finish()]:
        match event:
            case toolcalls.Content():
                reply.content += event.text
            case toolcalls.Reasoning():
                reply.reasoning += event.text
            case toolcalls.CallStart():
                reply.calls.append([event.name, ""])
            case toolcalls.CallArguments():
                reply.calls[-1][1] += event.text
            case _:
                reply.failures.append(event)
    return reply


class Walker:
    """Plays the worst of models: it takes any token that the mask allows, and likes punctuation best."""

    def __init__(self, prompter):
        self.prompter = prompter
        spellings = [prompter.token_bytes(token) for token in range(prompter.vocabulary_size)]
        self.weights = np.array([self._liking(spelling) for spelling in spellings])

    @staticmethod
    def _liking(spelling):
        is_marker = len(spelling) > 4 and spelling[:1] in b"<[" and spelling[-1:] in b">]["
        return 40.0 if is_marker or spelling in (b'"', b"}", b"]", b")", b",", b"<", b"\n") else 1.0

    def walk(self, prompt, rng, limit=3000):
        """The parsed reply, or None if it has not ended within the limit."""
        constraint, tokens = prompt.constraint(), []
        while len(tokens) < limit:
            weights = np.cumsum(self.weights * constraint.allowed(len(self.weights)))
            assert weights[-1], f"Nothing may follow {text_of(self.prompter, tokens)!r}"
            token = int(np.searchsorted(weights, rng.random() * weights[-1], side="right"))
            if token in self.prompter.eos_ids:
                return parse(prompt, text_of(self.prompter, tokens))
            constraint.advance(token)
            tokens.append(token)
        return None
