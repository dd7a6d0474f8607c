"""A prompt's log probabilities, against one pass of the bare model."""

import mlx.core as mx
import msgspec
import pytest

from inference import events
from inference.runner.decoding import scoring
from tests.runner.rigs import Rig, raw
from tests.support import tiny

PROMPT = raw(150)
SCORED = {"echo": True, "top_logprobs": 2, "max_tokens": 0}


@pytest.fixture(params=["attention", "hybrid"])
def rig(request, checkpoints, monkeypatch):
    rig = Rig(tiny.build(checkpoints, request.param))
    monkeypatch.setattr(scoring, "MAX_LOGITS", 20 * rig.model.width)
    return rig


def scores(reply, start=0):
    entries = []
    for stretch in reply.of(events.PromptScores):
        assert stretch.position == start + len(entries)
        entries += stretch.logprobs
    return entries


def direct(rig):
    logits = rig.model.network(mx.array([PROMPT.prompt]))[0, :-1, : rig.prompter.vocabulary_size]
    logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
    own = [logprobs[place, token].item() for place, token in enumerate(PROMPT.prompt[1:])]
    return own, logprobs.max(axis=-1).tolist()


def test_scores_come_in_chunks_and_are_the_same_with_the_prefix_cached(rig):
    own, best = direct(rig)
    for _ in range(2):
        reply = rig.run(PROMPT, **SCORED)
        assert [each.logprob for each in scores(reply)[1:]] == pytest.approx(own, abs=1e-3)
        assert [each.top[0].logprob for each in scores(reply)[1:]] == pytest.approx(best, abs=1e-3)
        assert len(reply.of(events.PromptScores)) > 4
        assert (reply.steps, type(reply.events[-1])) == ([], events.Done)
    assert rig.run(PROMPT, max_tokens=1).cached_tokens == 149


def test_several_choices_share_one_set_of_scores_that_precedes_their_steps(rig):
    reply = rig.run(PROMPT, **SCORED | {"max_tokens": 2, "choices": 3}, sampling=rig.endless)
    assert (len(scores(reply)), len(reply.steps)) == (150, 6)
    assert reply.events.index(reply.of(events.PromptScores)[-1]) < reply.events.index(reply.steps[0])


@pytest.mark.parametrize("delivered", [1, 70, 150])
def test_a_replay_scores_only_what_is_missing(rig, delivered):
    job = rig.run(PROMPT, **SCORED).job
    again = rig.run(msgspec.structs.replace(job, attempt=2, scored=delivered))
    rest = [each.logprob for each in scores(again, delivered)]
    assert rest == pytest.approx(direct(rig)[0][delivered - 1 :], abs=1e-3)


def test_a_prompt_of_one_token_has_nothing_to_score(rig):
    assert len(scores(rig.run(raw(1), **SCORED))) == 1
