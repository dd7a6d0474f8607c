"""A model split over runner processes on loopback, against the same model in one process."""

import signal
from contextlib import ExitStack, contextmanager

import mlx.core as mx
import pytest
from mlx_lm.utils import load_model

from inference.jobs import RawPrompt
from inference.pipe import DEVICE_ERROR_STATUS, Allowance, Cancel, Membership, Room, Stop
from inference.runner.split.shares import divide
from inference.runner.split.stage import Stage, possible_cuts, watch
from tests.runner.rigs import PLENTY, Process, Rig, assert_same_output, raw
from tests.support import tiny
from tests.support.services import free_port

ENDLESS = {"sampling": {"ignore_eos": True}, "top_logprobs": 0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}


@contextmanager
def group(folder, ranks, split="pipeline", spec=None, **settings):
    addresses = tuple(f"127.0.0.1:{free_port()}" for _ in range(ranks))
    spec = (spec or {}) | {"split": split, "group": tuple("cab"[:ranks])}
    with ExitStack() as stack:
        members = (
            Membership(split, rank, addresses, (Room(PLENTY, PLENTY),) * ranks) for rank in range(ranks)
        )
        processes = [stack.enter_context(Process(folder, spec, member=each, **settings)) for each in members]
        for process in processes:
            process.send(Allowance(PLENTY, PLENTY))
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


def test_a_model_without_shard_is_refused_with_the_way_out(checkpoints):
    with group(tiny.build(checkpoints, "sliding"), 2, "tensor") as processes:
        assert "Use --split pipeline" in processes[0].reach("failed").status.error


def test_layers_follow_each_ranks_room_and_the_leader_also_holds_the_embedding():
    assert divide([10] * 8, [300, 100], 0) == [range(6), range(6, 8)]
    assert divide([10] * 8, [100, 100], 40) == [range(2), range(2, 8)]
    assert divide([10] * 3, [1, 1000, 1], 0) == [range(1), range(1, 2), range(2, 3)]


def test_no_cut_parts_layers_that_share_their_kv(checkpoints):
    folder = tiny.build(checkpoints, "shared-kv")
    whole, *parts = (load_model(folder)[0] for _ in range(3))
    seen, tokens = watch(whole), mx.array([[3, 4, 5]])
    assert possible_cuts(seen) == [0, 2, 4]
    first, second = Stage(parts[0], seen, range(2)), Stage(parts[1], seen, range(2, 4))
    hidden = second(tokens, first(tokens, cache=first.make_cache()), cache=second.make_cache())
    assert mx.allclose(first.logits(hidden[0]), whole(tokens)[0], atol=1e-5)
