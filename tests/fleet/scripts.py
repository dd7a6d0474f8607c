"""A checkpoint whose replies can be interrupted, each in the middle of something delicate."""

import json
import random

from tests.conformance.load import WORDS

MODEL = "long"
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}
OPTIONS = {
    "call": {"tools": [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}]},
    "document": {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
}


def replies(tokens):
    """What a client should get for each script: about this many tokens, and more of prose."""
    choose = random.Random(0).choices
    arguments = {"text": " ".join(choose(WORDS, k=tokens))}
    return {
        "fruit": " ".join(choose("🍎🍐🍑🍒", k=tokens // 5)),
        "call": json.dumps(arguments, ensure_ascii=False),
        "document": json.dumps(arguments, ensure_ascii=False, separators=(",", ":")),
        "prose": " ".join(choose(WORDS, k=2 * tokens)),
    }


REPLIES = replies(600)
PROSE = REPLIES["prose"]


def build(checkpoints, replies=REPLIES):
    cases = {script: {"id": script, "output": text} for script, text in replies.items()}
    cases["fruit"]["split"] = "bytes"
    cases["call"]["output"] = f'<tool_call>\n{{"name": "note", "arguments": {replies["call"]}}}\n</tool_call>'
    return checkpoints.scripted(MODEL, "hermes", list(cases.values()))


def request(script, opening="Hello.", **options):
    """Requests with the same opening belong to one conversation."""
    turns = [("user", opening), ("assistant", "Hello."), ("user", f"script:{script}")]
    messages = [{"role": role, "content": content} for role, content in turns]
    return {"model": MODEL, "messages": messages, "temperature": 0} | OPTIONS.get(script, {}) | options


SHORT = request("prose", max_tokens=3)
