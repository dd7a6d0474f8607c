"""Sampling settings, checked against the model's own log probabilities."""

import json
import math
import shutil
from collections import Counter
from types import SimpleNamespace

import mlx.core as mx
import pytest

from inference.runner.decoding.request import SamplingParams
from inference.runner.decoding.sampling import sample
from tests.runner.rigs import Rig, raw, say

PROBABILITIES = [0.1, 0.4, 0.05, 0.25, 0.2]
DRAWS = 4000


def draws(*params):
    """For each setting, how often each token is drawn, with all the settings in one batch."""
    samplers = [SimpleNamespace(params=each, adjusts=False, key=int) for each in params] * DRAWS
    logits = mx.broadcast_to(mx.log(mx.array(PROBABILITIES)), (len(samplers), len(PROBABILITIES)))
    tokens = sample(logits, samplers, list(range(len(samplers))), [[]] * len(samplers)).tolist()
    return [Counter(tokens[index :: len(params)]) for index in range(len(params))]


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_tokens_are_drawn_with_their_probabilities(temperature):
    weights = [probability ** (1 / temperature) for probability in PROBABILITIES]
    (counts,) = draws(SamplingParams(temperature))
    shares = [counts[token] / DRAWS for token in range(len(weights))]
    assert shares == pytest.approx([weight / sum(weights) for weight in weights], abs=0.025)


SURVIVORS = {
    SamplingParams(temperature=0): {1},
    SamplingParams(): {0, 1, 2, 3, 4},
    SamplingParams(top_k=2): {1, 3},
    SamplingParams(top_k=10**9): {0, 1, 2, 3, 4},
    SamplingParams(top_p=0.7): {1, 3, 4},
    SamplingParams(top_p=0): {1},
    SamplingParams(top_k=3, top_p=0.7): {1, 3},
    SamplingParams(min_p=0.55): {1, 3},
    SamplingParams(min_p=1): {1},
}


def test_each_row_is_cut_by_its_own_settings():
    assert [set(counts) for counts in draws(*SURVIVORS)] == list(SURVIVORS.values())
    assert [set(draws(params)[0]) for params in SURVIVORS] == list(SURVIVORS.values())


def test_the_seed_decides_the_reply(rig):
    first, again, other = (
        rig.run(raw(9), max_tokens=10, sampling={"temperature": 1.0, "seed": seed}).tokens
        for seed in (2**64 - 1, 2**64 - 1, 0)
    )
    assert first == again != other


def test_a_vanishing_temperature_is_greedy(rig):
    greedy = rig.run(raw(9), max_tokens=10).tokens
    assert rig.run(raw(9), max_tokens=10, sampling={"temperature": 1e-300}).tokens == greedy


@pytest.mark.parametrize("config", [{"top_k": 1, "temperature": 0.7}, {"do_sample": False}])
def test_defaults_come_from_the_checkpoint_and_yield_to_the_request(rig, tmp_path, config):
    folder = shutil.copytree(rig.checkpoint.folder, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps(config))
    greedy, tuned = rig.run(raw(9), max_tokens=10).tokens, Rig(folder)
    assert tuned.run(raw(9), max_tokens=10, sampling={"temperature": None}).tokens == greedy
    assert tuned.run(raw(9), max_tokens=10, sampling={"temperature": 1.0, "top_k": 0}).tokens != greedy


def test_logit_bias_forces_and_bans(rig):
    (favourite,) = rig.run(raw(9), max_tokens=1).tokens
    assert rig.run(raw(9), max_tokens=1, sampling={"logit_bias": {favourite: -100}}).tokens != [favourite]
    assert rig.run(raw(9), max_tokens=3, sampling={"logit_bias": {77: 100}}).tokens == [77] * 3


def test_frequency_counts_the_whole_reply_and_not_the_prompt(rig):
    """The model's own logits span a few units, which these numbers drown."""
    in_prompt, other = raw(9).prompt[0], 230
    sampling = {"logit_bias": {in_prompt: 3000.0, other: 450.0}, "frequency_penalty": 100.0}
    assert rig.run(raw(9), max_tokens=28, sampling=sampling).tokens == [in_prompt] * 26 + [other, in_prompt]


def test_presence_is_charged_once(rig):
    sampling = {"logit_bias": {5: 300.0, 6: 250.0}, "presence_penalty": 100.0}
    assert rig.run(raw(9), max_tokens=5, sampling=sampling).tokens == [5, 6, 5, 5, 5]


def test_the_repetition_penalty_counts_prompt_and_reply(rig):
    tokens = rig.run(raw(150), max_tokens=30, sampling=rig.endless | {"repetition_penalty": 1e6}).tokens
    assert len(set(tokens) - set(raw(150).prompt)) == 30


def test_logprobs_are_the_models_own_and_ranked(rig):
    (step,) = rig.run(raw(9), max_tokens=1, top_logprobs=5, sampling={"logit_bias": {77: 100}}).steps
    logits = rig.model.network(mx.array([raw(9).prompt]))[0, -1]
    expected = (logits - mx.logsumexp(logits)).tolist()
    assert step.logprob.token == rig.prompter.token_bytes(77)
    assert step.logprob.logprob == pytest.approx(expected[77], abs=1e-4)
    assert [each.logprob for each in step.logprob.top] == pytest.approx(sorted(expected)[:-6:-1], abs=1e-4)


def test_logprobs_of_a_certain_model_are_finite(hermes):
    steps = hermes.run("script:hermes-plain", top_logprobs=20).steps
    assert all(math.isfinite(each.logprob) for step in steps for each in step.logprob.top)


def test_a_schema_makes_a_random_model_write_json(rig):
    schema = {
        "type": "object",
        "properties": {"colour": {"enum": ["red", "green"]}, "ripe": {"type": "boolean"}},
        "required": ["colour", "ripe"],
        "additionalProperties": False,
    }
    free = rig.submit(raw(9), sampling=rig.endless)
    rig.until(lambda: len(free.steps) > 2)
    reply = rig.run(say("Describe it.", response_schema=schema), sampling={"temperature": 1.0})
    assert json.loads(reply.text).keys() == {"colour", "ripe"}
    assert reply.steps[-1].finish.reason == "stop"
