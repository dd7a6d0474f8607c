"""Many jobs at once."""

import random

import mlx.core as mx
import pytest

from inference.events import Done, Failed, Started
from inference.jobs import Chat, Message
from inference.problems import JobError
from inference.runner.decoding.pace import CPU, GPU, Pace
from inference.runner.decoding.sampling import Sampler
from inference.runner.decoding.transcript import Transcript
from inference.runner.models.weights import on_cpu
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.runner.speculating import Oracle, speculating
from tests.support import adapters, tiny


def test_a_reply_does_not_depend_on_who_joins_and_leaves(any_architecture):
    rig, chance = Rig(any_architecture, batch_size=4), random.Random(0)
    jobs = [
        rig.job(
            raw(chance.choice([1, 2, 9, 23, 24, 25, 70]), start=index % 3),
            max_tokens=chance.choice([1, 2, 8, 30]),
            sampling={"temperature": chance.choice([0.0, 1.0]), "seed": index},
            top_logprobs=0,
        )
        for index in range(10)
    ]
    replies = []
    for job in jobs:
        replies.append(rig.submit(job))
        for _ in range(chance.randrange(6)):
            if not rig.is_stuck:
                rig.advance()
    rig.finish(*replies)
    alone = Rig(any_architecture, prefix_cache_gb=0)
    for reply in replies:
        assert_same_output(reply, alone.run(reply.job))


def test_one_report_carries_a_step_of_the_whole_batch(rig):
    rig.finish(*[rig.submit(raw(3, start), max_tokens=6, sampling=rig.endless) for start in range(5)])
    assert max(len({event.ticket for event in report.events}) for report in rig.reports) == 5


def test_the_first_token_is_sent_in_the_turn_that_takes_the_job(rig):
    reply = rig.submit(raw(10), sampling=rig.endless)
    rig.advance()
    assert len(reply.steps) == 1


@pytest.mark.parametrize(("kind", "expected"), [("attention", 2), ("unbatchable", 1), ("batch-shy", 1)])
def test_no_more_run_than_the_batch_size_and_the_cache_allow(checkpoints, kind, expected):
    rig = Rig(tiny.build(checkpoints, kind), batch_size=2)
    replies = [rig.submit(raw(3), sampling=rig.endless) for _ in range(10)]
    for _ in range(5):
        rig.advance()
    assert sum(bool(reply.steps) for reply in replies) == expected
    assert (rig.vitals.load.running, rig.vitals.load.waiting) == (expected, 10 - expected)


def test_a_model_that_padding_would_mislead_gives_the_same_output_in_company(checkpoints):
    rig = Rig(tiny.build(checkpoints, "padding-shy"), prefix_cache_gb=0)
    options = {"max_tokens": 3, "sampling": rig.endless, "top_logprobs": 0}
    short, _ = rig.finish(rig.submit(raw(3), **options), rig.submit(raw(20), **options))
    assert_same_output(short, rig.run(short.job))


def test_choices_differ_and_may_outnumber_the_batch(rig):
    rig = Rig(rig.checkpoint.folder, batch_size=2)
    reply = rig.run(raw(9), choices=3, max_tokens=8, sampling=rig.endless | {"temperature": 1.0})
    assert len({tuple(step.token for step in reply.choice(index)) for index in range(3)}) == 3
    assert (len(reply.steps), len(reply.of(Started)), len(reply.of(Done))) == (24, 1, 1)


def test_running_replies_keep_moving_while_a_long_prompt_is_read(rig):
    running = rig.submit(raw(5), sampling=rig.endless)
    rig.until(lambda: running.steps)
    long = rig.submit(raw(2000, start=1), owner="bob", max_tokens=1)
    rig.finish(long)
    assert len(running.steps) >= 2000 // (CPU if on_cpu() else GPU).shared.most


@pytest.mark.parametrize("owner", ["ann", "bob"])
def test_a_short_prompt_overtakes_long_ones(rig, owner):
    long = [rig.submit(raw(3000, start), max_tokens=1) for start in range(2)]
    rig.advance()
    rig.run(raw(10, start=5), owner=owner, max_tokens=1)
    assert not any(reply.steps for reply in long)


@pytest.mark.parametrize("stage", ["unchecked", "accepted", "queued", "reading", "decoding"])
def test_a_cancelled_job_falls_silent_and_frees_its_slot(rig, stage):
    rig = Rig(rig.checkpoint.folder, batch_size=1)
    if stage == "queued":
        rig.submit(raw(3), max_tokens=5, sampling=rig.endless)
    job = rig.job(raw(3000 if stage == "reading" else 5), sampling=rig.endless)
    reply = rig.replies[job.ticket]
    rig.inbox.hold(job)
    if stage != "unchecked":
        rig.intake.check(job.ticket)
    for _ in range({"queued": 1, "reading": 1, "decoding": 4}.get(stage, 0)):
        rig.advance()
    before = list(reply.events)
    rig.inbox.cancel(job.ticket)
    rig.intake.check(job.ticket)
    assert rig.run(raw(4, start=9), max_tokens=3, sampling=rig.endless).ended
    rig.settle()
    assert reply.events == before
    assert rig.vitals.load[:3] == (0, 0, 0)


def test_a_parser_that_raises_fails_its_job_alone(rig, monkeypatch):
    options = {"max_tokens": 12, "sampling": rig.endless, "top_logprobs": 0}
    expected = rig.run(raw(9), **options)
    victim, mate = rig.submit(raw(7, start=1), choices=2, **options), rig.submit(raw(9), **options)
    add = Transcript.add

    def faulty(self, token, **keywords):
        if self._job_id == victim.job.id and len(victim.steps) > 4:
            raise RuntimeError("secret")
        return add(self, token, **keywords)

    monkeypatch.setattr(Transcript, "add", faulty)
    rig.finish(victim, mate)
    assert victim.problem.code == "internal"
    assert "secret" not in victim.problem.message
    assert_same_output(mate, expected)


def test_a_grammar_that_raises_in_mid_step_fails_its_job_alone(rig, monkeypatch):
    class Stuck:
        def allowed_along(self, draft, width):
            raise JobError("invalid_request", "No token fits.")

    options = {"max_tokens": 12, "sampling": rig.endless, "top_logprobs": 0}
    expected = rig.run(raw(9), **options)
    mate = rig.submit(raw(9), **options)
    rig.until(lambda: len(mate.steps) > 2)
    victim = rig.submit(raw(7, start=1), sampling={"presence_penalty": 1.0})
    create = Sampler.__init__

    def with_stuck_grammar(self, *arguments):
        create(self, *arguments)
        self._constraint = Stuck()

    monkeypatch.setattr(Sampler, "__init__", with_stuck_grammar)
    rig.finish(victim, mate)
    assert (type(victim.events[-1]), victim.problem.message, victim.steps) == (Failed, "No token fits.", [])
    assert_same_output(mate, expected)


def test_quantized_weights_are_served(checkpoints):
    plain = Rig(tiny.build(checkpoints, "attention", dtype=mx.bfloat16))
    quantized = Rig(tiny.build(checkpoints, "attention", dtype=mx.bfloat16, quantized=True))
    assert len(quantized.run(raw(9), max_tokens=5, sampling=plain.endless).steps) == 5
    assert quantized.model.weights_bytes < plain.model.weights_bytes / 3


def test_an_adapter_changes_the_output_and_the_revision(rig, tmp_path):
    adapter = adapters.lora(rig.checkpoint.folder, tmp_path)
    adapted = Rig(rig.checkpoint.folder, {"adapter": str(adapter)}, prefix_cache_gb=0)
    first, second, plain = (each.run(raw(9), max_tokens=8) for each in (adapted, adapted, rig))
    assert first.tokens == second.tokens != plain.tokens
    assert first.events[0].revision != plain.events[0].revision


def test_a_burst_of_short_prompts_joins_together(rig):
    replies = [rig.submit(raw(36, start), sampling=rig.endless) for start in range(8)]
    rig.advance()
    assert all(reply.steps for reply in replies)


def test_a_chunk_a_first_token_a_draft_and_a_plain_row_share_one_pass(rig, passes):
    drafted = rig.run(raw(9), sampling=rig.endless, max_tokens=200)
    oracle = Oracle([drafted])
    oracle.chances = lambda sequence, most: [1.0] * most * (sequence.request.job.id == drafted.job.id)
    on = speculating(rig.checkpoint.folder, oracle)
    running = [on.submit(drafted.job), on.submit(raw(5, start=1), sampling=on.endless)]
    on.until(lambda: all(len(reply.steps) > 1 for reply in running))
    passes.clear()
    on.submit(raw(20, start=2), owner="bob")
    on.advance()
    (counts,) = passes
    assert (max(counts[:2]) > 1, min(counts[:2]), counts[2:]) == (True, 1, [20])


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid", "latent"])
def test_a_cached_turns_first_token_takes_one_pass(checkpoints, passes, kind):
    rig, messages = Rig(tiny.build(checkpoints, kind)), [Message("user", "Tell me about foxes. " * 5)]
    for turn in range(3):
        passes.clear()
        reply = rig.run(Chat(tuple(messages)), max_tokens=1)
        messages += [Message("assistant", "No."), Message("user", "Why?")]
        assert not turn or (len(passes), reply.cached_tokens > 20) == (1, True)


def test_a_newcomers_prompt_waits_for_no_round_of_others_and_starves_none(rig, passes, monkeypatch):
    monkeypatch.setattr(Pace, "chunk", lambda *_: 100)
    long = [rig.submit(raw(900, start), owner=f"agent-{start}", max_tokens=1) for start in range(4)]
    rig.until(lambda: len(passes) >= 4)
    for turn in range(80):
        passes.clear()
        assert rig.run(raw(10, turn), owner=f"chat-{turn}", max_tokens=1).steps
        assert len(passes) <= 3
    assert all(reply.ended for reply in long)
