"""A checkpoint whose replies are long enough to be interrupted, each in the middle of something delicate."""

import json
import random

from tests.conformance.load import WORDS

MODEL = "long"


def _text(seed, words):
    return "Once " + " ".join(random.Random(seed).choices(WORDS, k=words))


PROSE = _text(1, 1500)
FRUIT = " ".join(random.Random(2).choices("🍎🍐🍑🍒", k=120))  # Said a byte at a time.
ARGUMENTS = {"text": _text(3, 600)}
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}
CALL = json.dumps({"name": "note", "arguments": ARGUMENTS}, ensure_ascii=False)
DOCUMENT = json.dumps(ARGUMENTS, ensure_ascii=False, separators=(",", ":"))
CASES = [
    {"id": "fruit", "output": FRUIT, "split": "bytes"},
    {"id": "call", "output": f"<tool_call>\n{CALL}\n</tool_call>"},
    {"id": "document", "output": DOCUMENT},
    {"id": "prose", "output": PROSE},
]
OPTIONS = {
    "call": {"tools": [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}]},
    "document": {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
}


def build(checkpoints):
    return checkpoints.scripted(MODEL, "hermes", CASES)


def request(script, opening="Hello.", **options):
    """Requests with the same opening belong to one conversation, and so go to one worker."""
    turns = [("user", opening), ("assistant", "Hello."), ("user", f"script:{script}")]
    messages = [{"role": role, "content": content} for role, content in turns]
    return {"model": MODEL, "messages": messages, "temperature": 0} | OPTIONS.get(script, {}) | options
