"""An agent's whole task: four users at once, each with ten turns that edit a file and write it out again.

Every conversation grows by what the model itself wrote. SmolLM2 copies only once it has been shown the
pattern, so each begins with two edits done, and each reply is compared with the edit that was asked for.
"""

import difflib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import psutil

from tests.benchmarks.workloads import Stream, user

USERS, TURNS, MAX_TOKENS = 4, 10, 80
FILE = """```python
def select_{items}_v{version}({items}, limit):
    kept = []
    for entry in {items}:
        if entry.{field} <= limit:
            kept.append(entry.name)
    return sorted(kept)
```"""
SUBJECTS = [("orders", "price"), ("files", "size"), ("trees", "height"), ("books", "pages")]
EXAMPLES = 2


def edits(subject):
    """Asks, with their answers. Only the first shows the file."""
    items, field = subject
    files = [FILE.format(version=each, items=items, field=field) for each in range(EXAMPLES + TURNS + 1)]
    for version in range(1, len(files)):
        shown = f"{files[0]}\n" if version == 1 else ""
        yield f"{shown}Rename the function to select_{items}_v{version}.", files[version]


def converse(server, subject):
    turns, messages, replies = edits(subject), [], []
    for ask, answer in islice(turns, EXAMPLES):
        messages += [*user(ask), {"role": "assistant", "content": answer}]
    for ask, answer in turns:
        messages += user(ask)
        reply = Stream(server, messages, max_tokens=MAX_TOKENS)
        messages.append({"role": "assistant", "content": reply.text})
        replies.append((reply, answer))
    return replies


def whole_task(server):
    Stream(server, user("Hello."), max_tokens=2)  # The model's load is not timed.
    people = [replace(server, key=key) for key in server.new_keys(USERS)]
    began, cpu_began = time.perf_counter(), _cpu_seconds(server)
    with ThreadPoolExecutor(USERS) as pool:
        turns = [turn for turns in pool.map(converse, people, SUBJECTS) for turn in turns]
    seconds, cpu_seconds = time.perf_counter() - began, _cpu_seconds(server) - cpu_began
    wrong = [(reply.text, answer) for reply, answer in turns if reply.text.strip() != answer]
    for text, answer in wrong[:3]:
        print(*difflib.unified_diff(answer.split("\n"), text.split("\n"), n=0), sep="\n", file=sys.stderr)
    usages = [reply.usage for reply, _ in turns]
    cached = sum((each.get("prompt_tokens_details") or {}).get("cached_tokens", 0) for each in usages)
    return {
        "An agent's task, seconds": seconds,
        "The same, CPU seconds": cpu_seconds,
        "Prompt tokens read": sum(each["prompt_tokens"] for each in usages) - cached,
        "Tokens written": sum(each["completion_tokens"] for each in usages),
        f"Edits exactly as asked, of {len(turns)}": len(turns) - len(wrong),
    }


def _cpu_seconds(server):
    parent = psutil.Process(server.pid())
    return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children(recursive=True)))
