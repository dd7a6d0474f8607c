"""On a GPU, a step starts before the last one's tokens are known."""

import pytest

from tests.runner.rigs import Rig, assert_same_output, raw, say

PENALTIES = {"repetition_penalty": 1.5, "presence_penalty": 0.5, "frequency_penalty": 0.5}
SCHEMA = {"type": "array", "items": {"type": "boolean"}, "minItems": 20}


@pytest.mark.parametrize(
    ("prompt", "sampling"),
    [(raw(9), PENALTIES), (say("Hi", response_schema=SCHEMA), {})],
    ids=["penalty", "grammar"],
)
def test_a_row_that_needs_its_last_token_does_not_stop_it(rig, monkeypatch, prompt, sampling):
    options = {"max_tokens": 24, "top_logprobs": 0}
    replies = [
        rig.submit(prompt, sampling=rig.endless | sampling, **options),
        rig.submit(raw(5, start=1), sampling=rig.endless, **options),
    ]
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
    monkeypatch.setattr(rig.model, "can_run_ahead", False)
    in_step = Rig(rig.checkpoint.folder)
    for reply in replies:
        assert_same_output(reply, in_step.run(reply.job))
