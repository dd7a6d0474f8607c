"""Run the cases against an OpenAI-compatible server that serves the scripted checkpoints.

Each case is asked twice, streamed and not. Three things are scored:
  right        both replies hold the expected content, reasoning, calls and finish reason
  wire         the stream is well formed, and equals the unstreamed reply to the character
  incremental  long arguments, and plain text, arrive in three deltas or more
"""

import argparse
import json
import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import httpx

from tests.conformance.scripted import HERE, Json, read_cases

TOOLS = json.loads((HERE / "tools.json").read_text(encoding="utf-8"))


@dataclass
class Call:
    name: str = ""
    arguments: str = ""
    id: str = field(default="", compare=False)
    deltas: int = field(default=0, compare=False)


@dataclass
class Reply:
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    finish_reason: str | None = None
    completion_tokens: int | None = None
    content_deltas: int = field(default=0, compare=False)
    wire_faults: list[str] = field(default_factory=list, compare=False)

    def add_text(self, message: Json) -> None:
        self.content += message.get("content") or ""
        self.content_deltas += bool(message.get("content"))
        self.reasoning += message.get("reasoning_content") or message.get("reasoning") or ""

    def add_call_delta(self, delta: Json) -> None:
        function, index = delta.get("function") or {}, delta.get("index")
        if not isinstance(index, int) or not 0 <= index <= len(self.calls):
            self.wire_faults.append(f"call index {index!r} is out of sequence")
            index = len(self.calls)
        if index == len(self.calls):
            if not (delta.get("id") and delta.get("type") == "function" and function.get("name")):
                self.wire_faults.append("a call's first delta lacks id, type or name")
            self.calls.append(Call())
        call = self.calls[index]
        call.id = call.id or delta.get("id") or ""
        if delta.get("id") not in (None, call.id):
            self.wire_faults.append("a call's id changes")
        call.name += function.get("name") or ""
        call.arguments += function.get("arguments") or ""
        call.deltas += bool(function.get("arguments"))


def request_body(case: Json, model: str, tokens: int) -> Json:
    messages = json.dumps(case.get("messages", [{"role": "user", "content": "CUE"}]))
    body = {
        "model": model,
        "messages": json.loads(messages.replace("CUE", f"script:{case['id']}")),
        "temperature": 0,
        "max_tokens": tokens if case.get("end") == "length" else tokens + 8,
    }
    if case.get("tools"):
        schemas = TOOLS | case.get("schemas", {})
        functions = ({"name": n, "description": n, "parameters": schemas[n]} for n in case["tools"])
        body["tools"] = [{"type": "function", "function": f} for f in functions]
    return body | case.get("request", {})


def ask_whole(client: httpx.Client, body: Json) -> Reply:
    return read_whole(client.post("chat/completions", json=body).raise_for_status().json())


def read_whole(completion: Json) -> Reply:
    choice, tokens = completion["choices"][0], completion["usage"]["completion_tokens"]
    reply = Reply(finish_reason=choice["finish_reason"], completion_tokens=tokens)
    reply.add_text(choice["message"])
    for call in choice["message"].get("tool_calls") or []:
        reply.calls.append(Call(call["function"]["name"], call["function"]["arguments"], call["id"]))
    return reply


def ask_streamed(client: httpx.Client, body: Json) -> Reply:
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    response = client.post("chat/completions", json=body | streaming).raise_for_status()
    events = [x[5:].strip() for x in response.content.decode().split("\n") if x.startswith("data:")]
    reply = Reply()
    if events[-1:] != ["[DONE]"]:
        reply.wire_faults.append("the stream does not end with [DONE]")
    chunks = [json.loads(event) for event in events if event != "[DONE]"]
    if len({chunk["id"] for chunk in chunks}) != 1:
        reply.wire_faults.append("the chunks do not share one id")
    if chunks[0]["choices"][0]["delta"].get("role") != "assistant":
        reply.wire_faults.append("the first chunk has no role")
    for chunk in chunks:
        if chunk.get("usage"):
            reply.completion_tokens = chunk["usage"]["completion_tokens"]
        for choice in chunk["choices"]:
            if reply.finish_reason:
                reply.wire_faults.append("a choice follows the finish reason")
            reply.add_text(choice["delta"])
            for delta in choice["delta"].get("tool_calls") or []:
                reply.add_call_delta(delta)
            reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
    if len({call.id for call in reply.calls}) < len(reply.calls):
        reply.wire_faults.append("two calls share an id")
    return reply


def same_json(got: Any, want: Any) -> bool:
    """Equality under which 2 equals 2.0, but true does not equal 1."""
    if isinstance(want, dict):
        return (
            isinstance(got, dict)
            and got.keys() == want.keys()
            and all(same_json(got[k], want[k]) for k in want)
        )
    if isinstance(want, list):
        return isinstance(got, list) and len(got) == len(want) and all(map(same_json, got, want))
    return bool(got == want) and isinstance(got, bool) == isinstance(want, bool)


def call_matches(call: Call, want: Json, cut_short: bool) -> bool:
    if call.name != want["name"]:
        return False
    try:
        parsed = json.loads(call.arguments)
    except (ValueError, RecursionError):
        parsed = None
    if "arguments_contain" not in want:
        return same_json(parsed, want["arguments"])
    return (parsed is None) == cut_short and all(part in call.arguments for part in want["arguments_contain"])


def mismatch(reply: Reply, expect: Json) -> str | None:
    """How the reply differs from what the case expects, if it does."""
    for part in ("content", "reasoning"):
        got, want = getattr(reply, part), expect.get(part) or ""
        if f"{part}_contains" in expect:
            holds = all(piece in got for piece in expect[f"{part}_contains"])
            holds &= not any(piece in got for piece in expect.get(f"{part}_excludes", []))
        else:
            holds = got == want if expect.get("exact") else got.strip() == want.strip()
        if not holds:
            return f"{part} is {got!r}"
    wanted = expect.get("tool_calls", [])
    cut_short = expect.get("unclosed", expect["finish_reason"] == "length")
    if len(reply.calls) != len(wanted) or not all(
        call_matches(call, want, cut_short) for call, want in zip(reply.calls, wanted, strict=True)
    ):
        return f"calls are {[(call.name, call.arguments) for call in reply.calls]}"
    if reply.finish_reason != expect["finish_reason"]:
        return f"finish_reason is {reply.finish_reason!r}"
    return None


def should_trickle(case: Json) -> tuple[bool, bool]:
    """Whether the case has long arguments, and whether it has long plain text, to stream."""
    calls = [] if case.get("buffered_ok") else case["expect"].get("tool_calls", [])
    plain = case["kind"] in ("happy", "toolless", "whitespace")
    return (
        any(len(json.dumps(call.get("arguments"))) >= 40 for call in calls),
        plain and len(case["expect"].get("content", "")) >= 30,
    )


def trickles(reply: Reply, arguments: bool, text: bool) -> bool:
    arguments_do = any(call.deltas >= 3 for call in reply.calls)
    return (arguments_do or not arguments) and (reply.content_deltas >= 3 or not text)


def run_case(client: httpx.Client, case: Json, body: Json) -> dict[str, str | None]:
    """The fault, or None, for each score that applies to this case."""
    long_parts = should_trickle(case)
    scores = ("right", "wire", "incremental") if any(long_parts) else ("right", "wire")
    try:
        whole, streamed = ask_whole(client, body), ask_streamed(client, body)
        # A server that falls behind may merge deltas, so it gets three tries.
        tries = chain([streamed], (ask_streamed(client, body) for _ in range(2)))
        incremental = any(trickles(reply, *long_parts) for reply in tries)
    except httpx.HTTPStatusError as error:
        return dict.fromkeys(scores, f"HTTP {error.response.status_code} {error.response.text}")
    except (httpx.HTTPError, LookupError, TypeError, ValueError) as error:
        return dict.fromkeys(scores, repr(error))
    differs = None if whole == streamed else f"streamed {streamed} but unstreamed {whole}"
    faults = {
        "right": mismatch(whole, case["expect"]) or mismatch(streamed, case["expect"]),
        "wire": "; ".join(streamed.wire_faults) or differs,
        "incremental": None if incremental else "it came in fewer than three deltas",
    }
    return {score: faults[score] for score in scores}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoints", type=Path, help="the folder that scripted.py wrote")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--model", default="{family}", help="served name; may use {family} and {path}")
    parser.add_argument("--cases", type=Path, nargs="+", default=[HERE / "cases"])
    parser.add_argument("--family", nargs="+", help="run only these families")
    args = parser.parse_args()

    headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"}
    tried: Counter[str] = Counter()
    passed: Counter[str] = Counter()
    with httpx.Client(base_url=args.url, headers=headers, timeout=60, trust_env=False) as client:
        for family, cases in read_cases(args.cases).items():
            if args.family and family not in args.family:
                continue
            path = (args.checkpoints / family).resolve()
            lengths = json.loads((path / "scripts.json").read_text(encoding="utf-8"))
            for case in cases:
                body = request_body(case, args.model.format(family=family, path=path), lengths[case["id"]])
                for score, fault in run_case(client, case, body).items():
                    tried[score] += 1
                    passed[score] += fault is None
                    if fault:
                        print(f"{score:12}{case['id']}: {fault[:300]}")
    print(", ".join(f"{score} {passed[score]}/{tried[score]}" for score in ("right", "wire", "incremental")))
    return int(not tried or passed != tried)


if __name__ == "__main__":
    sys.exit(main())
