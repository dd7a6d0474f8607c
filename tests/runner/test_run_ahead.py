"""A step starts before the last one's tokens are known."""

import pytest

from inference.runner.decoding.batch import Batch
from tests.runner.rigs import Rig, assert_same_output, never_run_ahead, raw, say
from tests.runner.speculating import Oracle, speculating
from tests.support import tiny

PENALTIES = {"repetition_penalty": 1.5, "presence_penalty": 0.5, "frequency_penalty": 0.5}
SCHEMA = {"type": "array", "items": {"type": "boolean"}, "minItems": 20}


@pytest.mark.parametrize(
    ("prompt", "sampling"),
    [(raw(9), PENALTIES), (say("Hi", response_schema=SCHEMA), {})],
    ids=["penalty", "grammar"],
)
def test_a_row_that_needs_its_last_token_does_not_stop_it(rig, monkeypatch, prompt, sampling):
    options = {"max_tokens": 24, "top_logprobs": 0}
    replies = [rig.submit(prompt, sampling=rig.endless | sampling, **options)]
    rig.until(lambda: replies[0].steps)  # The plain reply must end last, however long this prompt takes.
    replies.append(rig.submit(raw(5, start=1), sampling=rig.endless, **options))
    rig.until(lambda: all(len(reply.steps) > 3 for reply in replies))
    network, delivered = type(rig.model.network), []
    forward = network.__call__

    def noted(*arguments, **keywords):
        delivered.append(len(replies[1].steps))
        return forward(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(network, "__call__", noted)
        rig.finish(replies[1])
    # Step by step, each token still to come would have needed a pass. One was already under way.
    assert len(delivered) == 24 - delivered[0] - 1
    rig.finish(*replies)
    never_run_ahead(monkeypatch)
    in_step = Rig(rig.checkpoint.folder)
    for reply in replies:
        assert_same_output(reply, in_step.run(reply.job))


@pytest.fixture
def waits(monkeypatch):
    """For each step, whether it was built only after the one before had given its tokens."""
    noted, start = [], Batch._start

    def noting(self, *parts):
        latest = start(self, *parts)
        noted.extend([self._ahead is None] if latest else [])
        return latest

    monkeypatch.setattr(Batch, "_start", noting)
    return noted


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_neither_prompts_nor_joins_nor_likely_drafts_stop_it(checkpoints, monkeypatch, waits, kind):
    folder, options = tiny.build(checkpoints, kind), {"sampling": {"ignore_eos": True}, "top_logprobs": 0}
    off = Rig(folder)
    with monkeypatch.context() as patch:
        never_run_ahead(patch)
        expected = [off.run(raw(length, length), max_tokens=90, **options) for length in (5, 600, 20)]
    oracle = Oracle(expected, spoils=0)
    oracle.chances = lambda sequence, most: [1.0] * min(most, 9)
    on, replies = speculating(folder, oracle), []
    waits.clear()
    for each in expected:
        replies.append(on.submit(each.job))
        on.advance()
    for reply, each in zip(on.finish(*replies), expected, strict=True):
        assert_same_output(reply, each)
        assert sum(step.drafted for step in reply.steps) > 45
    assert waits[:2] == [True, True]  # A lone first token is sent before anything else is done.
    assert not any(waits[2:])


def test_it_waits_for_a_draft_that_is_likely_to_be_wrong(rig, waits):
    whole = rig.run(raw(9), sampling=rig.endless, max_tokens=30)
    oracle = Oracle([whole])
    oracle.chances = lambda sequence, most: [0.7**count for count in range(1, 5)]
    waits.clear()
    assert speculating(rig.checkpoint.folder, oracle).run(whole.job).tokens == whole.tokens
    assert all(waits[2:])
