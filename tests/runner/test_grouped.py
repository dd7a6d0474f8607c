"""A batch in which each row keeps its own KV, against the same model run on one whole sequence."""

import copy
import random

import mlx.core as mx
import pytest
from mlx import nn
from mlx_lm.utils import load_model

from inference.runner.batching import grouped, kernels, recurrent
from inference.runner.batching.rows import Feed, Row
from inference.runner.cache import kv, quantized
from inference.runner.executor.model import Model
from tests.runner.rigs import Rig, raw
from tests.support import tiny

KINDS = ["attention", "sliding", "wide-window", "latent", "hybrid"]


def model_of(checkpoints, kind, kv_bits=None):
    wide = {"head_dim": 32} if kv_bits else {}
    return Rig(tiny.build(checkpoints, kind, **wide), {"kv_bits": kv_bits}).model


def read(model, tokens):
    cache = model.empty_cache()
    if tokens:
        model.read(tokens, cache)
    return Row(cache, len(tokens))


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
    assert (bool(model.grouped), model.can_feed_several) == (way == "grouped",) * 2
    assert model.can_batch == (way != "alone")


@pytest.mark.parametrize(
    ("kind", "kv_bits"), [*((kind, None) for kind in KINDS), ("attention", 4), ("latent", 8), ("hybrid", 8)]
)
def test_rows_are_fed_rolled_back_and_taken_out_each_by_itself(checkpoints, monkeypatch, kind, kv_bits):
    monkeypatch.setattr(grouped, "ALONE_PASSES", 1)
    model, chance = model_of(checkpoints, kind, kv_bits), random.Random(0)
    tolerance = 0.05 if kv_bits else 1e-4  # Rounding can tip a value into the next step of its scale.

    def some(count):
        return [chance.randrange(200) for _ in range(count)]

    texts = {read(model, text): text for text in map(some, (0, 3, 20, 70, 250, 253, 300))}
    batch = model.new_batch()
    for step in range(14):
        fed = {row: some(chance.choice([1] * 6 + [2, 5])) for row in texts if chance.random() < 0.85}
        feeds = {row: Feed(len(new), len(new)) for row, new in fed.items()}
        logits, runs, _ = batch.forward(feeds, mx.array([token for new in fed.values() for token in new]))
        if runs and (later := step % 3):  # Taking tokens back also undoes a later pass.
            batch.forward(dict.fromkeys(runs, Feed(later, later)), mx.array([7] * len(runs) * later))
        for row, new in fed.items():
            if step in (6, 13):
                assert_follows(model, texts[row] + new, logits[: len(new)], tolerance)
            logits = logits[len(new) :]
            kept = chance.randint(1, len(new))
            if row in runs:
                runs[row].roll_back(kept)
            texts[row] += new[:kept]
        first = next(iter(texts))
        text = texts.pop(first)
        batch.release([first])
        if step % 2:
            model.read(more := some(2), first.cache)
            text += more
        texts[Row(first.cache, len(text))] = text


@pytest.mark.parametrize("kind", KINDS)
def test_a_rows_cache_can_be_had_from_within_a_chunk(checkpoints, kind):
    model, tokens = model_of(checkpoints, kind), list(raw(70).prompt)
    row = read(model, tokens[:10])
    (run,) = model.new_batch().forward({row: Feed(60, 0, marks=(5, 40))}, mx.array(tokens[10:])).runs.values()
    for count in (5, 17, 40):
        logits = model.read([9], copy.deepcopy(run.cache_at(count)))
        assert_follows(model, [*tokens[: 10 + count], 9], logits, 1e-4)
    assert_follows(model, [*tokens, 9], model.read([9], row.cache), 1e-4)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives the shapes of the calls of MLX's fused attention: rows, queries, keys, and the mask's type."""
    attend, calls = mx.fast.scaled_dot_product_attention, []

    def counted(queries, keys, values, **options):
        calls.append((keys.shape[0], queries.shape[2], keys.shape[2], type(options.get("mask")).__name__))
        return attend(queries, keys, values, **options)

    monkeypatch.setattr(kernels, "is_fused", lambda: True)
    monkeypatch.setattr(mx.fast, "scaled_dot_product_attention", counted)
    return calls


def loaded(checkpoints, kind, **changes):
    """Afresh, since compiled stages keep the kind of attention that they first saw."""
    return Model(load_model(tiny.build(checkpoints, kind, **changes))[0])


def test_short_rows_share_one_attention_call(checkpoints, as_on_a_gpu):
    model = loaded(checkpoints, "attention")
    feeds = {read(model, [1] * length): Feed() for length in [*range(5, 20), 2500]}
    as_on_a_gpu.clear()
    model.new_batch().forward(feeds, mx.array([1] * len(feeds)))
    assert as_on_a_gpu == [(15, 1, 20, "array"), (1, 1, 2501, "NoneType")] * len(model.network.layers)


@pytest.mark.parametrize(("kind", "window"), [("attention", {}), ("sliding", {"sliding_window": 1024})])
def test_a_draft_at_a_long_context_is_checked_in_pieces_that_metal_runs_fast(
    checkpoints, as_on_a_gpu, kind, window
):
    model, tokens = loaded(checkpoints, kind, num_attention_heads=8, **window), list(raw(1110).prompt)
    row = read(model, tokens[:1100])
    as_on_a_gpu.clear()
    logits = model.new_batch().forward({row: Feed(10, 10)}, mx.array(tokens[1100:])).logits
    assert as_on_a_gpu[-3:] == [(1, 4, 1104, "str"), (1, 4, 1108, "str"), (1, 2, 1110, "str")]
    assert_follows(model, tokens, logits, 1e-4)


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
    executor, sizes = rig.engine._executor, []
    step = executor.step

    def measured(feeds, tokens):
        built = step(feeds, tokens)
        sizes.extend(kv.size(row.cache) for row in executor._rows.values())
        return built

    monkeypatch.setattr(executor, "step", measured)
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
