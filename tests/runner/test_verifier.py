"""Whatever a drafter proposes, a reply is what it would have been without."""

import random

import mlx.core as mx
import msgspec
import pytest

from inference import events
from inference.jobs import RawPrompt
from tests.runner.rigs import Rig, raw, resumed, say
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
    monkeypatch.setattr(off.model, "can_run_ahead", bool(seed))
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
    assert sum(step.drafted for step in rest.steps) == 26


def test_a_drafter_that_observes_can_pair_each_kept_token_with_what_the_model_made_of_it(rig, monkeypatch):
    class Observer(Oracle):
        observes = True

        def observe(self, latest):
            hidden, first = latest.in_order(computed[-1]), 0
            assert mx.array_equal(hidden[:, 0], rig.model.network.model.embed_tokens.weight[latest.tokens])
            for row in latest.rows:
                kept = latest.tokens[first : first + row.kept].tolist()
                seen.setdefault(row.sequence.request.job.id, {}).update(enumerate(kept, row.start))
                first += row.count

    expected = [rig.run(raw(5, start), sampling=rig.endless, max_tokens=30) for start in range(4)]
    computed, seen, embedding = [], {}, type(rig.model.network.model.embed_tokens)
    embed = embedding.__call__
    monkeypatch.setattr(embedding, "__call__", lambda *given: computed.append(embed(*given)) or computed[-1])
    on = speculating(rig.checkpoint.folder, Observer(expected, spoils=0.5))
    for reply in on.finish(*(on.submit(each.job) for each in expected)):
        assert seen[reply.job.id] == dict(enumerate([reply.job.input.prompt[-1], *reply.tokens[:-1]], 4))
