"""A batch in which each row keeps its own KV, against the same model run on one whole sequence."""

import random

import mlx.core as mx
import pytest
from mlx import nn

from inference.runner.batching import grouped, recurrent
from inference.runner.cache import kv, quantized
from tests.runner.rigs import Rig, raw
from tests.support import tiny

KINDS = ["attention", "sliding", "wide-window", "latent", "hybrid"]


def model_of(checkpoints, kind, kv_bits=None):
    wide = {"head_dim": 32} if kv_bits else {}
    return Rig(tiny.build(checkpoints, kind, **wide), {"kv_bits": kv_bits}).model


def read(model, tokens):
    cache = model.new_cache()
    if tokens:
        model.read(tokens, cache)
    return cache


def assert_follows(model, tokens, logits, tolerance):
    """These are the logits of the last of the tokens, read from nothing in one piece."""
    cache = quantized.readable(model.new_cache())
    expected = model.network(mx.array([tokens]), cache=cache)[0, -len(logits) :]
    assert mx.abs(logits - expected).max().item() < tolerance


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *((kind, "grouped") for kind in KINDS),
        ("padded", "padded"),
        ("unbatchable", "alone"),
        ("padding-shy", "alone"),
    ],
)
def test_the_trial_finds_the_best_way_to_batch(checkpoints, kind, way):
    model = model_of(checkpoints, kind)
    assert (model.is_grouped, model.can_feed_several) == (way == "grouped",) * 2
    assert model.can_batch == (way != "alone")


@pytest.mark.parametrize(
    ("kind", "kv_bits"), [*((kind, None) for kind in KINDS), ("attention", 4), ("latent", 8), ("hybrid", 8)]
)
def test_rows_are_fed_rolled_back_and_taken_out_each_by_itself(checkpoints, monkeypatch, kind, kv_bits):
    monkeypatch.setattr(grouped, "ALONE_STEPS", 1)
    model, chance = model_of(checkpoints, kind, kv_bits), random.Random(0)
    tolerance = 0.05 if kv_bits else 1e-4  # Rounding can tip a value into the next step of its scale.

    def some(count):
        return [chance.randrange(200) for _ in range(count)]

    rows = [some(length) for length in (0, 3, 20, 70, 250, 253, 300)]
    batch = model.new_batch_cache()
    batch.add([read(model, row) for row in rows], [len(row) for row in rows])
    for step in range(14):
        fed = [some(chance.choice([1] * 6 + [2, 5])) for _ in rows]
        logits = batch.forward(
            mx.array([token for each in fed for token in each]), [len(each) for each in fed]
        )
        for index, (row, new) in enumerate(zip(rows, fed, strict=True)):
            if step in (6, 13):
                assert_follows(model, row + new, logits[: len(new)], tolerance)
            logits = logits[len(new) :]
            kept = chance.randint(1, len(new))
            batch.roll_back(index, len(new) - kept)
            row += new[:kept]
        cache = batch.extract(0)
        batch.keep(list(range(1, len(rows))))
        if step % 2:
            model.read(more := some(2), cache)
            rows[0] += more
        batch.add([cache], [len(rows[0])])
        rows = [*rows[1:], rows[0]]


def test_short_rows_share_one_attention_call(rig, monkeypatch):
    lengths = [*range(5, 20), 2500]
    batch = rig.model.new_batch_cache()
    batch.add([read(rig.model, [1] * length) for length in lengths], lengths)
    attend, shapes = mx.fast.scaled_dot_product_attention, []

    def counted(queries, keys, values, **options):
        shapes.append((keys.shape[0], keys.shape[2]))
        return attend(queries, keys, values, **options)

    monkeypatch.setattr(mx.fast, "scaled_dot_product_attention", counted)
    batch.forward(mx.array([1] * len(lengths)))
    assert shapes == [(15, 20), (1, 2501)] * len(rig.model.network.layers)


def test_short_replies_neither_copy_a_long_ones_kv_nor_are_padded_to_it(checkpoints):
    rig = Rig(tiny.build(checkpoints, "attention", head_dim=128, num_attention_heads=1), prefix_cache_gb=0)
    long = rig.submit(raw(2100), sampling=rig.endless)
    rig.until(lambda: len(long.steps) > 2)
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    rig.finish(*(rig.submit(raw(5, start), max_tokens=4, sampling=rig.endless) for start in range(2)))
    assert mx.get_peak_memory() - before < rig.model.footprint.bytes(2100) / 2


def test_a_prompts_kv_is_allocated_once(rig, monkeypatch):
    read, sizes = rig.model.read, []

    def measured(tokens, cache):
        read(tokens, cache)
        sizes.append(kv.size(cache))

    monkeypatch.setattr(rig.model, "read", measured)
    rig.run(raw(2500), max_tokens=1)
    assert len(sizes) > 1
    assert set(sizes) == {rig.model.footprint.bytes(2500)}


def test_a_recurrent_module_may_be_called_with_keywords_alone():
    class Mixer(nn.Module):
        def __call__(self, x, cache=None):
            return x + 1

    recurrent.install(mixer := Mixer())
    assert type(mixer) is not Mixer
    assert mixer(x=1, cache=None) == 2
