"""The runner stays within its allowance."""

import gc

import mlx.core as mx
import pytest

from inference.events import Accepted, Declined, Started, Waiting
from inference.runner.cache import kv
from inference.runner.cache.footprint import KV_BLOCK
from inference.runner.decoding.pace import Pace
from inference.runner.models.weights import on_cpu, plan_weights
from tests.runner.rigs import PLENTY, Rig, assert_same_output, raw, resumed
from tests.support import tiny


def room_for(rig, sequences, length):
    return sequences * rig.model.footprint.bytes(length)


def test_what_is_set_aside_covers_what_mlx_holds(any_architecture, monkeypatch):
    monkeypatch.setattr(Pace, "chunk", lambda *_: 256)
    slack = 128_000  # MLX rounds small arrays up, and lets a view keep up to 16 kB of its source.
    rig = Rig(any_architecture)
    gc.collect()
    before = mx.get_active_memory()
    replies = [rig.submit(raw(length), max_tokens=25, sampling=rig.endless) for length in (5, 2800, 1000)]
    while not rig.is_stuck:
        held = mx.get_active_memory() - before
        kv_bytes = rig.vitals.load.kv_bytes
        rig.advance()  # Its figures include what the turn before added to the prefix cache.
        mx.synchronize()
        assert held <= kv_bytes + rig.vitals.load.cache_bytes + slack
    assert all(len(reply.steps) == 25 for reply in replies)


def test_a_cache_of_a_models_own_kind_is_counted_as_it_grows(checkpoints):
    model = Rig(tiny.build(checkpoints, "own-cache")).model
    cache = model.new_cache()
    for length in (256, 512, 768):
        model.read([1] * 256, cache)
        mx.eval(kv.compact(cache))
        assert kv.size(cache) <= model.footprint.bytes(length) <= 2 * kv.size(cache)


def test_a_window_holds_no_chunk_of_prompt_between_turns(checkpoints, monkeypatch):
    monkeypatch.setattr(Pace, "chunk", lambda *_: 1024)
    rig = Rig(tiny.build(checkpoints, "sliding"), prefix_cache_gb=0)
    gc.collect()
    before = mx.get_active_memory()
    rig.submit(raw(1200), max_tokens=1)
    rig.advance()
    mx.synchronize()
    assert mx.get_active_memory() - before <= rig.vitals.load.kv_bytes


def test_an_evicted_reply_carries_on_from_its_snapshot_on_disk(checkpoints, monkeypatch, tmp_path):
    rig = Rig(tiny.build(checkpoints, "hybrid"), home=str(tmp_path))
    reply = rig.submit(raw(300), max_tokens=30, sampling=rig.endless, flex=True)
    rig.until(lambda: len(reply.steps) >= 20)
    rig.allow(0)
    rig.settle()
    monkeypatch.setattr(
        rig.model, "read", lambda tokens, _: pytest.fail(f"It read {len(tokens)} tokens again.")
    )
    rig.allow(room_for(rig, 2, 330))
    assert len(rig.finish(reply)[0].steps) == 30


def test_a_sliding_window_narrows_when_its_longest_sequence_leaves(checkpoints):
    rig = Rig(tiny.build(checkpoints, "wide-window"), prefix_cache_gb=0)
    options = {"max_tokens": 12, "sampling": rig.endless, "top_logprobs": 0}
    gc.collect()
    before = mx.get_active_memory()
    long = rig.submit(raw(1900), sampling=rig.endless)
    rig.until(lambda: long.steps)
    shorts = [rig.submit(raw(5 + start, start), **options) for start in range(4)]
    rig.until(lambda: all(reply.steps for reply in shorts))
    rig.inbox.cancel(long.job.ticket)
    rig.until(lambda: len(shorts[0].steps) > 5)
    mx.synchronize()
    assert mx.get_active_memory() - before <= rig.vitals.load.kv_bytes + 64_000
    for reply in rig.finish(*shorts):
        assert_same_output(reply, rig.run(reply.job))


def test_no_max_tokens_does_not_reserve_the_context(rig):
    rig.allow(room_for(rig, 4, KV_BLOCK + 10))
    replies = [rig.submit(raw(5, start), sampling=rig.endless) for start in range(4)]
    rig.advance()
    assert all(reply.steps for reply in replies)


def test_a_short_request_costs_its_own_length_beside_a_long_one(rig):
    room = room_for(rig, 1, 1005) + room_for(rig, 1, 10)
    rig.allow(room)
    long, short, extra = (rig.submit(raw(size), max_tokens=20, sampling=rig.endless) for size in (1000, 5, 5))
    rig.until(lambda: long.steps and short.steps)
    assert (rig.vitals.load.kv_bytes, extra.steps) == (room, [])
    assert rig.heartbeats[-1].wanted_bytes == rig.model.weights_bytes + room + room_for(rig, 1, 10)
    rig.finish(long, short, extra)


def test_work_waits_for_an_allowance_and_says_what_it_needs(rig):
    rig.allow(0)
    reply = rig.submit(raw(5), max_tokens=3)
    rig.settle()
    assert [type(event) for event in reply.events] == [Accepted, Waiting]
    assert reply.events[-1].cause == "memory"
    rig.allow(rig.heartbeats[-1].wanted_bytes - rig.model.weights_bytes)
    assert rig.finish(reply)[0].steps
    assert rig.heartbeats[-1].wanted_bytes == 0


def test_the_prefix_cache_is_shed_before_work_waits(rig):
    rig.allow(room_for(rig, 1, 600))
    rig.run(raw(500), max_tokens=1)
    rig.settle()
    assert rig.vitals.load.cache_bytes
    reply = rig.submit(raw(590, start=1), max_tokens=5, sampling=rig.endless)
    rig.until(lambda: reply.steps)
    assert rig.vitals.load.cache_bytes == 0


def test_a_smaller_allowance_sheds_the_cache_and_lets_running_replies_end(rig):
    rig.run(raw(100), max_tokens=1)
    running = rig.submit(raw(5, start=1), max_tokens=10, sampling=rig.endless)
    rig.until(lambda: running.steps)
    rig.allow(0)
    waiting = rig.submit(raw(5, start=2))
    rig.settle()
    assert (len(running.steps), waiting.steps, rig.vitals.load.cache_bytes) == (10, [], 0)
    assert rig.heartbeats[-1].allowance == rig.model.weights_bytes


def test_growth_that_does_not_fit_sends_a_sequence_back_unharmed(rig):
    sampling = rig.endless | {"temperature": 1.0}
    jobs = [rig.job(raw(250, start), max_tokens=280, sampling=sampling, top_logprobs=0) for start in (0, 1)]
    expected = Rig(rig.checkpoint.folder)
    room = room_for(rig, 2, 2 * KV_BLOCK - 1)
    rig.allow(room)
    replies, running = [rig.submit(job) for job in jobs], []
    while not all(reply.ended for reply in replies):
        rig.advance()
        assert rig.vitals.load.kv_bytes + rig.vitals.load.cache_bytes <= room
        running.append(rig.vitals.load[:2])
    assert running.index((2, 0)) < running.index((1, 1))
    for reply, undisturbed in zip(replies, expected.finish(*map(expected.submit, jobs)), strict=True):
        assert_same_output(reply, undisturbed)
        assert len(reply.of(Started)) == 1


def test_what_can_never_fit_is_refused_with_the_numbers(rig):
    rig.allow(0, ceiling=room_for(rig, 1, 300))
    problem = rig.run(raw(1000)).problem
    assert (problem.code, problem.overflow.prompt_tokens) == ("context_length_exceeded", 1000)
    assert problem.message.startswith(
        "This model's maximum context length is 512 tokens in this host's memory"
    )
    assert "needs 0.25 MiB, and the weights leave 0.12 MiB" in problem.message


def test_a_reply_ends_where_memory_does(rig):
    rig.allow(room_for(rig, 1, 300), ceiling=room_for(rig, 1, 300))
    reply = rig.run(raw(500), sampling=rig.endless)
    assert (len(reply.steps), reply.steps[-1].finish.reason) == (12, "length")


def test_a_lower_ceiling_refuses_what_is_already_waiting(rig):
    rig.allow(0)
    reply = rig.submit(raw(1000))
    rig.settle()
    rig.allow(0, ceiling=room_for(rig, 1, 300))
    assert rig.finish(reply)[0].problem.code == "context_length_exceeded"


def test_a_replay_that_cannot_fit_is_left_to_another_host(rig):
    whole = rig.run(raw(600), max_tokens=4, sampling=rig.endless)
    rig.allow(0, ceiling=room_for(rig, 1, 300))
    last = rig.run(resumed(whole.job, whole.steps[:2])).events[-1]
    assert isinstance(last, Declined)


def test_nothing_is_left_of_finished_jobs(rig):
    rig = Rig(rig.checkpoint.folder, prefix_cache_gb=0)

    def held_after(count):
        for index in range(count):
            rig.run(raw(5), owner=f"user-{index}", max_tokens=1 + index % 3)
        rig.settle()
        for record in (rig.replies, rig.reports, rig.heartbeats):
            record.clear()
        gc.collect()
        mx.synchronize()
        return len(gc.get_objects()), mx.get_active_memory()

    assert held_after(10) == pytest.approx(held_after(60), abs=25)


@pytest.mark.skipif(mx.default_device() != mx.cpu, reason="Only a CPU widens weights")
@pytest.mark.skipif(not on_cpu(), reason="A GPU takes weights as they are")
def test_weights_are_widened_on_a_cpu_only_if_memory_allows(checkpoints):
    rig = Rig(tiny.build(checkpoints, "attention", dtype=mx.bfloat16))
    wide = rig.model.weights_bytes
    assert plan_weights(rig.checkpoint, PLENTY) == (wide, True)
    assert plan_weights(rig.checkpoint, wide) == (wide // 2, False)


def test_a_paused_row_does_not_keep_the_state_of_those_that_it_ran_with(checkpoints, monkeypatch):
    monkeypatch.setattr("inference.runner.batching.grouped.LONGEST_STACKED", 0)  # As for long rows.
    wide = {"linear_num_value_heads": 8, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    rig = Rig(tiny.build(checkpoints, "hybrid", **wide), batch_size=6, prefix_cache_gb=0)
    gc.collect()
    before = mx.get_active_memory()
    for owner in ["ann"] * 6 + ["bob", "cy", "di", "ed"]:
        reply = rig.submit(raw(4), owner=owner, sampling=rig.endless)
        rig.until(lambda reply=reply: len(reply.steps) > 2)
    mx.synchronize()
    assert mx.get_active_memory() - before < 1.2 * rig.vitals.load.kv_bytes
