"""The rewritten pass: fewer operations, the weights held and read once, and the same results."""

import gc
import importlib
import io
import logging
import re
from collections import Counter

import mlx.core as mx
import pytest
from mlx_lm.models import llama
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import load_adapters, load_model

from inference.runner.batching import kernels
from inference.runner.batching.rows import Feed, Row
from inference.runner.executor.model import Model
from inference.runner.fusion import stages
from tests.runner.rigs import raw
from tests.support import adapters, tiny

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2}
PRODUCTS = ("Matmul", "AddMM", "QuantizedMatmul", "GatherMM", "GatherQMM")
LAYOUTS = {
    "dense": ("attention", {"attention_bias": True}),
    "sliding": ("sliding", {}),
    "latent": ("latent", {}),
    "hybrid with experts": ("hybrid", EXPERTS),
    "hybrid with experts, in 4 bits": (
        "hybrid",
        EXPERTS | {"quantized": True, "dtype": mx.bfloat16, "hidden_size": 64},
    ),
}


def network_of(checkpoints, kind="attention", **changes):
    return load_model(tiny.build(checkpoints, kind, **changes))[0]


def operations(*arrays):
    mx.export_to_dot(graph := io.StringIO(), *arrays)
    return Counter(re.findall(r'label ="(\w+)"', graph.getvalue()))


def settled_pass(model, *feeds):
    """The logits of the third pass of one shape, which is compiled. They are not evaluated."""
    batch, rows = model.new_batch(), {Row(model.empty_cache(), 0): feed for feed in feeds}
    tokens = mx.array(raw(sum(feed.count for feed in feeds)).prompt)
    for _ in range(2):
        mx.eval(
            batch.forward(rows, tokens).logits, batch.state(), [x.state for row in rows for x in row.layers]
        )
    return batch.forward(rows, tokens).logits


def assert_as_plain(model, plain, tolerance=1e-4):
    tokens = raw(3).prompt
    expected = plain(mx.array([tokens * 3]), cache=make_prompt_cache(plain))[0, -3:]
    assert mx.abs(settled_pass(model, Feed(3, 3)) - expected).max().item() < tolerance


@pytest.mark.parametrize("is_gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pass_takes_fewer_operations_for_the_same_logits(checkpoints, monkeypatch, layout, is_gpu):
    monkeypatch.setattr(kernels, "is_fused", lambda: is_gpu)
    kind, changes = LAYOUTS[layout]
    plain, model = network_of(checkpoints, kind, **changes), Model(network_of(checkpoints, kind, **changes))
    assert model.grouped.stages.is_on
    cache = make_prompt_cache(plain)
    mx.eval(plain(mx.array([[1, 2]]), cache=cache), [layer.state for layer in cache])
    before, after = operations(plain(mx.array([[3]]), cache=cache)), operations(settled_pass(model, Feed()))
    assert after.total() < 0.75 * before.total()
    assert sum(map(after.__getitem__, PRODUCTS)) < sum(map(before.__getitem__, PRODUCTS))
    assert_as_plain(model, plain, 0.1 if "dtype" in changes else 1e-4)


def test_a_chunk_and_a_draft_add_no_pass_over_any_weights(checkpoints):
    """Quantized, so that products with weights can be told from those of attention."""
    model = Model(network_of(checkpoints, "hybrid", quantized=True, hidden_size=64, **EXPERTS))
    alone = operations(settled_pass(model, Feed()))
    mixed = operations(logits := settled_pass(model, Feed(), Feed(4, 4), Feed(9, 0, marks=(5,)), Feed(6, 1)))
    for product in ("QuantizedMatmul", "GatherQMM"):
        assert mixed[product] == alone[product] > 0
    assert len(logits) == 1 + 4 + 1


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_weights_are_held_once_also_while_they_are_joined(checkpoints, request, kind):
    folder = tiny.build(checkpoints, kind, hidden_size=256, intermediate_size=1024, num_hidden_layers=8)
    gc.collect()
    gc.disable()  # Nothing may depend on when garbage is next collected.
    request.addfinalizer(gc.enable)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    model = Model(load_model(folder)[0])
    mx.eval(model.network.parameters())
    mx.synchronize()
    assert mx.get_active_memory() - before < 1.05 * model.weights_bytes
    assert mx.get_peak_memory() - before < 1.3 * model.weights_bytes


MAMBA = {"mamba_d_conv": 4, "mamba_d_head": 16, "mamba_d_state": 32, "mamba_n_groups": 1, "mamba_n_heads": 4}
FAMILIES = {
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 4, "num_experts_per_tok": 2},  # Attention sinks.
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},  # Attention and a mixer in one layer, called by keyword.
    "gemma4_text": {  # Layers that attend to an earlier layer's KV, and return more than their hidden state.
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 256,
    },
}


@pytest.mark.parametrize("family", FAMILIES)
def test_unusual_layers_are_compiled_too(family):
    def built():
        module = importlib.import_module(f"mlx_lm.models.{family}")
        mx.random.seed(0)
        config = tiny.COMMON | FAMILIES[family] | {"model_type": family, "vocab_size": 256}
        return module.Model(module.ModelArgs.from_dict(config)).eval()

    model = Model(built())
    assert (model.can_feed_several, model.grouped.stages.is_on) == (True, True)
    assert_as_plain(model, built())


def test_an_adapters_base_is_joined_too(checkpoints, tmp_path):
    adapter = str(adapters.lora(tiny.build(checkpoints, "attention"), tmp_path))
    plain, ours = (load_adapters(network_of(checkpoints), adapter).eval() for _ in range(2))
    model = Model(ours)
    assert model.grouped.stages.is_on
    assert_as_plain(model, plain)


class HidesAnArray(llama.TransformerBlock):
    """Reads an array that is no argument, and that a compiled stage would take for a constant."""

    def __call__(self, x, mask=None, cache=None):
        return super().__call__(x, mask, cache) + self.shared[0]


class SharesEmbeddings(llama.Model):
    def __call__(self, inputs, cache=None):
        for layer in self.layers:
            vars(layer)["shared"] = [self.model.embed_tokens(inputs)]
        return super().__call__(inputs, cache)


class ChangesItsInput(llama.MLP):
    """Its two products seem to read one array."""

    def __call__(self, x):
        gate = self.gate_proj(x)
        x *= 3
        return self.down_proj(gate * self.up_proj(x))


def hiding(network):
    network.__class__ = SharesEmbeddings
    for layer in network.layers:
        layer.__class__ = HidesAnArray
    return network


def changing(network):
    for layer in network.layers:
        layer.mlp.__class__ = ChangesItsInput
    return network


@pytest.mark.parametrize(("alter", "refused"), [(hiding, "be compiled"), (changing, "be rewritten")])
def test_a_rewrite_that_changes_the_results_is_not_kept(checkpoints, caplog, alter, refused):
    with caplog.at_level(logging.INFO, "inference.runner.executor.trials"):
        model = Model(alter(network_of(checkpoints)))
    assert caplog.messages[-2] == f"This model cannot {refused}: ValueError('The results differ.')"
    assert caplog.records[-1].levelname == "WARNING"
    assert_as_plain(model, alter(network_of(checkpoints)))


def test_only_so_many_sizes_stay_compiled(checkpoints, monkeypatch):
    monkeypatch.setattr(stages, "KEPT_SIZES", 4)
    model = Model(network_of(checkpoints))
    for count in range(1, 9):
        settled_pass(model, Feed(count))
    assert list(model.grouped.stages._sizes) == [5, 6, 7, 8]
