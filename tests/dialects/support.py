"""What the dialects' tests share."""

import json
from contextlib import contextmanager

import msgspec

from hosting.gateway.reply import Choice, Reply
from inference.events import Accepted, Finish, Step

PLAIN = "The ferry leaves at half past nine."
WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}}
TOO_LONG = "far too long " * 5000


def cue(case):
    return f"script:hermes-{case}"


def events_of(response):
    """The data of each server-sent event, whose name must be its type."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    events = []
    for block in response.text.split("\n\n")[:-1]:
        lines = dict(line.split(": ", 1) for line in block.split("\n"))
        if lines["data"] != "[DONE]":
            events.append(json.loads(lines["data"]))
            assert lines.get("event") == events[-1].get("type")
    return events


def as_sent(frames):
    return json.loads(msgspec.json.encode(frames))


def written(ask, parts, reason="stop"):
    """The writer and its frames, for a reply in which each token brings one of the parts."""
    finishes = [*[None] * (len(parts) - 1), reason and Finish(reason)]
    steps = [Step("t", 0, i, 0, "", (part,), finish=finishes[i]) for i, part in enumerate(parts)]
    reply = Reply("resp_" + "0" * 24, "model", 0, [Choice(steps)], Accepted("t", 5, "", "hermes"))
    writer = ask.writer(reply)
    writer.store_at_admission()
    frames = [*writer.start(), *(frame for step in steps for frame in writer.write(step))]
    return writer, as_sent(frames + (writer.end() if reason else []))


@contextmanager
def runners_paused(gateway):
    """Nothing is generated within the block, so a response stays unfinished however slow the test is."""
    (runner,) = gateway.runners()
    runner.suspend()
    try:
        yield
    finally:
        runner.resume()
