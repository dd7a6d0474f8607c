"""Whatever a drafter proposes, a reply is what it would have been without."""

import random

import mlx.core as mx
import msgspec
import pytest

from inference import events
from inference.jobs import RawPrompt
from inference.runner.batching.rows import Feed, Row
from inference.runner.decoding import verifier
from tests.runner.rigs import Rig, never_run_ahead, raw, resumed, say
from tests.runner.speculating import Oracle, speculating
from tests.support import tiny

SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": {"is_open": {"type": "boolean"}}, "required": ["is_open"]},
    "minItems": 2,
}
SAMPLINGS = [
    {},
    {"temperature": 1.0},
    {"temperature": 0.8, "top_p": 0.9, "top_k": 20, "min_p": 0.01},
    {"repetition_penalty": 1.3},
    {"temperature": 0.7, "presence_penalty": 0.5, "frequency_penalty": 0.5},
    {"temperature": 1.0, "logit_bias": {9: 3.0}},
]
KINDS = [(kind, None) for kind in ("attention", "sliding", "hybrid", "latent")] + [("attention", 8)]


def random_job(rig, pick):
    prompt = raw(pick.choice([3, 20, 240]), pick.randrange(99))
    return rig.job(
        say("Hi", response_schema=SCHEMA) if pick.random() < 0.25 else prompt,
        owner=pick.choice(["ann", "bob", "cy"]),
        sampling=pick.choice(SAMPLINGS) | {"seed": pick.randrange(2**64)},
        max_tokens=pick.randint(2, 40),
        choices=pick.choice([1, 1, 2]),
        top_logprobs=pick.choice([None, 0, 2]),
        stop=pick.choice([(), ("e", "Q")]),
        flex=pick.random() < 0.3,
    )


def assert_same_steps(steps, expected):
    def plain(each):
        return [msgspec.structs.replace(step, ticket="", logprob=None, drafted=False) for step in each]

    def scores(each):
        return [top.logprob for step in each if step.logprob for top in (step.logprob, *step.logprob.top)]

    assert plain(steps) == plain(expected)
    assert scores(steps) == pytest.approx(scores(expected), abs=5e-3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "kv_bits"), KINDS)
def test_replies_are_the_same_whatever_is_drafted(checkpoints, monkeypatch, kind, kv_bits, seed):
    """Jobs come at random times to too few slots, so that rows also join, pause and leave between drafts."""
    folder = tiny.build(checkpoints, kind, **({"head_dim": 32} if kv_bits else {}))
    pick, spec = random.Random(f"{kind}{kv_bits}{seed}"), {"kv_bits": kv_bits}
    off = Rig(folder, spec)
    if not seed:
        never_run_ahead(monkeypatch)
    expected = off.finish(*(off.submit(random_job(off, pick)) for _ in range(7)))
    on = speculating(folder, Oracle(expected, seed, spoils=0.6), spec=spec, batch_size=4)
    replies = []
    for each in expected:
        replies.append(on.submit(each.job))
        for _ in range(pick.randrange(4)):
            if not on.is_stuck:
                on.advance()
    for reply, each in zip(on.finish(*replies), expected, strict=True):
        assert isinstance(reply.events[-1], events.Done)
        for choice in range(reply.job.choices):
            assert_same_steps(reply.choice(choice), each.choice(choice))
    assert sum(step.drafted for reply in replies for step in reply.steps) > 10


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_a_stop_string_inside_an_accepted_run_ends_the_reply_and_its_cache_there(checkpoints, kind):
    off = Rig(tiny.build(checkpoints, kind))
    options = {"sampling": {"temperature": 1.0, "seed": 3}, "max_tokens": 40, "top_logprobs": 0}
    whole = off.run(raw(30), **options)
    last = next(step for step in whole.steps[8:] if step.raw and whole.text.count(step.raw) == 1)
    on = speculating(off.checkpoint.folder, Oracle([whole]))
    reply = on.run(msgspec.structs.replace(whole.job, stop=(last.raw,)))
    assert reply.tokens == whole.tokens[: last.position + 1]
    assert (reply.steps[-1].finish.stop_string, reply.steps[-1].drafted) == (last.raw, True)

    following = on.job(RawPrompt((*raw(30).prompt, *reply.tokens, 4, 5)), **options | {"max_tokens": 1})
    warm = on.run(following)
    assert warm.cached_tokens == 30 + last.position
    assert_same_steps(warm.steps, Rig(off.checkpoint.folder).run(following).steps)


def test_a_reply_that_failed_over_inside_a_run_carries_on_the_same(rig):
    whole = rig.run(raw(9), sampling=rig.endless | SAMPLINGS[4], max_tokens=40)
    on = speculating(rig.checkpoint.folder, Oracle([whole]))
    rest = on.run(resumed(whole.job, whole.steps[:13]))
    assert_same_steps(rest.steps, whole.steps[13:])
    assert sum(step.drafted for step in rest.steps) == 24


def test_a_draft_can_pair_each_token_with_what_the_model_made_of_it(rig, monkeypatch):
    """The batch puts rows in an order of its own, with a run last."""
    model, tokens = rig.model, [5, 6, 7, 8, 9]
    monkeypatch.setattr(model.grouped, "watched", (0,))
    feeds = {Row(model.empty_cache(), 0): Feed(count, count) for count in (3, 1, 1)}
    hidden = model.new_batch().forward(feeds, mx.array(tokens)).hidden
    for part in (slice(0, 3), slice(3, 4), slice(4, 5)):
        model.read(tokens[part], model.new_cache())
        assert mx.allclose(hidden[part], model.grouped.take_hidden(), atol=1e-4)


@pytest.mark.parametrize("sampling", [{"repetition_penalty": 1.3, "frequency_penalty": 0.5}, None])
def test_a_row_with_a_penalty_or_a_grammar_checks_its_draft_in_one_draw(rig, monkeypatch, sampling):
    prompt = raw(9) if sampling else say("Hi", response_schema=SCHEMA)
    whole = rig.run(prompt, sampling=(sampling or {}) | {"ignore_eos": bool(sampling)}, max_tokens=21)
    draws, sample = [], verifier.sampling.sample
    monkeypatch.setattr(verifier.sampling, "sample", lambda *given: draws.append(1) or sample(*given))
    assert speculating(rig.checkpoint.folder, Oracle([whole])).run(whole.job).tokens == whole.tokens
    assert (len(whole.tokens), len(draws)) == (21, 2)
