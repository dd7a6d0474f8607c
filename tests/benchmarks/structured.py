"""Counts valid replies of SmolLM2-135M under each guarantee: `python -m tests.benchmarks.structured`.

The model was never taught tools, and samples at temperature 1. Fails unless every reply is valid.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jsonschema

from inference.checkpoints import fetch_model
from tests.support.checkpoints import SMOLLM
from tests.support.deployment import Deployment

CLIENTS = 25
CITIES = ["Oslo", "Lima", "Hue", "Dakar", "Perth"]
QUESTIONS = ["What is the weather in {}?", "Book me a room in {}.", "Write a poem about {}.", "Where is {}?"]
CITY = {"type": "string", "maxLength": 16}
SCHEMAS = {
    "weather": {
        "type": "object",
        "properties": {"city": CITY, "unit": {"enum": ["c", "f"]}},
        "required": ["city"],
    },
    "book": {
        "type": "object",
        "properties": {
            "city": CITY,
            "nights": {"type": "integer", "minimum": 1, "maximum": 14},
            "extras": {"type": "array", "items": {"enum": ["breakfast", "parking"]}, "maxItems": 2},
        },
        "required": ["city", "nights", "extras"],
    },
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": each}} for name, each in SCHEMAS.items()
]
GUARANTEES = {
    "required": {"tools": TOOLS, "tool_choice": "required"},
    "named": {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "book"}}},
    "json_schema": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "book", "schema": SCHEMAS["book"]}}
    },
}


def ask(client, guarantee, seed):
    question = QUESTIONS[seed % len(QUESTIONS)].format(CITIES[seed % len(CITIES)])
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(
        model="smollm", messages=messages, temperature=1, seed=seed, max_tokens=512, **GUARANTEES[guarantee]
    )


def is_valid(choice, guarantee):
    if guarantee == "json_schema":
        objects = [("book", choice.message.content)]
    else:
        objects = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
    if choice.finish_reason == "length" or not objects:
        return False
    if guarantee == "named" and [name for name, _ in objects] != ["book"]:
        return False
    try:
        for name, text in objects:
            jsonschema.validate(json.loads(text), SCHEMAS[name])
    except (KeyError, ValueError, jsonschema.ValidationError):
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100, help="under each guarantee")
    seeds = range(parser.parse_args().requests)
    invalid = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, {"smollm": fetch_model(SMOLLM)}) as site,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        client = site.start().client().with_options(timeout=1800)
        for guarantee in GUARANTEES:
            start = time.monotonic()
            replies = list(pool.map(partial(ask, client, guarantee), seeds))
            bad = [reply.choices[0] for reply in replies if not is_valid(reply.choices[0], guarantee)]
            tokens = [reply.usage.completion_tokens for reply in replies]
            print(
                f"{guarantee:12} {len(replies) - len(bad)} of {len(replies)} valid; tokens: median "
                f"{statistics.median(tokens):.0f}, most {max(tokens)}; {time.monotonic() - start:.0f} s",
                flush=True,
            )
            invalid += bad
    for choice in invalid:
        print(choice.model_dump_json())
    return bool(invalid)


if __name__ == "__main__":
    sys.exit(main())
