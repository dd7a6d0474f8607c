"""KV in 8 and 4 bits."""

import pytest

from inference.runner.models.checkpoint import LoadError
from tests.runner.rigs import Rig, raw
from tests.support import tiny


def logprobs(reply):
    return [step.logprob.logprob for step in reply.steps]


@pytest.mark.parametrize(("kind", "bits"), [("attention", 4), ("sliding", 8), ("latent", 4), ("hybrid", 8)])
def test_batched_and_cached_replies_equal_those_given_alone(checkpoints, kind, bits):
    folder = tiny.build(checkpoints, kind, head_dim=32)
    rig, alone = Rig(folder, {"kv_bits": bits}), Rig(folder, {"kv_bits": bits}, prefix_cache_gb=0)
    options = {"max_tokens": 6, "sampling": rig.endless, "top_logprobs": 0}
    replies = rig.finish(*(rig.submit(raw(length, length), **options) for length in (1, 30, 254)))
    assert max(len({event.ticket for event in report.events}) for report in rig.reports) > 1
    again = rig.run(raw(30, 30), **options)
    assert again.cached_tokens == 29
    for reply in (*replies, again):
        expected = alone.run(reply.job)
        assert reply.tokens == expected.tokens
        assert logprobs(reply) == pytest.approx(logprobs(expected), abs=0.02)


@pytest.mark.parametrize("bits", [8, 4])
def test_its_real_bytes_are_counted(checkpoints, bits):
    folder = tiny.build(checkpoints, "attention", head_dim=32)
    plain, small = (Rig(folder, {"kv_bits": each}) for each in (None, bits))
    share = (32 * bits + 2 * 32) / (32 * 32)  # Each 32 values have a float32 scale and bias.
    assert small.model.footprint.bytes(1000) == plain.model.footprint.bytes(1000) * share
    for rig in (plain, small):
        rig.run(raw(1000), max_tokens=1)
        rig.settle()
    assert small.vitals.load.cache_bytes == pytest.approx(plain.vitals.load.cache_bytes * share, rel=0.1)


def test_eight_bits_stay_close_to_the_unquantized_model(checkpoints):
    folder = tiny.build(checkpoints, "attention", head_dim=32)
    rigs = [Rig(folder, {"kv_bits": bits}) for bits in (None, 8)]
    plain, small = (rig.run(raw(50), max_tokens=4, sampling=rig.endless, top_logprobs=0) for rig in rigs)
    assert logprobs(small) != logprobs(plain)
    assert logprobs(small) == pytest.approx(logprobs(plain), abs=0.02)


def test_a_model_with_nothing_to_quantize_says_so(checkpoints):
    with pytest.raises(LoadError, match="--kv-bits off"):
        Rig(tiny.build(checkpoints, "attention"), {"kv_bits": 8})
