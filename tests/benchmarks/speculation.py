"""Speculation on against off, in one run: `python -m tests.benchmarks.speculation`.

Two engines share one model's weights, and take turns at the same jobs. A time runs from the first token to
the last. Fails if a ratio misses its target, if the replies differ, or if the model strays from its task.
"""

import argparse
import difflib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from inference.runner.models.cpu import load_openblas, prefer_throughput

openblas = load_openblas()
prefer_throughput()

from inference.jobs import Chat, Message  # noqa: E402
from inference.runner.models.cpu import BlasThreads  # noqa: E402
from tests.runner.rigs import Rig, say  # noqa: E402
from tests.support.checkpoints import Checkpoints  # noqa: E402

FUNCTION = """def {name}({items}, limit):
    log.debug("Checking %d {items}", len({items}))
    kept = []
    for entry in {items}:
        if entry.{field} is None or entry.{field} > limit:
            continue
        kept.append((entry.name, entry.{field}))
    kept.sort(key=lambda pair: pair[1], reverse=True)
    return kept
"""
THINGS = [
    "orders",
    "parcels",
    "crates",
    "trees",
    "pickers",
    "trucks",
    "markets",
    "barrels",
    "fields",
    "stalls",
]
FIELDS = ["price", "weight", "volume", "height", "hours", "load", "distance", "age", "area", "rent"]
FUNCTIONS = [
    FUNCTION.format(name=f"select_{items}", items=items, field=field)
    for items, field in zip(THINGS, FIELDS, strict=True)
]
SHOWN = [
    "def add(a, b):\n    return a + b\n",
    "def greet(who):\n    text = 'Hello ' + who\n    print(text)\n",
]
scopes = itertools.count()  # Each job has its own, so that no earlier reply is drafted.


class Work(NamedTuple):
    title: str
    target: float
    jobs: list[tuple[Chat, str | None]]  # With what the reply should be.
    max_tokens: int
    temperature: float = 0.0
    stop: tuple[str, ...] = ()


class Run(NamedTuple):
    seconds: float
    with_prompt: float
    steps: int
    replies: list


def taught(task, code):
    """A small model copies only once it has been shown the pattern."""
    turns = []
    for ask, answer in map(task, SHOWN):
        turns += [Message("user", ask), Message("assistant", answer)]
    ask, answer = task(code)
    return Chat((*turns, Message("user", ask))), answer


def begun(chat, answer):
    """With its fence opened for it. Before a long file the model would otherwise start to explain."""
    fence = Message("assistant", "```python")
    return Chat((*chat.messages, fence), continue_last_message=True), answer.removeprefix(fence.content)


def copy(code):
    return f"Repeat this file exactly.\n```python\n{code}```", f"```python\n{code}```"


def rename(code):
    old = code[4 : code.index("(")]
    ask = f"```python\n{code}```\nRename the function {old} to new_{old}."
    return ask, f"```python\n{code.replace(old, f'new_{old}')}```"


WORK = {
    "file": Work(
        "Copying a 100-line file, one client",
        5,
        [begun(*taught(copy, "\n".join(FUNCTIONS)))],
        1400,
        stop=("```",),
    ),
    "function": Work(
        "Copying a function with a name changed, one client", 2.5, [taught(rename, FUNCTIONS[0])], 160
    ),
    "four": Work(
        "The same, four clients at once", 1.5, [taught(rename, each) for each in FUNCTIONS[:4]], 160
    ),
    "prose": Work("Sampled prose", 0.95, [(say("Write a long story about an orchard."), None)], 128, 0.8),
    "firehose": Work("The firehose, 32 clients", 0.95, [(say("script:prose"), None)] * 32, 256),
}


def run(rig, work, clock):
    blas = BlasThreads(openblas, rig.model.weights_bytes) if openblas else None
    options = {
        "max_tokens": work.max_tokens,
        "stop": work.stop,
        "sampling": {"temperature": work.temperature},
    }
    sent, began, steps = clock(), None, 0
    replies = [rig.submit(chat, owner=f"user {next(scopes)}", **options) for chat, _ in work.jobs]
    while not rig.is_stuck:
        if blas:
            blas.tune()
        rig.advance()
        if began is None and all(reply.steps for reply in replies):
            began = clock()
        steps += 1
    return Run(clock() - began, clock() - sent, steps, replies)


def measure(folder, work, repeats, clock):
    off, on = (Rig(folder, speculate=speculate, prefix_cache_gb=0) for speculate in (False, True))
    off.run("Hello.", max_tokens=2)
    pairs = [(run(off, work, clock), run(on, work, clock)) for _ in range(repeats)]
    ratio = statistics.median(a.seconds / b.seconds for a, b in pairs)
    whole = statistics.median(a.with_prompt / b.with_prompt for a, b in pairs)
    plain, fast = pairs[-1]
    same = all(x.tokens == y.tokens for a, b in pairs for x, y in zip(a.replies, b.replies, strict=True))
    likeness = [
        difflib.SequenceMatcher(None, reply.text.split(), wanted.split(), autojunk=False).ratio()
        for reply, (_, wanted) in zip(fast.replies, work.jobs, strict=True)
        if wanted
    ]
    steps = [step for reply in fast.replies for step in reply.steps]
    print(
        f"| {work.title} | {ratio:.2f}× | {work.target}× | {whole:.2f}× | {plain.steps} → {fast.steps} "
        f"| {sum(step.drafted for step in steps)} of {len(steps)} | {'yes' if same else 'NO'} "
        f"| {f'{min(likeness):.0%}' if likeness else ''} |",
        flush=True,
    )
    if is_astray := min(likeness, default=1) < 0.9:
        print(*(reply.text for reply in fast.replies), sep="\n", file=sys.stderr)
    return ratio >= work.target and same and not is_astray


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORK, action="append")
    parser.add_argument("--model", help="default: SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=1, help="the firehose takes 15 times as many")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine with no GPU")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| Work | Sooner | Target | With the prompt | Turns | Drafted | Same | As asked |")
    print("| --- " * 8 + "|")
    passed = True
    with tempfile.TemporaryDirectory() as root:
        checkpoints = Checkpoints(Path(root))
        for name in options.only or WORK:
            if name == "firehose":
                passed &= measure(checkpoints.firehose(), WORK[name], 15 * options.repeats, clock)
            else:
                passed &= measure(options.model or checkpoints.smollm(), WORK[name], options.repeats, clock)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
