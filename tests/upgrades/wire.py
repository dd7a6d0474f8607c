"""One of each fleet message with every field set, and what becomes of them in Redis.

Both the release and today's code run this file, so it names only what the release had.
"""

import asyncio
import base64
import datetime
import json
import sys

import msgspec
import redis

from inference import events, jobs
from inference.fleet import messages
from inference.fleet.link import Link
from inference.fleet.tasks import TaskPublisher
from inference.problems import Overflow, Problem
from inference.settings import FleetSettings
from inference.status import HostStatus, ModelStatus

HeldTickets = getattr(messages, "HeldTickets", None) or messages.Roll
Revoke = getattr(messages, "Revoke", None) or messages.Cancel

TICKET = "chatcmpl-1#2"
SCHEMA = {"type": "object"}
MODEL = jobs.ModelSpec("m", "org/m", True, "hermes", "org/lora", "{{ messages }}", 4096, True)
CHAT = jobs.Chat(
    (
        jobs.Message("system", "Be brief."),
        jobs.Message("user", "Größe 🍎?", name="member"),
        jobs.Message("assistant", "", "Hm.", (jobs.ToolCall("call_1", "weigh", "{}"),)),
        jobs.Message("tool", "5", tool_call_id="call_1"),
    ),
    (jobs.Tool("weigh", "In grams.", SCHEMA, True),),
    *("required", "weigh", False, SCHEMA, {"enable_thinking": False}, True),
)
COMMON = {"id": "chatcmpl-1", "owner": "1", "cache_scope": "1/", "date": datetime.date(2025, 1, 2)}
PLAIN = COMMON | {"model": jobs.ModelSpec("m", "org/m"), "sampling": jobs.Sampling(0)}
JOBS = [
    jobs.Job(
        **COMMON,
        model=MODEL,
        input=CHAT,
        sampling=jobs.Sampling(2**64 - 1, 0.5, 0.9, 40, 0.05, 1.1, 0.25, -0.25, {7: -100.0}),
        max_tokens=9,
        stop=("\n\n",),
        choices=2,
        top_logprobs=1,
        count_only=True,
        attempt=2,
        delivered=(jobs.Progress((1, 2), False), jobs.Progress((3,), True)),
        revision="abc",
        alone=True,
    ),
    jobs.Job(**PLAIN, input=jobs.Chat((jobs.Message("user", "Hi"),))),
    jobs.Job(**PLAIN, input=jobs.RawPrompt("def f(", suffix="):")),
    jobs.Job(**PLAIN, input=jobs.RawPrompt((1, 2))),
]
PARTS = (
    events.Reasoning("Hm."),
    events.Content("é"),
    events.CallStart("call_1", "weigh"),
    events.CallArguments("{}"),
    events.ParserFailure("repaired", 3, "Why."),
)
LOGPROB = events.Logprob(b"\xc3", -0.5, (events.Logprob(b"a", -1.5),))
EVENTS = [
    events.Accepted(TICKET, 12, "abc", "hermes", "<think>"),
    events.Started(TICKET, 8),
    events.Step(TICKET, 0, 0, 5, "", ()),
    events.Step(TICKET, 1, 2, 7, "raw", PARTS, LOGPROB, events.Finish("stop", "\n\n")),
    events.Done(TICKET),
    events.Failed(TICKET, Problem("context_length_exceeded", "Long.", "messages", Overflow(9, 8))),
    *(events.Lost(TICKET, cause, "Why.") for cause in ("declined", "crashed", "dropped")),
]
REPORTS = [*(messages.Numbered(*x) for x in enumerate(EVENTS)), HeldTickets({TICKET: 4}), messages.Farewell()]
ORDERS = [Revoke(TICKET), messages.Catalog((MODEL,)), messages.Load(MODEL), messages.Unload("m")]
SIZES = ("downloaded_bytes", "download_bytes", "context_length", "weights_bytes", "kv_bytes", "cache_bytes")
LOADED = {"tool_format": "hermes", "running": 2, "waiting": 1} | {x: n for n, x in enumerate(SIZES, 10)}
STATUS = HostStatus(
    name="studio",
    memory_budget=2**36,
    memory_used=2**30,
    jobs=3,
    max_jobs=64,
    draining=True,
    models=(
        ModelStatus(name="m", state="ready", **LOADED),
        ModelStatus(name="n", state="failed", error="No."),
    ),
    only_models=("m", "n", "o"),
    lacking=("o",),
)
HEARTBEAT = messages.Heartbeat(STATUS, {"gateway:0": 3})


async def capture(url):
    """Sends everything through an empty Redis, and returns what lies there. Random ids become fixed ones."""
    settings, server = FleetSettings(redis_url=url, silence_seconds=60), redis.Redis.from_url(url)
    worker, gateway = Link("workers", "studio", settings, print), Link("gateways", "gateway", settings, print)

    def text(raw):
        return raw.decode().replace(worker.address, "studio:0").replace(gateway.address, "gateway:0")

    await worker.beat(msgspec.json.encode(HEARTBEAT))
    await gateway.beat()
    publisher = TaskPublisher(settings)
    for job in JOBS:
        publisher.publish(worker.address, gateway.address, job.ticket, jobs.encode_job(job))
    publisher.close()
    found = {"keys": sorted(map(text, server.keys())), "tasks": []}
    found["heartbeat"] = {text(x): text(y) for x, y in server.hgetall("russet:workers:studio").items()}
    found["heartbeat"]["body"] = json.loads(found["heartbeat"]["body"])
    while raw := server.rpop(f"russet:tasks:{worker.address}"):
        task = json.loads(text(raw))
        task["body"] = json.loads(text(base64.b64decode(task["body"])))
        task["headers"]["origin"] = task["properties"]["reply_to"] = task["properties"]["delivery_tag"] = "0"
        found["tasks"].append(task)
    for name, sender, receiver, said in [
        ("orders", gateway, worker, ORDERS),
        ("reports", worker, gateway, REPORTS),
    ]:
        await receiver.beat()
        for message in said:
            sender.send(receiver.address, message)
        await sender.close()  # Which sends them.
        [(_, entry)] = server.xrange(f"russet:inbox:{receiver.address}")
        found[name] = json.loads(text(entry[b"m"]))
    return found


if __name__ == "__main__":
    json.dump(asyncio.run(capture(sys.argv[1])), sys.stdout)
