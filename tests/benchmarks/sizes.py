"""Shows that a request's time is linear in its size: `python -m tests.benchmarks.sizes`.

Each kind of request goes over HTTP to an embedded server at size 1, at a usual size and at ten times that.
The time at size 1 is the fixed cost, and is taken off the other two. Linear time then gives a ratio of 10.

Prefill is left out, since attention is quadratic. Long prompts go to /v1/messages/count_tokens, which admits,
renders and tokenizes all of the text, as its counts must show. The other requests go to /v1/chat/completions,
where the scripted template renders the request and then swaps it for a short prompt. Those with strict
schemas compile a new grammar and write one token, and those with stop strings or `n` write 100 a choice.
"""

import argparse
import json
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment

WORST_RATIO = 15
NOISE = 0.1  # Of the fixed cost. A smaller difference from it cannot be measured, and counts as this much.
ROUNDS = 7
SECONDS = 5  # After which a kind gets no further round.
REPLY_TOKENS = 100
COUNT, CHAT = "/messages/count_tokens", "/chat/completions"
PROSE = "The orchard by the river is quiet in the morning.\n"


def user(content):
    return {"role": "user", "content": content}


def schema(size):
    # A new name each time, or the grammar would come from the cache.
    names = [f"key_{secrets.token_hex(3)}_{n}" for n in range(size)]
    properties = {name: {"type": "string", "description": PROSE * 2} for name in names}
    return {"type": "object", "properties": properties, "required": names}


def history(size):
    messages = [user(PROSE)]
    for n in range(size // 2):
        call = {"type": "tool_use", "id": f"call_{n}", "name": "read", "input": {"path": f"src/{n}.py"}}
        result = {"type": "tool_result", "tool_use_id": f"call_{n}", "content": PROSE * 10}
        messages += [
            {"role": "assistant", "content": [{"type": "text", "text": PROSE}, call]},
            user([result]),
        ]
    return {"messages": messages}


def tools(count, properties):
    return [
        {"name": f"tool_{n}", "description": PROSE, "input_schema": schema(properties)} for n in range(count)
    ]


def strict_tools(count, properties):
    functions = [
        {"name": f"tool_{n}", "parameters": schema(properties), "strict": True} for n in range(count)
    ]
    return {"tools": [{"type": "function", "function": each} for each in functions], "max_tokens": 1}


def stops(size):
    return {"stop": [f"the orchard {n} {PROSE}" for n in range(size)], "max_tokens": REPLY_TOKENS}


@dataclass(frozen=True)
class Kind:
    name: str
    usual: int
    path: str
    fields: Callable[[int], dict]


KINDS = [
    Kind("Messages, with calls and results", 500, COUNT, history),
    Kind("Tools", 200, COUNT, lambda size: {"tools": tools(size, 4)}),
    Kind("Strict tools", 50, CHAT, lambda size: strict_tools(size, 2)),  # Thousands exceed their 3 s.
    Kind("Properties in one schema", 500, COUNT, lambda size: {"tools": tools(1, size)}),
    Kind("Properties in one strict schema", 200, CHAT, lambda size: strict_tools(1, size)),
    Kind("Kilobytes in one message", 2000, COUNT, lambda size: {"messages": [user(PROSE * 20 * size)]}),
    Kind("Stop strings", 6, CHAT, stops),
    Kind("Choices (`n`)", 3, CHAT, lambda size: {"n": size, "max_tokens": REPLY_TOKENS}),
]


def milliseconds(site, kind, size):
    """Also gives the number of tokens in the prompt."""
    fields = {"model": "firehose", "messages": [user("script:prose" if kind.path == CHAT else PROSE)]}
    fields |= kind.fields(size)
    body = json.dumps(fields).encode()
    start = time.perf_counter()
    response = site.http.post(kind.path, content=body, headers={"content-type": "application/json"})
    elapsed = (time.perf_counter() - start) * 1000
    assert response.status_code == 200, f"{kind.name}, at {size}: {response.text}"
    if kind.path == COUNT:
        return elapsed, response.json()["input_tokens"]
    usage = response.json()["usage"]
    assert usage["completion_tokens"] == fields["max_tokens"] * fields.get("n", 1), f"{kind.name}: {usage}"
    return elapsed, usage["prompt_tokens"]


def measure(site, kind):
    """The median time at each size. The sizes take turns, so that noise hits them all.

    The best time would favour small sizes, which can fit within a moment when the machine is fast.
    """
    sizes = [1, kind.usual, 1, kind.usual, 10 * kind.usual]
    times, tokens = {size: [] for size in sizes}, {}
    deadline = time.monotonic() + SECONDS
    for _ in range(ROUNDS):
        for size in sizes:
            elapsed, tokens[size] = milliseconds(site, kind, size)
            times[size].append(elapsed)
        if time.monotonic() > deadline:
            break
    if kind.path == COUNT:
        assert tokens[10 * kind.usual] > 9 * tokens[kind.usual], f"{kind.name}: text was dropped: {tokens}"
    return [statistics.median(each) for each in times.values()]


def ratio(size, fixed, usual, large):
    """Compares the cost of each unit after the first, which is part of the fixed cost."""
    least = NOISE * fixed
    return 10 * (max(large - fixed, least) / (10 * size - 1)) / (max(usual - fixed, least) / (size - 1))


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        models = {"firehose": Checkpoints(Path(folder)).firehose()}
        with Deployment(folder, models) as site:
            site.start()
            print("| What grows | Usual size | At size 1, ms | Usual, ms | Ten times, ms | Ratio |")
            print("| --- | --- | --- | --- | --- | --- |")
            for kind in KINDS:
                milliseconds(site, kind, 1)  # Loads the model, or indexes its vocabulary.
                times = measure(site, kind)
                ratios.append(ratio(kind.usual, *times))
                cells = " | ".join(f"{each:,.0f}" for each in times)
                print(f"| {kind.name} | {kind.usual:,} | {cells} | {ratios[-1]:.1f} |", flush=True)
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
