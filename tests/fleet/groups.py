"""Workers on loopback that are each too small for a model, beside one that serves it whole for comparison."""

import contextlib
import json
import time

import psutil

from tests.fleet.cluster import heartbeats, is_gone
from tests.fleet.streams import Stream
from tests.support import tiny
from tests.support.deployment import Deployment
from tests.support.waiting import eventually

SILENCE = 3
SIZES = {"hidden_size": 64, "intermediate_size": 1024, "num_hidden_layers": 6, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True, "moe_intermediate_size": 256}
LAYOUTS = {
    "dense": ("attention", {}),
    "expert": ("hybrid", EXPERTS | {"model_type": "qwen3_moe"}),
    "hybrid": ("hybrid", EXPERTS),
}
BUDGET_SHARE = 0.85  # Of the weights.
SOLO = "solo"


def build(checkpoints, layout):
    kind, changes = LAYOUTS[layout]
    return tiny.build(checkpoints, kind, **SIZES | changes)


class GroupSite(Deployment):
    """The model "big" is split over `members`, and "whole" is the same files on one worker."""

    def __init__(self, folder, redis, checkpoint, members, **settings):
        super().__init__(
            folder, {"whole": checkpoint}, redis_url=redis.url, silence_seconds=SILENCE, **settings
        )
        self.redis, self.checkpoint, self.members = redis, checkpoint, members
        self.weights = (checkpoint / "model.safetensors").stat().st_size
        self.named = {}
        self.seen = set()  # Every runner, so that none can be left behind unnoticed.

    def start(self):
        for name in self.members:
            self.start_member(name)
        self.named[SOLO] = self.start_worker(SOLO, home=self.folder / SOLO, memory_gb=1)
        self.start_gateway()
        eventually(
            lambda: (
                len(self.sql("SELECT id FROM workers_worker WHERE last_status != '{}'")) == len(self.named)
            )
        )
        self.add("whole", "--workers", SOLO)
        return self

    def start_member(self, name):
        budget = BUDGET_SHARE * self.weights / 2**30
        self.named[name] = self.start_worker(name, home=self.folder / name, memory_gb=budget)

    def add(self, name, *options, check=True):
        return self.run("models", "add", name, str(self.checkpoint), *options, check=check)

    def split(self, how):
        self.add("big", "--workers", ",".join(self.members), "--split", how)

    def ask(self, model, text, tokens=24, **fields):
        messages = [{"role": "user", "content": text}]
        body = {"model": model, "messages": messages, "max_tokens": tokens, "ignore_eos": True, "seed": 7}
        return Stream(self.gateway, self.key, body | fields)

    def check_same(self, stream):
        """Returns its record, if the reply is whole and is what one process gives."""
        expected = Stream(self.gateway, self.key, stream.whole().body | {"model": "whole"}).whole()
        assert stream.text == expected.text
        assert stream.usage["completion_tokens"] == expected.usage["completion_tokens"]
        return self.record(stream.id)

    def copies(self):
        """Each member's status of "big", by its name."""
        statuses = heartbeats(self.redis).items()
        return {name: x for name, status in statuses for x in status["models"] if x["name"] == "big"}

    def ranks(self):
        ranks = [runner for name in self.members if self.is_up(name) for runner in self.named[name].runners()]
        self.seen.update(ranks)
        return ranks

    def is_up(self, name):
        return self.named[name].popen.poll() is None

    def interrupt(self, fault, text):
        """Calls `fault` with the ranks, in mid-reply. Returns the stream, and how soon all ranks had gone."""
        stream = self.ask("big", text, tokens=200).begun()
        ranks, began = self.ranks(), time.monotonic()
        assert len(ranks) == len(self.members)
        fault(ranks)
        assert stream.is_alive(), "the reply was over before the fault"
        eventually(lambda: all(map(is_gone, ranks)))
        return stream, time.monotonic() - began

    def plan(self):
        (row,) = self.sql("SELECT stored_plan FROM catalog_servedmodel WHERE name = 'big'")
        return json.loads(row["stored_plan"])

    def __exit__(self, *_):
        super().__exit__()
        left = [each for each in self.seen if not is_gone(each)]
        for each in left:
            with contextlib.suppress(psutil.Error):
                each.kill()
        assert not left
