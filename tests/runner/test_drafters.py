"""What the drafters guess, counted in steps at fixed prices."""

import random

import pytest

from inference.runner.decoding.drafts import suffix
from inference.runner.decoding.drafts.corpus import Corpus
from inference.runner.decoding.drafts.follower import Follower
from inference.runner.decoding.drafts.forced import ForcedDrafter
from inference.runner.decoding.drafts.prediction import PredictionDrafter
from tests.runner.rigs import Rig, assert_same_output, raw, resumed, say, scope_of
from tests.runner.speculating import speculating
from tests.runner.test_verifier import SCHEMA

PICK = random.Random(0)
TEXT = [PICK.randrange(300) for _ in range(400)]
SAMPLED = {"temperature": 1.0}


def misses(text, reply, before=()):
    """The places in the reply whose tokens a follower does not guess."""
    corpus, written, missed = Corpus(text), [], []
    follower = Follower(written, list(before))
    for index, token in enumerate(reply):
        follower.catch_up(corpus)
        if not follower.chances(1) or follower.draft(1) != [token]:
            missed.append(index)
        written.append(token)
    return missed


def drafted(reply):
    return sum(step.drafted for step in reply.steps)


@pytest.mark.parametrize(
    ("reply", "missed"),
    [
        (TEXT, []),
        ([*TEXT[:100], 900, 901, *TEXT[101:]], [100, 101, 102]),
        ([*TEXT[:100], 900, *TEXT[100:]], [100, 101]),
        (TEXT[:100] + TEXT[110:], [100]),
    ],
    ids=["copy", "replaced", "inserted", "deleted"],
)
def test_a_follower_finds_its_place_one_token_after_an_edit(reply, missed):
    assert misses([1, 2, 3, 4, *TEXT], reply, before=[1, 2, 3, 4]) == missed


def test_a_follower_finds_a_passage_anywhere_in_a_long_prompt():
    pick = random.Random(1)
    prompt = [pick.randrange(300) for _ in range(150_000)]
    for start in (0, 70_000, 149_000):
        assert max(misses(prompt, prompt[start : start + 200])) < 10


def test_a_follower_learns_that_short_matches_mislead_in_this_reply():
    pick, corpus, reply = random.Random(2), Corpus(TEXT), TEXT[:1]
    follower = Follower(reply, [])
    follower.catch_up(corpus)
    at_first = follower.chances(1)[0]
    for _ in range(60):
        reply.append(pick.choice(TEXT))
        follower.catch_up(corpus)
    assert sum(follower.chances(1)) < at_first / 2


def test_an_earlier_reply_is_drafted_within_its_scope_and_never_outside(rig):
    on = speculating(rig.checkpoint.folder)
    options = {"sampling": on.endless | SAMPLED, "max_tokens": 60, "top_logprobs": 0}
    first, again = (on.run(raw(20), **options) for _ in range(2))
    assert_same_output(again, first)
    assert drafted(first) < 5 < 50 < drafted(again)
    for stranger in ({"owner": "bob"}, {"subject": "/browser"}, {"prefix_scope": scope_of("a namesake")}):
        assert drafted(on.run(raw(20), **options, **stranger)) == drafted(first)


def test_earlier_replies_take_bounded_memory():
    replies = suffix.Replies()
    for index in range(600):
        replies.add("busy", TEXT)
        replies.add(f"scope {index}", TEXT)
    sizes = {scope: len(corpus.tokens) for scope, corpus in replies.scopes.items()}
    assert sizes["busy"] <= suffix.SCOPE_TOKENS
    assert sum(sizes.values()) <= suffix.ALL_TOKENS
    assert "scope 599" in sizes
    assert "scope 0" not in sizes


def test_a_prediction_finds_its_place_again_and_is_counted_alike_however_the_reply_was_made(checkpoints):
    off = Rig(checkpoints.firehose())
    whole = off.run("script:prose", max_tokens=120)
    pieces = [step.raw for step in whole.steps]
    text = "".join([*pieces[:40], " §§§ no such words", *pieces[44:80], *pieces[90:]])
    job = off.job("script:prose", max_tokens=120, prediction=text)
    on = speculating(off.checkpoint.folder, PredictionDrafter())
    reply = on.run(job)
    assert reply.tokens == whole.tokens
    finish = reply.steps[-1].finish
    assert 90 < drafted(reply) <= finish.accepted_prediction_tokens <= 112
    predicted = len(off.prompter.prediction(text, 4096))
    assert finish.accepted_prediction_tokens + finish.rejected_prediction_tokens == predicted
    assert off.run(job).steps[-1].finish == finish
    assert on.run(resumed(job, whole.steps[:42])).steps[-1].finish == finish


def test_what_a_grammar_forces_is_drafted(rig):
    sampling = {"logit_bias": {rig.prompter.prediction(mark, 9)[0]: 20.0 for mark in '[{"'}}
    job = rig.job(say("Hi", response_schema=SCHEMA), sampling=sampling, max_tokens=60, top_logprobs=0)
    reply = speculating(rig.checkpoint.folder, ForcedDrafter()).run(job)
    assert_same_output(reply, rig.run(job))
    assert "_open" in "".join(step.raw for step in reply.steps if step.drafted)
