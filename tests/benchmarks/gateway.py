"""The gateway's own CPU time for a request and for a token, through each interface.

    python -m tests.benchmarks.gateway [--only WORD] [--repeats 3]

A real `russet serve` runs with a backend that answers at once, so no model's time is in the figures. The key
has limits, and a request is counted until its record is closed. `--only` picks the interfaces with that word
in their name.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import aiohttp
import psutil

from inference import events
from inference.status import HostStatus

WORDS = ["def", "return", "self", "value", "\n    ", '"name"', "for", "in", "items,", "{", "}", "=", "→"]
LONG_REPLY = 1000


class InstantBackend:
    """Writes `max_tokens` tokens for each job. Its `seed` says how many of them come together."""

    async def start(self, deliver):
        self._deliver, self._jobs = deliver, {}

    def submit(self, job, avoid=()):
        if not self._jobs:
            asyncio.get_running_loop().call_soon(self._step)
        self._jobs[job.ticket] = self._reply(job)
        return "instant"

    def _reply(self, job):
        ticket, parts, together = job.ticket, (events.Content(" word"),), job.sampling.seed
        yield [events.Accepted(ticket, 10, "revision", "hermes"), events.Started(ticket, 0)]
        last = job.max_tokens - 1
        for first in range(0, last, together):
            positions = range(first, min(first + together, last))
            yield [events.Step(ticket, 0, position, 1, " word", parts) for position in positions]
        del self._jobs[ticket]
        yield [events.Step(ticket, 0, last, 1, "", (), finish=events.Finish("length")), events.Done(ticket)]

    def _step(self):
        self._deliver([event for reply in list(self._jobs.values()) for event in next(reply)])
        if self._jobs:  # The streams get a turn of the loop in between, to write what they were given.
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_soon, self._step)

    def hosts(self):
        return [HostStatus(name="instant", max_jobs=1024)]

    async def close(self):
        pass

    def __getattr__(self, name):
        return lambda *_: None


def serve():
    import inference.host
    from hosting import cli

    inference.host.Host = lambda *_, **__: InstantBackend()
    cli.main()


def agent_history():
    """60 tools, and 150 calls with their results: about 150,000 tokens of code."""
    draw = random.Random(0)

    def text(words):
        return " ".join(draw.choices(WORDS, k=words))

    def schema():
        properties = {f"field_{n}": {"type": "string", "description": text(15)} for n in range(6)}
        return {"type": "object", "properties": properties, "required": ["field_0"]}

    tools = [{"name": f"tool_{n}", "description": text(80), "parameters": schema()} for n in range(60)]
    return tools, [(f"call_{n}", text(40), {"field_0": text(60)}, text(650)) for n in range(150)]


def chat(tools, turns):
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    for call_id, said, arguments, result in turns:
        call = {"id": call_id, "function": {"name": "tool_0", "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}


def messages(tools, turns):
    history = [{"role": "user", "content": "Why is the sky blue?"}]
    for call_id, said, arguments, result in turns:
        call = {"type": "tool_use", "id": call_id, "name": "tool_0", "input": arguments}
        history.append({"role": "assistant", "content": [{"type": "text", "text": said}, call]})
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        history.append({"role": "user", "content": [answer]})
    tools = [
        {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in tools
    ]
    return {"messages": history, "tools": tools}


def responses(tools, turns, store=False):
    items = [{"role": "user", "content": "Why is the sky blue?"}]
    for call_id, said, arguments, result in turns:
        call = {"call_id": call_id, "name": "tool_0", "arguments": json.dumps(arguments)}
        items += [{"role": "assistant", "content": said}, {"type": "function_call", **call}]
        items.append({"type": "function_call_output", "call_id": call_id, "output": result})
    return {"input": items, "tools": [{"type": "function", **tool} for tool in tools], "store": store}


def completions(tools, turns):
    return {"prompt": "The sky is blue" + "".join(result for *_, result in turns)}


async def over_http(path, session, body, count):
    data = json.dumps(body, ensure_ascii=False).encode()
    for _ in range(count):
        async with session.post(f"/v1/{path}", data=data, raise_for_status=True) as response:
            await response.read()


async def over_socket(path, session, body, count):
    if path == "responses":
        frame, last = body | {"type": "response.create"}, '{"type":"response.incomplete"'
    else:
        frame, last = {"type": "create", "stream_id": "a", "request": body}, '{"type":"done"'
    data = json.dumps(frame, ensure_ascii=False)
    async with session.ws_connect(f"/v1/{path}") as socket:
        for _ in range(count):
            await socket.send_str(data)
            while not (text := await socket.receive_str()).startswith(last):
                assert not text.startswith('{"type":"error"'), text


async def in_a_batch(session, body, count):
    form = aiohttp.FormData({"purpose": "batch"})
    lines = "\n".join(json.dumps({"custom_id": str(n), "body": body}) for n in range(count))
    form.add_field("file", lines.encode(), filename="lines.jsonl")
    file = await (await session.post("/v1/files", data=form)).json()
    request = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    batch = await (await session.post("/v1/batches", json=request)).json()
    while batch["status"] != "completed":
        await asyncio.sleep(0.5)
        batch = await (await session.get(f"/v1/batches/{batch['id']}")).json()
    assert batch["request_counts"]["completed"] == count, batch


INTERFACES = {
    "chat": (chat, partial(over_http, "chat/completions"), False),
    "chat, streamed": (chat, partial(over_http, "chat/completions"), True),
    "chat, websocket": (chat, partial(over_socket, "chat/completions"), True),
    "messages": (messages, partial(over_http, "messages"), False),
    "messages, streamed": (messages, partial(over_http, "messages"), True),
    "responses": (responses, partial(over_http, "responses"), False),
    "responses, streamed": (responses, partial(over_http, "responses"), True),
    "responses, stored": (partial(responses, store=True), partial(over_http, "responses"), True),
    "responses, websocket": (responses, partial(over_socket, "responses"), True),
    "completions": (completions, partial(over_http, "completions"), False),
    "completions, streamed": (completions, partial(over_http, "completions"), True),
    "batch": (chat, in_a_batch, False),
}
# Each has a history, the tokens of a reply and how many come together, the clients, and their requests.
CASES = {
    "short request, ms": (([], []), 1, 1, 1, 150),
    "short request of 32 clients, ms": (([], []), 1, 1, 32, 8),
    "agent's request, ms": (agent_history(), 1, 1, 1, 15),
    "token, µs": (([], []), LONG_REPLY, 1, 8, 1),
    "token among 8 at once, µs": (([], []), LONG_REPLY, 8, 8, 3),
}


async def measure(site, key, interface, case):
    (shape, send, stream), (history, tokens, together, clients, count) = interface, case
    limit = "max_output_tokens" if "input" in shape([], []) else "max_tokens"
    body = shape(*history) | {"model": "m", "stream": stream, "seed": together, limit: tokens}
    if send is in_a_batch:
        clients, count = 1, clients * count
    process = psutil.Process(site.gateway.pid)
    async with aiohttp.ClientSession(site.url, headers={"authorization": f"Bearer {key}"}) as session:
        await send(session, body, 1)
        before = sum(process.cpu_times()[:2])
        await asyncio.gather(*(send(session, body, count) for _ in range(clients)))
    return (
        (sum(process.cpu_times()[:2]) - before) / (clients * count * tokens) * (1e3 if tokens == 1 else 1e6)
    )


def main():
    from tests.benchmarks.contenders import LIMITS
    from tests.support.checkpoints import Checkpoints
    from tests.support.deployment import Deployment

    class Instant(Deployment):
        def _gateway_command(self):
            return [sys.executable, "-P", __file__, *super()._gateway_command()[1:]]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--repeats", type=int, default=3, help="the least of them is shown")
    options = parser.parse_args()
    print(f"| | {' | '.join(CASES)} |\n|{' --- |' * (len(CASES) + 1)}")
    with tempfile.TemporaryDirectory() as folder:
        models = {"m": Checkpoints(Path(folder)).firehose()}
        with Instant(folder, models, log_level="INFO", drain_seconds=0) as site:
            site.start_gateway()
            for name in (name for name in INTERFACES if options.only in name):
                runs = partial(measure, site, interface=INTERFACES[name])
                costs = [
                    min(asyncio.run(runs(site.new_key(**LIMITS), case=case)) for _ in range(options.repeats))
                    for case in CASES.values()
                ]
                print(f"| {name} | {' | '.join(f'{cost:.3g}' for cost in costs)} |", flush=True)


if __name__ == "__main__":
    serve() if sys.argv[1:2] == ["serve"] else main()
