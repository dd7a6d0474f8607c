"""How much is drafted, mostly on simulated devices."""

import random

import pytest

from inference.runner.decoding.drafts import plan
from inference.runner.decoding.drafts.acceptance import Acceptance
from inference.runner.decoding.drafts.cost import Prices, StepCost
from inference.runner.decoding.drafts.speculator import Speculator
from inference.runner.decoding.drafts.suffix import SuffixDrafter
from inference.runner.decoding.request import Request
from inference.runner.decoding.sequence import Sequence
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.runner.speculating import Oracle, speculating
from tests.support import tiny

COPYING, PROSE = Acceptance().chances(40, 64), Acceptance().chances(2, 64)
DENSE, EXPERTS = Prices(row=0.05, token=0.02), Prices(row=0.1, token=0.45)


def lengths(rows, prices, drafting=0.0):
    offers = {index: [plan.Offer(None, chances, drafting)] for index, chances in enumerate(rows)}
    chosen = plan.choose(offers, len(rows), prices)
    return [len(chosen[index].chances) if index in chosen else 0 for index in offers]


def measured(device, rows, steps=60, cost=None, noise=0.15):
    """Times steps whose drafts vary, on a machine that slows to a third meanwhile."""
    cost, pick = cost or StepCost(), random.Random(0)
    for step in range(steps):
        seconds = 0.02 * (1 + 2 * step / steps) * pick.uniform(1 - noise, 1 + noise)
        if step % 4 == 0:
            cost.record_plain(seconds)
        else:
            drafts = pick.randint(1, rows)
            tokens = drafts * pick.choice([1, 4, 16, 32])
            cost.record(rows, drafts, tokens, seconds * (1 + device.row * drafts + device.token * tokens))
    return cost


@pytest.mark.parametrize("device", [DENSE, EXPERTS, Prices(row=1.2, token=0.1)])
@pytest.mark.parametrize("rows", [1, 4])
def test_it_learns_what_drafts_cost(device, rows):
    prices = measured(device, rows).prices(rows)
    for tokens in (2, 30):
        expected = 1 + device.row + device.token * tokens
        assert 1 + prices.row + prices.token * tokens == pytest.approx(expected, rel=0.25)


def test_after_a_slow_spell_it_tries_again():
    cost = measured(Prices(row=3, token=2), rows=1)
    assert lengths([COPYING], cost.prices(1)) == [0]
    for _ in range(2000):
        cost.record_plain(0.02)
    assert lengths([COPYING], cost.prices(1)) > [8]


def test_drafts_are_shorter_where_tokens_cost_more():
    assert lengths([COPYING], DENSE) > lengths([COPYING], EXPERTS) > [4]
    assert lengths([COPYING], DENSE) > lengths([COPYING], DENSE, drafting=0.3) > [4]


def test_it_backs_off_on_prose_and_in_a_full_batch():
    assert lengths([PROSE], EXPERTS) == [0]
    assert not any(lengths([COPYING] * 32, Prices(row=0.03, token=1 / 32)))


def test_a_step_is_bounded_in_tokens_and_in_what_it_adds_for_a_row_with_no_draft():
    assert 128 < sum(lengths([COPYING] * 16, Prices(row=0.001, token=0.002))) <= plan.MOST_TOKENS
    prices = Prices(row=0.1, token=0.05)
    copier, other = lengths([COPYING, []], prices)
    assert (other, copier > 8) == (0, True)
    assert prices.row + prices.token * copier <= plan.MOST_DELAY


def test_a_step_with_no_drafts_still_runs_ahead(rig, monkeypatch):
    on = speculating(rig.checkpoint.folder, SuffixDrafter(), prices=Prices(row=9, token=9))
    reply = on.submit(raw(9), sampling=on.endless, max_tokens=30)
    network, passes = type(on.model.network), []
    forward = network.__call__
    on.until(lambda: reply.steps)
    monkeypatch.setattr(
        network, "__call__", lambda *given, **named: passes.append(1) or forward(*given, **named)
    )
    on.until(lambda: len(reply.steps) == 20)
    assert len(passes) == 20  # One more than the 19 tokens since.


def test_a_draft_takes_no_more_memory_than_was_set_aside(rig):
    whole = rig.run(raw(230), sampling=rig.endless, max_tokens=60)
    on = speculating(rig.checkpoint.folder, Oracle([whole]))
    on.run(whole.job)
    steps = [sum(event in on.replies[whole.job.ticket].steps for event in each.events) for each in on.reports]
    assert [count for count in steps if count] == [1, 26, 33]  # The first block ends at 256 tokens.


def test_asking_in_vain_stops_for_a_while_but_not_for_the_next_request(rig):
    speculator = Speculator([SuffixDrafter()])
    speculator.cost.record_plain(1e-9)
    sequence = Sequence(Request(rig.job(raw(9)), rig.checkpoint, rig.prompter), 0, rig.model.width)
    for _ in range(2):
        assert not speculator.expects_drafts([sequence])
    assert not speculator.is_due()
    speculator.forget(sequence)
    assert speculator.is_due()


@pytest.mark.parametrize("kind", ["padded", "unbatchable"])
def test_a_model_that_cannot_take_tokens_back_is_served_without_drafts(checkpoints, kind):
    on = speculating(tiny.build(checkpoints, kind))
    first, again = (on.run(raw(9), sampling=on.endless, max_tokens=20, top_logprobs=0) for _ in range(2))
    assert_same_output(again, first)
    assert not any(step.drafted for step in again.steps)


def test_the_setting_switches_it_off(checkpoints):
    for speculate in (True, False):
        rig = Rig(checkpoints.firehose(), speculate=speculate)
        _, again = (rig.run("script:prose", max_tokens=100) for _ in range(2))
        assert any(step.drafted for step in again.steps) == speculate
