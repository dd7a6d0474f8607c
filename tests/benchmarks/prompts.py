"""Times the step from a job to its tokens, for an agent that comes back with one more tool result.

The history is source code from Python's own library, read by SmolLM2's tokenizer.
"""

import argparse
import json
import statistics
import sysconfig
import time
from pathlib import Path

from inference.checkpoints import fetch_model
from inference.jobs import Chat, Message, ModelSpec, Tool, ToolCall
from inference.runner.prompts import Prompter
from tests.conformance.scripted import HERE
from tests.prompts.support import job
from tests.support.checkpoints import SMOLLM

CONTEXT = 262_144
TURNS = 7
SCHEMA = {"type": "object", "properties": {key: {"type": "string", "description": key} for key in "abcd"}}
TOOLS = tuple(Tool(f"tool_{number}", "Does one thing well. " * 20, SCHEMA) for number in range(20))


def history(steps):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:60]
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    messages = [Message("system", source[-4000:]), Message("user", "Find the fault, and mend it.")]
    for step in range(steps):
        call = ToolCall(f"call{step:05}", "tool_1", json.dumps({"a": f"src/part{step}.py", "b": "1-40"}))
        messages.append(Message("assistant", "", f"Part {step} may hold it, so I will read that.", (call,)))
        messages.append(Message("tool", source[step * 1500 :][:1500], tool_call_id=call.id))
    return messages


def timed(prompter, messages, tools):
    request = job(Chat(tuple(messages), tools=tools))
    began = time.perf_counter()
    prompt = prompter.prepare(request, CONTEXT)
    return 1000 * (time.perf_counter() - began), len(prompt.tokens)


def main(templates):
    folder = fetch_model(SMOLLM)
    for path in templates:
        spec = ModelSpec("agent", str(folder), chat_template=path.read_text(encoding="utf-8"))
        prompter = Prompter(folder, spec)
        short = statistics.median(timed(prompter, history(0)[1:], ())[0] for _ in range(21))
        print(f"{path.stem}: one short message {short:.2f} ms")
        for steps in (1, 60, 300):
            messages = history(steps + TURNS)
            turns = [
                timed(prompter, messages[: 2 + 2 * step], TOOLS) for step in range(steps, steps + TURNS + 1)
            ]
            (first, tokens), later = turns[0], statistics.median(ms for ms, _ in turns[1:])
            print(f"{tokens:>9,} tokens: first {first:.1f} ms, each next turn {later:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="*", type=Path, default=[HERE / "families/qwen3_coder.jinja"])
    main(**vars(parser.parse_args()))
