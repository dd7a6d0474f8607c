"""Every feature of the engine at once, at random: each reply is still the one that its job gets alone."""

import gc
import random

import mlx.core as mx
import pytest

from inference import events
from inference.jobs import RawPrompt
from inference.runner.cache.footprint import KV_BLOCK
from tests.runner.rigs import Rig, never_run_ahead, raw, resumed, say
from tests.runner.speculating import Oracle, speculating
from tests.runner.test_verifier import SAMPLINGS, SCHEMA, assert_same_steps
from tests.support import tiny

JOBS = 12
MOST_TURNS = 20_000
KINDS = [(kind, None) for kind in ("attention", "sliding", "hybrid", "latent", "padded")] + [("hybrid", 8)]


def random_job(rig, pick, earlier):
    """Lengths lie about a block's end, where memory grows and the disk tier begins."""
    fields = {
        "owner": pick.choice(["ann", "bob", "cy"]),
        "sampling": pick.choice([*SAMPLINGS, {"min_tokens": 6}]) | {"seed": pick.randrange(2**64)},
        "max_tokens": pick.choice([1, 7, 16, 24]),
        "choices": pick.choice([1, 1, 2]),
        "top_logprobs": pick.choice([0, 2]),
        "stop": pick.choice([(), (), ("e", "Q")]),
        "flex": pick.random() < 0.45,
    }
    conversations = [each for each in earlier if isinstance(each.job.input, RawPrompt) and each.steps]
    if pick.random() < 0.2:
        return rig.job(say("Hi", response_schema=SCHEMA), **fields)
    if conversations and pick.random() < 0.5:
        last = pick.choice(conversations)
        said = [step.token for step in last.choice(0)]
        fields["owner"] = pick.choice([last.job.owner, last.job.owner, "dee"])
        return rig.job(RawPrompt((*last.job.input.prompt, *said, 4, 5)), **fields)
    if pick.random() < 0.2:
        fields |= {"echo": True, "max_tokens": pick.choice([0, 3])}
    return rig.job(raw(pick.choice([1, 20, 248, 253, 270]), pick.randrange(2)), **fields)


def prompt_scores(reply):
    return [entry.logprob for each in reply.of(events.PromptScores) for entry in each.logprobs]


class Mixture:
    """Hands out jobs, cancels some, moves some as a failover would, and changes the allowance."""

    def __init__(self, rig, pick, solos):
        self.rig, self.pick, self.unsent = rig, pick, solos[::-1]
        self.attempts = []  # Each with its solo reply, and the steps that it is given for each choice.
        self.cancelled = []
        self.rooms = [count * rig.model.footprint.bytes(2 * KV_BLOCK) for count in (1, 3, 9, 20, 20)]

    def run(self):
        for _ in range(MOST_TURNS):
            if self.unsent and (self.rig.is_stuck or self.pick.random() < 0.15):
                solo = self.unsent.pop()
                self.attempts.append((self.rig.submit(solo.job), solo, [[]] * solo.job.choices))
            elif self.rig.is_stuck:
                return
            if self.pick.random() < 0.04:
                self.cancel()
            if self.pick.random() < 0.12:
                self.rig.allow(self.pick.choice(self.rooms))
            if not self.rig.is_stuck:
                self.rig.advance()
        pytest.fail("The engine never comes to rest.")

    def cancel(self):
        reply, solo, given = self.pick.choice(self.attempts)
        if reply.ended or reply in self.cancelled:
            return
        self.rig.inbox.cancel(reply.job.ticket)
        self.cancelled.append(reply)
        if not reply.job.scores_prompt and self.pick.random() < 0.5:
            given = [steps + reply.choice(choice) for choice, steps in enumerate(given)]
            self.attempts.append((self.rig.submit(resumed(reply.job, *given)), solo, given))


@pytest.mark.parametrize("seed", [1])
@pytest.mark.parametrize(("kind", "kv_bits"), KINDS)
def test_any_mixture_gives_the_solo_replies_and_leaves_nothing(
    checkpoints, monkeypatch, tmp_path, kind, kv_bits, seed
):
    folder = tiny.build(checkpoints, kind, **({"head_dim": 32} if kv_bits else {}))
    pick, spec = random.Random(f"{kind}{kv_bits}{seed}"), {"kv_bits": kv_bits}
    alone, solos = Rig(folder, spec, prefix_cache_gb=0, batch_size=1), []
    for _ in range(JOBS):
        solos.append(alone.run(random_job(alone, pick, solos)))
    alone.settle()
    if pick.random() >= 0.7:
        never_run_ahead(monkeypatch)
    drafters = (
        [Oracle(solos, seed, spoils=0.5)] if alone.model.can_feed_several and pick.random() < 0.6 else []
    )
    rig = speculating(folder, *drafters, spec=spec, batch_size=3, home=str(tmp_path))
    gc.collect()
    before = mx.get_active_memory()

    mixture = Mixture(rig, pick, solos)
    mixture.run()

    for reply, solo, given in mixture.attempts:
        is_whole = reply not in mixture.cancelled
        assert not is_whole or reply.of(events.Done)
        for choice, earlier in enumerate(given):
            steps = earlier + reply.choice(choice)
            assert_same_steps(steps, solo.choice(choice)[: None if is_whole else len(steps)])
        if is_whole:
            assert prompt_scores(reply) == pytest.approx(prompt_scores(solo), abs=5e-3)
        if sum(each.job.owner == reply.job.owner for each, _, _ in mixture.attempts) == 1 and reply.events:
            assert reply.cached_tokens == 0
    rig.allow(0)
    rig.settle()
    rig.engine.close()
    gc.collect()
    mx.synchronize()
    assert not any(rig.vitals.load)
    assert mx.get_active_memory() - before < 4096
