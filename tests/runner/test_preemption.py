"""Who is paused, for whom, and that their reply does not show it."""

import random

import pytest

from inference.events import Done, Started, Waiting
from inference.runner.cache.footprint import KV_BLOCK
from inference.runner.decoding.batch import Batch
from inference.runner.scheduling.preemption import TURN_TOKENS
from tests.runner.rigs import Rig, assert_same_output, raw


def narrow(rig, slots):
    return Rig(rig.checkpoint.folder, batch_size=slots, prefix_cache_gb=0)


def ask(rig, owner, count=1, length=4, max_tokens=1000, **fields):
    fields |= {"owner": owner, "max_tokens": max_tokens, "sampling": rig.endless}
    return [rig.submit(raw(length, start), **fields) for start in range(count)]


def steps_until(rig, condition, most=2000):
    for steps in range(most):
        if condition():
            return steps
        rig.advance()
    pytest.fail(f"It has not happened in {most} steps.")


def moving(rig, replies, steps=3):
    """The replies that get a token in the next few steps."""
    before = [len(reply.steps) for reply in replies]
    for _ in range(steps):
        rig.advance()
    return [reply for reply, count in zip(replies, before, strict=True) if len(reply.steps) > count]


@pytest.fixture
def tokens_read(monkeypatch):
    """The sizes of the chunks of prompt that the model reads."""
    sizes, step = [], Batch.step
    monkeypatch.setattr(
        Batch, "step", lambda self, chunks: (sizes.extend(x.count for x in chunks), step(self, chunks))
    )
    return sizes


@pytest.mark.parametrize("hog", [{"choices": 32}, {"count": 40}], ids=str)
def test_a_newcomer_starts_at_once_beside_a_user_who_holds_every_slot(rig, hog):
    held = ask(rig, "ann", **hog)
    rig.until(lambda: sum(len(reply.steps) for reply in held) > 200)
    (reply,) = ask(rig, "bob")
    assert steps_until(rig, lambda: reply.steps) <= 2


def test_a_user_who_was_served_much_before_starts_at_once_too(rig):
    rig = narrow(rig, 4)
    ask(rig, "ann", 8)
    rig.finish(*ask(rig, "bob", length=600, max_tokens=1))
    (reply,) = ask(rig, "bob")
    assert steps_until(rig, lambda: reply.steps) <= 2


def test_one_visitor_of_an_app_cannot_hold_every_slot(rig):
    rig = narrow(rig, 4)
    hog = ask(rig, "app", 8, subject="one")
    rig.until(lambda: hog[3].steps)
    (reply,) = ask(rig, "app", subject="two")
    assert steps_until(rig, lambda: reply.steps) <= 2


def test_slots_are_shared_out_once_and_then_stay_put(rig, tokens_read):
    rig = narrow(rig, 7)
    replies = ask(rig, "ann", 8)
    rig.until(lambda: replies[6].steps)
    replies += ask(rig, "bob", 8)
    moving(rig, replies)
    sharing = moving(rig, replies)
    assert [reply.job.owner for reply in sharing] == ["ann"] * 4 + ["bob"] * 3
    assert moving(rig, replies, steps=60) == sharing
    assert sum(tokens_read) == 10 * 4


def test_more_users_than_slots_take_long_turns(rig, tokens_read):
    rig = narrow(rig, 1)
    replies = [*ask(rig, "ann", max_tokens=300), *ask(rig, "bob", max_tokens=300)]
    assert TURN_TOKENS <= steps_until(rig, lambda: replies[1].steps) < TURN_TOKENS + 10
    rig.finish(*replies)
    assert tokens_read == [4, 4]


def test_a_paused_reply_says_so_and_one_that_waits_for_a_slot_says_nothing(rig):
    rig = narrow(rig, 2)
    replies = ask(rig, "ann", 3, max_tokens=20)
    moving(rig, replies[:2])
    rig.finish(*ask(rig, "bob", max_tokens=3), *replies)
    assert [[event.cause for event in reply.of(Waiting)] for reply in replies] == [[], ["paused"], []]


@pytest.mark.parametrize("flex", [False, True])
def test_a_paused_reply_is_unchanged(any_architecture, flex):
    rig = Rig(any_architecture, batch_size=2, prefix_cache_gb=0)
    sampling = rig.endless | {"temperature": 1.0}
    options = {"max_tokens": 14, "sampling": sampling, "top_logprobs": 0, "flex": flex}
    replies = [rig.submit(raw(length), **options) for length in (30, 9)]
    for _ in range(2):
        moving(rig, replies)
        rig.finish(*ask(rig, "bob", max_tokens=3))
    for reply in rig.finish(*replies):
        assert len(reply.of(Started)) == 1
        assert_same_output(reply, rig.run(reply.job))


def test_a_user_who_holds_all_the_memory_gives_up_some_and_loses_no_token(rig):
    rig = narrow(rig, 8)
    rig.allow(3 * rig.model.footprint.bytes(KV_BLOCK + 10))
    hog = ask(rig, "ann", 6, length=KV_BLOCK + 1, max_tokens=30, top_logprobs=0)
    rig.until(lambda: hog[0].steps and hog[2].steps)
    (reply,) = ask(rig, "bob", max_tokens=2)
    assert steps_until(rig, lambda: reply.steps) <= 2
    for reply in rig.finish(*hog)[:3]:
        assert_same_output(reply, rig.run(reply.job))


def test_flex_work_stands_aside_until_another_request_has_its_first_token(rig, tokens_read):
    rig = narrow(rig, 8)
    flex = ask(rig, "ann", 3, flex=True)
    rig.until(lambda: all(reply.steps for reply in flex))
    (long,) = ask(rig, "ann", length=1500, flex=True)
    rig.until(lambda: long.of(Started))
    before = len(flex[0].steps)
    (reply,) = ask(rig, "ann", length=1500, subject="other")
    rig.until(lambda: reply.steps)
    assert len(flex[0].steps) <= before + 1  # One was in flight.
    assert len(moving(rig, [reply, *flex], steps=10)) == 4
    rig.inbox.cancel(reply.job.ticket)
    rig.until(lambda: long.steps)
    assert sum(tokens_read) == 3 * 4 + 2 * 1500


def test_flex_work_waits_while_another_request_is_checked_but_not_for_long(rig):
    rig = narrow(rig, 8)
    flex = ask(rig, "ann", flex=True)
    rig.until(lambda: len(flex[0].steps) > 3)
    rig.inbox.hold(rig.job(raw(4), flex=True))
    assert moving(rig, flex, steps=1) == flex
    rig.inbox.hold(rig.job(raw(4), owner="bob"))
    assert moving(rig, flex, steps=1) == []
    assert moving(rig, flex, steps=1) == flex


def test_flex_prompts_are_read_in_small_chunks_and_seldom_while_others_decode(rig, tokens_read):
    (reply,) = ask(rig, "bob")
    rig.until(lambda: reply.steps)
    tokens_read.clear()
    ask(rig, "ann", length=1500, flex=True)
    rig.until(lambda: len(reply.steps) > 40)
    assert 1 <= len(tokens_read) <= 3
    assert max(tokens_read) <= 128


def test_flex_work_gets_no_slot_that_another_request_wants(rig):
    rig = narrow(rig, 2)
    flex = ask(rig, "ann", 2, max_tokens=20, flex=True)
    moving(rig, flex)
    others = ask(rig, "bob", 6, max_tokens=12)
    rig.advance()
    assert moving(rig, flex, steps=25) == []
    rig.finish(*flex, *others)


def test_flex_work_gives_up_its_memory_to_a_request_and_to_the_host(rig):
    rig.allow(rig.model.footprint.bytes(2 * KV_BLOCK + 10))
    (flex,) = ask(rig, "ann", length=2 * KV_BLOCK, max_tokens=20, flex=True)
    rig.until(lambda: flex.steps)
    (reply,) = ask(rig, "bob", max_tokens=2)
    assert steps_until(rig, lambda: reply.steps) <= 2
    rig.until(lambda: len(flex.steps) > 5)
    rig.allow(0)
    rig.settle()
    assert (flex.ended, rig.vitals.load.kv_bytes) == (False, 0)


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_ends_within_its_memory_and_leaves_nothing(rig, seed):
    rig, chance = narrow(rig, 3), random.Random(seed)
    room = chance.choice([2, 3, 5]) * rig.model.footprint.bytes(2 * KV_BLOCK)
    rig.allow(room)
    replies, cancelled = [], []
    while len(replies) + len(cancelled) < 30 or not rig.is_stuck:
        if len(replies) + len(cancelled) < 30 and (rig.is_stuck or chance.random() < 0.4):
            fields = {"length": chance.choice([1, 40, 250, 505]), "max_tokens": chance.randint(1, 14)}
            fields |= {"flex": chance.random() < 0.3, "choices": chance.choice([1, 1, 3])}
            replies += ask(rig, chance.choice("abc"), subject=chance.choice("xy"), **fields)
        elif replies and chance.random() < 0.05:
            cancelled.append(replies.pop(chance.randrange(len(replies))))
            rig.inbox.cancel(cancelled[-1].job.ticket)
        rig.advance()
        assert rig.vitals.load.kv_bytes <= room
    assert all(reply.of(Done) for reply in replies)
    assert all(len(reply.steps) == reply.job.choices * reply.job.max_tokens for reply in replies)
    assert not any(rig.vitals.load)


def test_a_burst_of_short_flex_prompts_makes_no_long_pass(rig, passes):
    rig.finish(*(rig.submit(raw(60, start), flex=True, max_tokens=1) for start in range(16)))
    assert max(map(sum, passes)) <= 128
