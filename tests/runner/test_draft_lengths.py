"""How much is drafted, mostly on simulated devices."""

import random
from types import SimpleNamespace

import pytest

from inference.runner.decoding.drafts import plan
from inference.runner.decoding.drafts.acceptance import Acceptance
from inference.runner.decoding.drafts.cost import MOST_DRAFTED, Prices, Shape, StepCost
from inference.runner.decoding.drafts.speculator import Speculator
from inference.runner.decoding.drafts.suffix import SuffixDrafter
from inference.runner.decoding.request import Request
from inference.runner.decoding.sequence import Sequence
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.runner.speculating import Oracle, linear, speculating
from tests.support import tiny

COPYING, PROSE = Acceptance().chances(40, 64), Acceptance().chances(2, 64)
DENSE, EXPERTS = linear(row=0.05, token=0.02), linear(row=0.1, token=0.45)
MODEL, NETWORK = SimpleNamespace(passes=lambda tokens: 0), SimpleNamespace(passes=lambda tokens: tokens)


def lengths(rows, prices, drafter=MODEL, contexts=None):
    offers = {
        at: [plan.Offer(drafter, chances, (contexts or {}).get(at, 0))] for at, chances in enumerate(rows)
    }
    chosen = plan.choose(offers, len(rows), prices)
    return [len(chosen[at].chances) if at in chosen else 0 for at in offers]


def measured(device, rows, context=0, steps=120, counts=(1, 4, 16, 32)):
    """Times steps whose drafts vary, on a machine that slows to half meanwhile."""
    cost, pick = StepCost(), random.Random(0)
    for step in range(steps):
        drafts = pick.randint(1, rows) if step % 4 else 0
        tokens, seen = drafts * pick.choice(counts), pick.choice([0, context])
        added = device.row * drafts + device.tokens[tokens] + device.context * tokens * seen
        seconds = 0.02 * (1 + step / steps) * pick.uniform(0.85, 1.15) * (1 + added)
        cost.record(Shape(rows + tokens, drafts, context, tokens * seen, 0), seconds)
    return cost


@pytest.mark.parametrize("device", [DENSE, EXPERTS, linear(row=1.2, token=0.1)])
@pytest.mark.parametrize("rows", [1, 4])
def test_it_learns_what_drafts_cost(device, rows):
    prices = measured(device, rows).prices(rows, 0)
    for count in (4, 32):
        expected = 1 + device.row + device.tokens[count]
        assert 1 + prices.row + prices.tokens[count] == pytest.approx(expected, rel=0.25)


def test_it_finds_a_cliff_and_stays_below_it():
    cliff = Prices([0.01 * count + 2 * (1 + count > 8) for count in range(MOST_DRAFTED + 1)])
    prices = measured(cliff, rows=1, steps=300, counts=(1, 3, 5, 7, 9, 11, 15)).prices(1, 0)
    assert prices.tokens[9] - prices.tokens[7] > 1
    assert lengths([[0.9**count for count in range(1, 25)]], prices) == [7]


def test_a_long_row_pays_for_the_context_that_its_draft_reads():
    prices = measured(linear(0.02, 0.01, context=0.5 / 50_000), rows=2, context=50_000).prices(2, 50_000)
    offer = Acceptance().chances(4, 64)
    long, short = lengths([offer, offer], prices, contexts={0: 50_000})
    assert (long, short > 2) == (0, True)


def test_after_a_slow_spell_it_tries_again():
    cost = measured(linear(row=3, token=2), rows=1)
    assert lengths([COPYING], cost.prices(1, 0)) == [0]
    for _ in range(4000):
        cost.record(Shape(1, 0, 0, 0, 0), 0.04)
    assert lengths([COPYING], cost.prices(1, 0)) > [8]


def test_drafts_are_shorter_where_tokens_cost_more():
    assert lengths([COPYING], DENSE) > lengths([COPYING], EXPERTS) > [4]
    assert lengths([COPYING], DENSE) > lengths([COPYING], DENSE._replace(guess=0.3), NETWORK) > [4]


def test_it_backs_off_on_prose_and_in_a_full_batch():
    assert lengths([PROSE], EXPERTS) == [0]
    assert not any(lengths([COPYING] * 32, linear(row=0.03, token=1 / 32)))


def test_a_draft_never_costs_the_others_more_than_it_gains():
    prices = linear(row=0.1, token=0.05)
    assert lengths([COPYING] + [[]] * 2, prices)[0] > 4
    assert not any(lengths([COPYING] + [[]] * 19, prices))


def test_a_step_is_bounded_in_tokens_and_in_what_it_adds_for_a_row_with_no_draft():
    assert 128 < sum(lengths([COPYING] * 16, linear(row=0.001, token=0.002))) <= MOST_DRAFTED
    prices = linear(row=0.1, token=0.05)
    copier, other = lengths([COPYING, []], prices)
    assert (other, copier > 8) == (0, True)
    assert prices.row + prices.tokens[copier] <= plan.MOST_DELAY
    copier, *_ = lengths([COPYING] + [[]] * 15, DENSE)
    assert 0 < DENSE.row + DENSE.tokens[copier] <= plan.CROWD_DELAY


def test_a_draft_takes_no_more_memory_than_was_set_aside(rig):
    whole = rig.run(raw(230), sampling=rig.endless, max_tokens=60)
    on = speculating(rig.checkpoint.folder, Oracle([whole]))
    on.run(whole.job)
    steps = [sum(event in on.replies[whole.job.ticket].steps for event in each.events) for each in on.reports]
    # The first block ends at 256 tokens, which is 27 into the reply.
    assert [count for count in steps if count] == [1, 24, 2, 32, 1]


def test_asking_in_vain_stops_for_a_while_but_not_for_the_next_request(rig, monkeypatch):
    speculator = Speculator([SuffixDrafter()])
    speculator.cost.record(Shape(1, 0, 0, 0, 0), 1e-9)
    sequence = Sequence(Request(rig.job(raw(9)), rig.checkpoint, rig.prompter), 0, rig.model.width)
    for _ in range(2):
        assert not speculator.drafts([sequence], {})
    asked = []
    monkeypatch.setattr(SuffixDrafter, "chances", lambda *_: asked.append(1) or [])
    speculator.drafts([sequence], {})
    assert not asked
    speculator.forget(sequence)
    speculator.drafts([sequence], {})
    assert asked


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
