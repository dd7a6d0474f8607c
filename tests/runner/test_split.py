"""A model split over runner processes on loopback, against the same model in one process."""

import json
import math
import os
import re
import select
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import pytest
from msgspec.structs import replace
from tokenizers import Tokenizer

from inference.events import CallArguments, Started
from inference.fleet.groups import Offer, membership
from inference.host.folders import Folders
from inference.host.job_limits import JobOwner
from inference.host.ranks import Follower, Leader, Pulse
from inference.jobs import ModelSpec, RawPrompt, Tool
from inference.pipe import DEVICE_ERROR_STATUS, Allowance, Cancel, Membership, Room, Stop
from inference.runner.split.files import fetch_outline
from inference.runner.split.link import Link, LinkError
from tests.runner.forks import Fork
from tests.runner.rigs import PLENTY, Process, Rig, assert_same_output, raw, say, spawn
from tests.support import adapters, tiny
from tests.support.deployment import host_settings
from tests.support.hub import COMMIT, REPO, Hub
from tests.support.services import free_port
from tests.support.waiting import eventually

ENDLESS = {"sampling": {"ignore_eos": True}, "top_logprobs": 0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}
FRUIT = {"type": "object", "properties": {"fruit": {"enum": ["pear", "plum"]}}, "required": ["fruit"]}
FRUIT |= {"additionalProperties": False}


class Cable(threading.Thread):
    """Carries one link. Once `bytes_left` are through it goes dead, and tells neither end."""

    def __init__(self):
        super().__init__(daemon=True)
        self.bytes_left = math.inf
        self._listener = socket.create_server(("127.0.0.1", 0))

    def to(self, port):
        self._port = port
        self.start()
        return f"127.0.0.1:{self._listener.getsockname()[1]}"

    def run(self):
        with self._listener, suppress(OSError):
            self._ends = ends = [self._listener.accept()[0], eventually(self._reach)]
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select(ends, [], [])[0][0]
                self.bytes_left -= len(data := source.recv(2**16))
                if not data or self.bytes_left < 0:
                    return
                ends[source is ends[0]].sendall(data)

    def _reach(self):
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", self._port))


@contextmanager
def group(folder, ranks, split="pipeline", spec=None, cable=None, before_each=None, **settings):
    """A `cable` carries the leader's link to the next rank. `before_each` may set a rank's environment."""
    ports = [free_port() for _ in range(ranks)]
    spec = (spec or {}) | {"split": split, "group": tuple("cab"[:ranks])}
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            addresses = [f"127.0.0.1:{port}" for port in ports]
            if cable and not rank:
                addresses[1] = cable.to(ports[1])
            if before_each:
                before_each(rank)
            member = Membership(split, rank, tuple(addresses), (Room(PLENTY, PLENTY),) * ranks)
            start = spawn if before_each else Fork
            processes.append(
                stack.enter_context(Process(folder, spec, member=member, start=start, **settings))
            )
            processes[-1].send(Allowance(PLENTY, PLENTY))
        yield processes


def ready(processes):
    return [process.reach("ready") for process in processes]


def check_a_days_work(leader, alone):
    """Long and short prompts at once, a cancellation, a cached turn, a branch, scores, a draft and a call."""
    replies = [
        leader.submit(raw(length, length), max_tokens=30, **ENDLESS) for length in (5, 700, 20, 300, 9)
    ]
    left = leader.submit(raw(30, 3), max_tokens=3000, **ENDLESS)
    leader.until(lambda: left.steps)
    leader.send(Cancel(left.job.ticket))
    leader.finish(*replies)
    first = replies[1]
    tokens = (*first.job.input.prompt, *first.tokens, 5, 6, 7)
    replies.append(leader.run(RawPrompt(tokens), max_tokens=8, **ENDLESS))
    assert replies[-1].cached_tokens >= 700 + 29
    replies.append(leader.run(RawPrompt((*tokens[:400], 9, 9)), max_tokens=8, **ENDLESS))
    replies.append(leader.run(raw(40, 1), max_tokens=2, echo=True, **ENDLESS))
    replies.append(
        leader.run(replies[0].job.input, max_tokens=30, prediction=replies[0].text[:-9] + "?" * 9, **ENDLESS)
    )
    for reply in replies:
        assert_same_output(reply, alone.run(reply.job))
    tools = (Tool("pick", parameters=FRUIT, strict=True),)
    opener = Tokenizer.from_file(f"{alone.spec.source}/tokenizer.json").token_to_id("<tool_call>")
    chat = say("Pick.", tools=tools, tool_choice="required", required_tool="pick")
    call = leader.run(
        chat, max_tokens=200, sampling={"logit_bias": {opener: 100.0}}
    )  # Or it would ramble first.
    assert json.loads("".join(each.text for each in call.parts(CallArguments)))["fruit"] in ("pear", "plum")
    assert call.tokens == alone.run(call.job).tokens


@pytest.mark.parametrize(
    ("kind", "ranks", "changes"),
    [
        ("hybrid", 3, {"num_hidden_layers": 4, **EXPERTS}),
        # The leader's one layer has full attention, so only the other rank needs snapshots.
        ("window-last", 2, {}),
        ("latent", 2, {}),
    ],
)
def test_a_pipeline_replies_as_one_process_does(checkpoints, kind, ranks, changes):
    folder = tiny.build(checkpoints, kind, **changes)
    with group(folder, ranks) as processes:
        alone = Rig(folder)
        shares = [heartbeat.status.weights_bytes for heartbeat in ready(processes)]
        assert sum(shares) == alone.model.weights_bytes
        check_a_days_work(processes[0], alone)


def test_a_pipeline_serves_gemma_4(checkpoints):
    folder = tiny.build(checkpoints, "per-layer-inputs")
    with group(folder, 2) as processes:
        ready(processes)
        check_a_days_work(processes[0], Rig(folder))


def test_a_pipeline_serves_an_adapter_on_quantized_weights(checkpoints, tmp_path):
    folder = tiny.build(checkpoints, "attention", quantized=True)
    spec = {"adapter": str(adapters.lora(folder, tmp_path / "adapter"))}
    with group(folder, 2, spec=spec) as processes:
        ready(processes)
        reply = processes[0].run(raw(100), max_tokens=12, **ENDLESS)
    assert_same_output(reply, Rig(folder, spec).run(reply.job))
    assert reply.tokens != Rig(folder).run(raw(100), max_tokens=12, **ENDLESS).tokens


def test_a_tensor_split_replies_as_one_process_does_and_reports_a_link_that_dies_in_a_prompt(checkpoints):
    folder, cable = tiny.build(checkpoints, "attention", num_key_value_heads=2), Cable()
    with group(folder, 2, "tensor", cable=cable) as processes:
        alone = Rig(folder)
        assert all(each.status.weights_bytes < alone.model.weights_bytes for each in ready(processes))
        check_a_days_work(processes[0], alone)

        cable.bytes_left = (
            100_000  # The prompt's tokens take a fifth of that, and its sums seven times as much.
        )
        reply = processes[0].submit(raw(2000, 2))
        for each in processes:
            each.until(lambda rank=each: cable.bytes_left < 0 and rank.heartbeats[-1].link_seconds > 1)
        assert reply.of(Started)
        assert not reply.steps


def test_one_ranks_stop_ends_the_group_and_its_quantized_cache_is_found_again(checkpoints, tmp_path):
    folder, spec = tiny.build(checkpoints, "hybrid", head_dim=32), {"kv_bits": 8}
    with group(folder, 2, spec=spec, home=str(tmp_path)) as processes:
        ready(processes)
        first = processes[0].run(raw(600), max_tokens=8, **ENDLESS)
        processes[1].send(Stop())
        assert [process.child.wait(30) for process in processes] == [0, 0]
    with group(folder, 2, spec=spec, home=str(tmp_path)) as processes:
        ready(processes)
        again = processes[0].run(first.job)
        assert again.cached_tokens == 599
        assert again.tokens == first.tokens

        # The same group shows that the rank with the least memory sets the limit, and what a death does.
        weights = processes[1].heartbeats[-1].status.weights_bytes
        processes[1].send(Allowance(weights + 40_000, weights + 40_000))
        processes[1].until(lambda: processes[1].heartbeats[-1].allowance == weights + 40_000)
        assert processes[0].run(raw(2000, 1)).problem.code == "context_length_exceeded"
        processes[1].child.kill()
        assert processes[0].child.wait(30) == DEVICE_ERROR_STATUS


def test_a_rank_downloads_only_its_own_shards_and_starts_again_without_the_hub(
    checkpoints, tmp_path, monkeypatch
):
    folder = tiny.build(checkpoints, "attention", num_hidden_layers=4, quantized=True)
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".safetensors"}
    weights = mx.load(str(folder / "model.safetensors"))
    for number, part in enumerate(
        ("embed", "layers.0", "layers.1", "layers.2", "layers.3", "model.norm|lm_head"), 1
    ):
        mx.save_safetensors(str(tmp_path / "shard"), {x: weights[x] for x in weights if re.search(part, x)})
        files[f"model-0000{number}-of-00006.safetensors"] = (tmp_path / "shard.safetensors").read_bytes()
    source, homes = f"{REPO}@{COMMIT}", [tmp_path / "leader", tmp_path / "follower"]

    def start_as(rank):
        hub.stand_in(monkeypatch, homes[rank])

    with Hub(files) as hub:
        with group(source, 2, before_each=start_as, home=str(tmp_path)) as processes:
            assert [each.status.share for each in ready(processes)] == ["layer 1", "layers 2 to 4"]
            reply = processes[0].run(raw(20), max_tokens=8, **ENDLESS)
        assert_same_output(reply, Rig(folder).run(reply.job))
        held = [sorted(path.name[10] for path in home.glob("*/snapshots/*/*.safetensors")) for home in homes]
        assert held == [["1", "2", "6"], ["3", "4", "5"]]

        hub.refusal = (500, "", "/")
        start_as(1)
        outline = fetch_outline(ModelSpec("big", source), str(tmp_path), None)
        assert (outline.revision, len(outline.absent)) == (COMMIT, 3)


async def test_a_group_whose_ranks_all_wait_for_each_other_is_ended(checkpoints):
    """No process has died or frozen, as when a cable is pulled."""
    spec = ModelSpec("big", str(tiny.build(checkpoints, "attention")), split="pipeline", group=("a", "b"))
    leader = Leader(None, spec, host_settings(), Folders(print), {}, print, lambda: None)
    addresses = tuple(f"127.0.0.1:{free_port()}" for _ in range(2))
    ended = leader.start(Membership("pipeline", 0, addresses, (Room(PLENTY, PLENTY),) * 2))
    runner = leader.runner
    runner.heartbeat = replace(runner.heartbeat, link_seconds=60)
    leader.hear("b", Pulse(link_seconds=0))  # It is computing.
    assert not ended.done()
    leader.hear("b", Pulse(link_seconds=5))
    assert "every rank has waited 5 s" in ended.result().reason
    await runner.process.lifetime


def test_a_stopping_follower_stays_for_a_reply_that_began_after_the_last_pulse():
    spec = ModelSpec("big", "/big", split="pipeline", group=("a", "b"))
    parts = spec, host_settings(), Folders(print), {}, print, lambda: None
    leader, follower = Leader(None, *parts), Follower(*parts)
    for rank in (leader, follower):
        heartbeat = SimpleNamespace(link_seconds=0)
        rank.runner = SimpleNamespace(owners={}, heartbeat=heartbeat, note_use=lambda flex: None)
    follower.hear("a", leader.pulse())
    leader.runner.owners["ticket"] = JobOwner("ann", False)
    assert follower.is_needed
    leader.hear("b", follower.pulse(stopping=True))
    follower.hear("a", leader.pulse())
    assert follower.is_needed
    leader.runner.owners.clear()
    follower.hear("a", leader.pulse())
    assert not follower.is_needed


@pytest.mark.parametrize(("split", "backend"), [("tensor", "jaccl"), ("pipeline", "ring")])
def test_rdma_serves_a_tensor_split_whose_workers_name_every_device(monkeypatch, split, backend):
    def init(strict, backend):
        peers = os.environ["MLX_IBV_DEVICES" if backend == "jaccl" else "MLX_HOSTFILE"]
        return backend, json.loads(Path(peers).read_text())

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(mx.distributed, "init", init)
    spec = ModelSpec("big", "/big", split=split, group=("Pro", "mini"))
    offers = [
        Offer("127.0.0.1:1", Room(1, 1), {"mini": "en2"}),
        Offer("127.0.0.1:2", Room(1, 1), {"pro": "en3"}),
    ]
    peers = {"jaccl": [[None, "en2"], ["en3", None]], "ring": [["127.0.0.1:1"], ["127.0.0.1:2"]]}
    assert Link(membership(spec, offers, 5), None).group == (backend, peers[backend])
    offers[1].rdma_devices.clear()
    assert Link(membership(spec, offers, 5), None).group == ("ring", peers["ring"])


def test_a_transfer_that_is_out_of_step_is_never_computed_on(monkeypatch):
    wire = []
    monkeypatch.setattr("inference.runner.split.link._connect", lambda member: None)
    monkeypatch.setattr(mx.distributed, "send", lambda packet, *_, **__: wire.append(packet))
    monkeypatch.setattr(mx.distributed, "recv", lambda *_, **__: wire.pop(0))
    sender, receiver = (
        Link(Membership("pipeline", rank, ("", ""), ()), SimpleNamespace()) for rank in (0, 1)
    )
    for message in (b"one", b"two", b"three"):
        sender.send_message(message)
    assert receiver.receive_message() == b"one"
    del wire[0]
    with pytest.raises(LinkError, match="out of step"):
        receiver.receive_message()


def test_a_model_without_shard_is_refused_with_the_way_out(checkpoints):
    with group(tiny.build(checkpoints, "sliding"), 2, "tensor") as processes:
        assert "Use --split pipeline" in processes[0].reach("failed").status.error
