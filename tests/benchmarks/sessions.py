"""Sessions in the shapes that three coding agents were recorded sending, with none of their words.

Each was recorded over 23 steps of its main agent, with three questions, a subagent and a compaction:
Claude Code 2.1.358, Codex 0.177.4 and OpenCode 1.19.5. The sizes of their instructions and tools, and what
each changes between two requests, are theirs. The sizes of tools' results are made up.

Sizes are in recorded bytes. A tiny checkpoint has a token for each character, so a text here has one
character for every BYTES_PER_TOKEN of them. All are written as Chat Completions, which every server speaks.
"""

import json
import random

BYTES_PER_TOKEN = 4
STEPS, QUESTIONS_AFTER, SUBAGENT_AT, SUBAGENT_STEPS, COMPACTION_AFTER = 23, (7, 14), 10, 4, 17
RESULT_BYTES = (200, 300, 600, 1200, 4000)
WORDS = ["apple", "bough", "cider", "graft", "pip", "press", "root", "russet", "stalk", "wasp"]


def text(topic, size):
    length = size // BYTES_PER_TOKEN
    return " ".join([topic, *random.Random(topic).choices(WORDS, k=length)])[:length]


def said(role, topic, size):
    return {"role": role, "content": text(topic, size)}


def tools(**sizes):
    """The template's JSON around each takes about 100 characters of its size."""
    empty = {"type": "object", "properties": {}}
    described = {name: text(name, max(size - 100 * BYTES_PER_TOKEN, 0)) for name, size in sizes.items()}
    return [
        {"type": "function", "function": {"name": name, "description": description, "parameters": empty}}
        for name, description in described.items()
    ]


def step(name):
    """A reply that reasons and calls, and its result."""
    call = {
        "id": name,
        "type": "function",
        "function": {"name": "shell", "arguments": json.dumps({"at": name})},
    }
    reply = said("assistant", name, 60) | {
        "reasoning_content": text(f"why {name}", 300),
        "tool_calls": [call],
    }
    return [
        reply,
        said("tool", f"{name} gave", random.Random(name).choice(RESULT_BYTES)) | {"tool_call_id": name},
    ]


class Agent:
    """What all three do. A request is its messages, its tools and any other fields."""

    fields = {}

    def requests(self):
        yield from self.asides()
        history = self.opening(said("user", "first", 200))
        for number in range(1, STEPS + 1):
            yield history, self.tools, self.fields
            if number in QUESTIONS_AFTER:
                answer = said("assistant", f"done {number}", 400) | {"reasoning_content": text("so", 300)}
                history = [*history, answer, said("user", f"next {number}", 200)]
            else:
                history = [*history, *step(f"step{number}")]
            if number == SUBAGENT_AT:
                yield from self.subagent()
                history = [*history, *self.after_subagent]
            if number == COMPACTION_AFTER:
                yield *self.compaction(history), self.fields
                history = self.compacted(history)

    def subagent(self):
        history = self.subagent_opening(said("user", "errand", 300))
        for number in range(SUBAGENT_STEPS):
            yield history, self.subagent_tools, self.fields
            history = [*history, *step(f"errand{number}"), *(self.after_first_errand if not number else [])]

    after_subagent = after_first_errand = ()

    def asides(self):
        return ()


class ClaudeCode(Agent):
    """It describes the machine in system messages among the turns. A subagent has a system prompt of its own,
    and fewer tools. It compacts by asking, after all of its history, for a summary."""

    tools = tools(agent=3400, shell=9000, edit=2000, find=1700, read=2700, plan=7200, skill=1800, write=4400)
    subagent_tools = [tool for tool in tools if tool["function"]["name"] not in ("plan", "agent")]
    after_first_errand = (said("system", "agents", 1700),)
    reminder = f"<system-reminder>{text('today', 500)}</system-reminder>\n"

    def opening(self, question, system=("main", 6900), machine=("machine", 9400)):
        question = question | {"content": self.reminder + question["content"]}
        return [said("system", *system), question, said("system", *machine)]

    def subagent_opening(self, question):
        return self.opening(question, ("helper", 3200), ("deferred", 7800))

    def compaction(self, history):
        return [*history, said("user", "sum up", 5600)], self.tools

    def compacted(self, history):
        opening = self.opening(said("user", "summary", 4000), machine=("date", 60))
        return [*opening, *history[-2:], said("system", "again", 9400)]


class Codex(Agent):
    """It names its session in `prompt_cache_key`. A subagent has its parent's instructions, and fewer tools.
    It asks for the summary with no tools at all, and then keeps only its instructions and the questions."""

    fields = {"prompt_cache_key": "session"}
    tools = tools(shell=2000, stdin=1000, picture=1400, spawn=9100, goals=3400)
    subagent_tools = [tool for tool in tools if tool["function"]["name"] != "spawn"]
    after_subagent = (said("user", "the subagent says", 200),)
    instructions = said("system", "instructions", 17_500)
    surroundings = (said("system", "permissions", 4600), said("user", "folder", 500))

    def opening(self, question):
        return [self.instructions, *self.surroundings, question]

    subagent_opening = opening

    def compaction(self, history):
        return [*history, said("user", "sum up", 470)], []

    def compacted(self, history):
        *earlier, last = [each for each in history[3:] if each["role"] == "user"]
        return [self.instructions, *earlier, *self.surroundings, last, said("user", "summary", 4000)]


class OpenCode(Agent):
    """It first asks for a title. A subagent has its parent's system prompt, and fewer tools. It compacts
    under another system prompt, with the history told in one message."""

    tools = tools(shell=5300, edit=1900, find=1100, grep=1200, read=1700, task=3800, todo=2700, write=3400)
    subagent_tools = [tool for tool in tools if tool["function"]["name"] not in ("task", "todo")]

    def asides(self):
        yield [said("system", "titles", 2200), said("user", "title", 70), said("user", "first", 200)], [], {}

    def opening(self, question):
        return [said("system", "conduct", 9700), question]

    subagent_opening = opening

    def compaction(self, history):
        told = "\n".join(f"[{each['role']}] {each['content']}" for each in history[1:])
        return [said("system", "summaries", 670), {"role": "user", "content": told}], []

    def compacted(self, history):
        return [
            *self.opening(said("user", "so far", 30)),
            said("assistant", "summary", 4000),
            said("user", "go", 120),
        ]


AGENTS = {"Claude Code": ClaudeCode(), "Codex": Codex(), "OpenCode": OpenCode()}
