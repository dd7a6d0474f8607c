"""A model split over runner processes on loopback, against the same model in one process."""

import json
import os
import re
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import pytest
from mlx_lm.utils import load_model
from msgspec.structs import replace

from inference.fleet.groups import Offer, membership
from inference.host.folders import Folders
from inference.host.ranks import Leader, Pulse
from inference.jobs import ModelSpec, RawPrompt
from inference.pipe import DEVICE_ERROR_STATUS, Allowance, Cancel, Membership, Room, Stop
from inference.runner.split.files import fetch_outline
from inference.runner.split.link import Link, LinkError
from inference.runner.split.shares import divide, divide_between
from inference.runner.split.stage import Stage, possible_cuts, watch
from tests.runner.rigs import PLENTY, Process, Rig, assert_same_output, raw
from tests.support import tiny
from tests.support.deployment import host_settings
from tests.support.hub import COMMIT, REPO, Hub
from tests.support.services import free_port

ENDLESS = {"sampling": {"ignore_eos": True}, "top_logprobs": 0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}


@contextmanager
def group(folder, ranks, split="pipeline", spec=None, before_each=lambda rank: None, **settings):
    addresses = tuple(f"127.0.0.1:{free_port()}" for _ in range(ranks))
    spec = (spec or {}) | {"split": split, "group": tuple("cab"[:ranks])}
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            before_each(rank)
            member = Membership(split, rank, addresses, (Room(PLENTY, PLENTY),) * ranks)
            processes.append(stack.enter_context(Process(folder, spec, member=member, **settings)))
            processes[-1].send(Allowance(PLENTY, PLENTY))
        yield processes


def ready(processes):
    return [process.reach("ready") for process in processes]


def check_a_days_work(leader, alone):
    """Long and short prompts at once, a cancellation, a cached turn, a branch, and a scored prompt."""
    replies = [
        leader.submit(raw(length, length), max_tokens=60, **ENDLESS) for length in (5, 700, 20, 300, 9)
    ]
    left = leader.submit(raw(30, 3), max_tokens=3000, **ENDLESS)
    leader.until(lambda: left.steps)
    leader.send(Cancel(left.job.ticket))
    leader.finish(*replies)
    first = replies[1]
    tokens = (*first.job.input.prompt, *first.tokens, 5, 6, 7)
    replies.append(leader.run(RawPrompt(tokens), max_tokens=8, **ENDLESS))
    assert replies[-1].cached_tokens >= 700 + 59
    replies.append(leader.run(RawPrompt((*tokens[:400], 9, 9)), max_tokens=8, **ENDLESS))
    replies.append(leader.run(raw(40, 1), max_tokens=2, echo=True, **ENDLESS))
    for reply in replies:
        assert_same_output(reply, alone.run(reply.job))
    return replies


@pytest.mark.parametrize(
    ("kind", "ranks", "changes"),
    [
        ("attention", 2, {}),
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


def test_a_tensor_split_replies_as_one_process_does(checkpoints):
    folder = tiny.build(checkpoints, "attention", num_key_value_heads=2)
    with group(folder, 2, "tensor") as processes:
        alone = Rig(folder)
        assert all(each.status.weights_bytes < alone.model.weights_bytes for each in ready(processes))
        check_a_days_work(processes[0], alone)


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
        processes[1].child.send_signal(signal.SIGKILL)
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


def test_layers_follow_each_ranks_room_and_the_leader_also_holds_the_embedding():
    assert divide([10] * 8, [300, 100], 0) == [range(6), range(6, 8)]
    assert divide([10] * 8, [100, 100], 40) == [range(2), range(2, 8)]
    assert divide([10] * 3, [1, 1000, 1], 0) == [range(1), range(1, 2), range(2, 3)]


def test_free_memory_divides_the_layers_unless_other_models_must_go():
    assert divide_between([Room(30, 100), Room(90, 100)], [10] * 8, 0) == [range(2), range(2, 8)]
    assert divide_between([Room(10, 100), Room(50, 100)], [10] * 8, 0) == [range(4), range(4, 8)]


def test_no_cut_parts_layers_that_share_their_kv(checkpoints):
    folder = tiny.build(checkpoints, "shared-kv")
    whole, *parts = (load_model(folder)[0] for _ in range(3))
    seen, tokens = watch(whole), mx.array([[3, 4, 5]])
    assert possible_cuts(seen) == [0, 2, 4]
    first, second = Stage(parts[0], seen, range(2)), Stage(parts[1], seen, range(2, 4))
    hidden = second(tokens, first(tokens, cache=first.make_cache()), cache=second.make_cache())
    assert mx.allclose(first.logits(hidden[0]), whole(tokens)[0], atol=1e-5)
