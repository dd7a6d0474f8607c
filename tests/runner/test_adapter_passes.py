"""Many adapters in one pass: each row gets what mlx-lm computes for its adapter alone."""

import gc
import json
import math

import mlx.core as mx
import pytest
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import load_adapters, load_model

from inference.runner.batching.rows import Feed, Row
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import UnshareableError
from inference.runner.models.lora.wrapping import wrap
from tests.runner.test_fusion import EXPERTS, operations
from tests.support import adapters, tiny

ENDS = ["model.embed_tokens", "lm_head"]
LAYOUTS = {
    "dense": ("attention", {"attention_bias": True}),
    "tied, in 4 bits": ("attention", {"quantized": True, "tie_word_embeddings": True}),
    "hybrid with experts": ("hybrid", EXPERTS),
    "latent": ("latent", {}),
    "padded": ("padded", {}),
}


def add(model, folder):
    model.add_adapter(str(folder), model.adapters.read(folder))
    return str(folder)


def alone(base, adapter):
    network = load_model(base)[0]
    return load_adapters(network, adapter).eval() if adapter else network


def assert_close(ours, theirs):
    assert mx.allclose(ours, theirs, rtol=1e-3, atol=1e-3), mx.abs(ours - theirs).max()


def assert_each_as_alone(model, references):
    """Chunks, steps that are compiled, a change of the mix, and drafts that are taken back."""
    rows = [Row(model.empty_cache(), 0, adapter=each) for each in references]
    batch, read = model.new_batch(), {row: [] for row in rows}
    passes = [dict.fromkeys(rows, Feed())] * 3 + [dict.fromkeys(rows[at:][:2], Feed()) for at in (0, 1, 2, 0)]
    passes += [{row: Feed()} for row in rows]
    if model.can_feed_several:
        passes[:0] = [dict.fromkeys(rows, Feed(12, 1))]
        passes += [{rows[0]: Feed(), rows[1]: Feed(4, 4), rows[2]: Feed(3, 3)}, dict.fromkeys(rows, Feed())]
    for feeds in passes:
        tokens = {
            row: [(7 * (row.length + at) + 1) % 200 for at in range(x.count)] for row, x in feeds.items()
        }
        logits, runs, _ = batch.forward(feeds, mx.array([each for row in feeds for each in tokens[row]]))
        expected = []
        for row, feed in feeds.items():
            read[row] += tokens[row]
            expected.append(references[row.adapter](mx.array([read[row]]))[0, -feed.logits :])
            if feed.has_draft:
                runs[row].roll_back(2)
                del read[row][row.length :]
        assert_close(logits, mx.concatenate(expected))
    for adapter, network in references.items():
        with model.selection.selected([adapter]):
            assert_close(model.read([5, 6, 7], model.new_cache()), network(mx.array([[5, 6, 7]]))[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_with_different_adapters_or_none_share_a_pass(checkpoints, tmp_path, layout):
    kind, changes = LAYOUTS[layout]
    base = tiny.build(checkpoints, kind, **changes)
    model = Model(load_model(base)[0])
    folders = [
        adapters.lora(base, tmp_path / "all", size=0.1),
        adapters.lora(base, tmp_path / "gone", seed=2, rank=3),
        adapters.lora(
            base, tmp_path / "few", seed=3, rank=24, keys=["self_attn.o_proj", "mlp.up_proj"], size=0.1
        ),
        adapters.lora(base, tmp_path / "ends", seed=4, rank=1, keys=[*ENDS, "self_attn.o_proj"]),
    ]
    first, gone, *others = (add(model, each) for each in folders)
    for _ in range(3):  # Nothing that was compiled before a change may be used after it.
        rows = [Row(model.empty_cache(), 0, adapter=each) for each in (first, gone)]
        mx.eval(model.new_batch().forward(dict.fromkeys(rows, Feed()), mx.array([1, 2])).logits)
    model.adapters.remove(gone)
    assert_each_as_alone(model, {each: alone(base, each) for each in (first, "", *others)})


def test_a_pass_without_adapters_is_the_bases_own_and_a_mix_costs_the_same_as_two(checkpoints, tmp_path):
    base = tiny.build(checkpoints, "attention")
    model = Model(load_model(base)[0])

    def cost(*names):
        for _ in range(3):
            rows = [Row(model.empty_cache(), 0, adapter=each) for each in names]
            logits = model.new_batch().forward(dict.fromkeys(rows, Feed()), mx.arange(len(rows))).logits
        return operations(logits)

    before = cost(*[""] * 4)
    names = [add(model, adapters.lora(base, tmp_path / str(seed), seed=seed)) for seed in range(4)]
    assert cost(*[""] * 4) == before
    assert cost(*names) == cost(*names[:2] * 2)
    assert cost(*names)["GatherMM"] == 2 * 4 * 2  # Two for each of four joined products, in two layers.
    for name in names:
        model.adapters.remove(name)
    assert model.adapters.bytes == 0


def test_on_a_gpu_banks_have_the_16_bits_of_the_activations(checkpoints, tmp_path, monkeypatch):
    def gather_mm(x, weights, *indices):  # A CPU's takes only float32.
        assert x.dtype == weights.dtype == mx.float16
        return real(x.astype(mx.float32), weights.astype(mx.float32), *indices).astype(mx.float16)

    real, base = mx.gather_mm, tiny.build(checkpoints, "attention", dtype=mx.float16, quantized=True)
    monkeypatch.setattr(mx, "gather_mm", gather_mm)
    monkeypatch.setattr("inference.runner.adapters.pool.on_cpu", lambda: False)
    model, folder = Model(load_model(base)[0]), adapters.lora(base, tmp_path / "mild", size=0.1)
    wild = adapters.as_peft(adapters.lora(base, tmp_path / "mlx", rank=4), tmp_path / "wild")
    names = [add(model, folder), ""]
    assert model.adapters.bytes * 2 == pytest.approx(
        (folder / "adapters.safetensors").stat().st_size, rel=0.3
    )
    # Its products overflow, also in the windows of the rows that do not use it.
    names.append(add(model, adapters.with_tensors(wild, {f"{Q}.lora_A.weight": [[6e4] * 32] * 4})))
    rows = [Row(model.empty_cache(), 0, adapter=each) for each in names]
    logits = model.new_batch().forward(dict.fromkeys(rows, Feed()), mx.array([5] * 3)).logits
    assert (logits.dtype, bool(mx.isfinite(logits[2]).all())) == (mx.float16, False)
    for ours, name in zip(logits[:2], names, strict=False):
        assert mx.allclose(ours, alone(base, name)(mx.array([[5]]))[0, 0], atol=0.02)


def test_adapters_of_any_ranks_and_targets_take_the_memory_of_their_tensors(checkpoints, tmp_path):
    def held():
        mx.synchronize()
        gc.collect()
        return mx.get_active_memory()

    base = tiny.build(checkpoints, "attention", hidden_size=256, intermediate_size=512)
    shapes = [(1, None), (64, None), (8, ["self_attn.q_proj", "self_attn.v_proj"]), (24, ["mlp.up_proj"])]
    folders = [adapters.lora(base, tmp_path / str(rank), rank=rank, keys=keys) for rank, keys in shapes]
    sizes = [sum(x.nbytes for x in mx.load(str(each / "adapters.safetensors")).values()) for each in folders]
    model = Model(load_model(base)[0])
    before, names = held(), [add(model, each) for each in folders]
    assert [model.adapters.sizes[name] for name in names] == sizes
    assert held() - before == pytest.approx(sum(sizes), rel=0.02)
    model.adapters.remove(names[1])
    assert held() - before == pytest.approx(sum(sizes) - sizes[1], rel=0.1)


PEFT_OPTIONS = {
    "alpha": ({"lora_alpha": 16}, lambda _: 4),
    "rslora": ({"lora_alpha": 16, "use_rslora": True}, lambda _: 16 / math.sqrt(4)),
    "patterns": (
        {
            "r": 64,
            "rank_pattern": {".*": 4},
            "alpha_pattern": {"proj": 99, r"layers\.1\..*o_proj": 8, "lm_head": 12},
        },
        lambda module: 2 if "1.self_attn.o_proj" in module else 3 if module == "lm_head" else 1,
    ),
}


@pytest.mark.parametrize("options", PEFT_OPTIONS)
def test_pefts_layout_gives_what_mlx_lms_does(checkpoints, tmp_path, options):
    base, (config, divisor) = tiny.build(checkpoints, "hybrid", **EXPERTS), PEFT_OPTIONS[options]
    keys = [*ENDS, "self_attn.o_proj", "self_attn.v_proj", "mlp.switch_mlp.up_proj", "linear_attn.out_proj"]
    ours = adapters.lora(base, tmp_path / "mlx", rank=4, keys=keys)
    theirs = adapters.as_peft(ours, tmp_path / "peft", divisor, **config)
    model, wrapped, tokens = Model(load_model(base)[0]), load_model(base)[0], mx.array([[5, 6, 7]])
    wrap(wrapped, theirs)
    expected = alone(base, str(ours))(tokens)
    assert_close(wrapped(tokens), expected)
    with model.selection.selected([add(model, theirs)]):
        assert_close(model.network(tokens, cache=make_prompt_cache(model.network)), expected)


@pytest.mark.parametrize("version", ["0.22.0", "0.18.1"])
def test_pefts_fused_experts_give_what_merged_weights_do(checkpoints, tmp_path, version):
    """The change to each parameter is computed as PEFT's `ParamWrapper.get_delta_weight` does it."""
    base, rank, count = tiny.build(checkpoints, "hybrid", **EXPERTS), 2, EXPERTS["num_experts"]
    merged, tensors, is_old = load_model(base)[0], {}, version == "0.18.1"
    experts = merged.layers[1].mlp.switch_mlp
    mx.random.seed(0)
    for name, modules in {
        ".base_layer": [experts.gate_proj, experts.up_proj],
        "": [experts.down_proj],
    }.items():
        outputs, inputs = sum(each.weight.shape[1] for each in modules), modules[0].weight.shape[2]
        a = mx.random.normal((count * rank, outputs if is_old else inputs)) * 0.3
        b = mx.random.normal((inputs if is_old else outputs, rank * count)) * 0.3
        prefix = f"base_model.model.model.layers.1.mlp.experts{name}"
        tensors |= {f"{prefix}.lora_A.weight": a, f"{prefix}.lora_B.weight": b}
        formula = "ore,eri->eio" if is_old else "ore,eri->eoi"
        change = mx.einsum(formula, b.reshape(-1, rank, count), a.reshape(count, rank, -1))
        for module, part in zip(modules, mx.split(change, len(modules), 1), strict=True):
            module.weight += part * (3 if name else 1)
    config = {"target_parameters": ["down_proj", "experts.gate_up_proj"], "peft_version": version}
    plain = adapters.lora(base, tmp_path / "mlx", keys=["self_attn.o_proj"], size=0)
    folder = adapters.as_peft(plain, tmp_path / "peft", alpha_pattern={r".*\.gate_up_proj": 6}, **config)
    model, other = Model(load_model(base)[0]), adapters.lora(base, tmp_path / "other", rank=3)
    name = add(model, adapters.with_tensors(folder, tensors))
    saved = mx.load(str(folder / "adapter_model.safetensors"))
    assert model.adapters.bytes == sum(each.nbytes for each in saved.values())
    assert_each_as_alone(model, {name: merged, "": alone(base, ""), add(model, other): alone(base, other)})


@pytest.mark.parametrize("quantized", [False, True])
def test_a_table_that_peft_has_saved_must_be_the_bases(checkpoints, tmp_path, quantized):
    plain = tiny.build(checkpoints, "attention")
    model = Model(load_model(tiny.build(checkpoints, "attention", quantized=quantized))[0])
    folder = adapters.as_peft(adapters.lora(plain, tmp_path / "mlx", keys=ENDS), tmp_path / "peft")
    name, table = "base_model.model.lm_head.base_layer.weight", load_model(plain)[0].lm_head.weight
    assert model.adapters.read(adapters.with_tensors(folder, {name: table.astype(mx.bfloat16)}))
    table[7] = table.mean(0)  # As the row of a new token is started.
    with pytest.raises(LoadError, match="trained with another lm_head than this base has"):
        model.adapters.read(adapters.with_tensors(folder, {name: table}))


def test_pefts_dora_is_built_in(checkpoints, tmp_path):
    base = tiny.build(checkpoints, "attention")
    ours, network = adapters.lora(base, tmp_path / "mlx", kind="dora"), load_model(base)[0]
    wrap(network, adapters.as_peft(ours, tmp_path / "peft", use_dora=True))
    assert_close(network(mx.array([[5, 6]])), alone(base, str(ours))(mx.array([[5, 6]])))


def test_peft_adapts_the_two_uses_of_a_tied_table_apart(checkpoints, tmp_path):
    untied, tied = (tiny.build(checkpoints, "attention", tie_word_embeddings=each) for each in (False, True))
    ours, reference = adapters.lora(untied, tmp_path / "mlx", keys=ENDS), load_model(untied)[0]
    model = Model(load_model(tied)[0])
    reference.update(load_model(tied)[0].parameters())
    reference.lm_head.weight = reference.model.embed_tokens.weight
    with model.selection.selected([add(model, adapters.as_peft(ours, tmp_path / "peft"))]):
        logits = model.read([5, 6], model.new_cache())
    assert_close(logits, load_adapters(reference, str(ours)).eval()(mx.array([[5, 6]]))[0])


Q = "base_model.model.model.layers.0.self_attn.q_proj"
FAULTS = {
    "modules_to_save": ({"modules_to_save": ["lm_head"]}, {}),
    "bias": ({"bias": "all"}, {}),
    "peft_type": ({"peft_type": "IA3"}, {}),
    "init_lora_weights": ({"init_lora_weights": "pissa_niter_4"}, {}),
    'init_lora_weights = "unheard of"': ({"init_lora_weights": "unheard of"}, {}),
    "alora_invocation_tokens": ({"alora_invocation_tokens": [1, 2]}, {}),
    r"\$\.lora_alpha": ({"lora_alpha": "much"}, {}),
    "has the rank 2, and its adapter_config.json says 8": ({"r": 8}, {}),
    "norm.weight, which is no LoRA weight": ({}, {"base_model.model.model.norm.weight": [1.0]}),
    "q_proj maps 3 values to 32.* the base's maps 32 to 32": ({}, {f"{Q}.lora_A.weight": [[1.0] * 3] * 2}),
    "lacks one of the two matrices of model.x": ({}, {"model.x.lora_A.weight": [[1.0]]}),
    "adapts vision_tower.layers.0.self_attn.q_proj, and the base has no such": (
        {},
        {f"vision_tower.layers.0.self_attn.q_proj.lora_{each}.weight": [[1.0] * 2] * 2 for each in "AB"},
    ),
    "not all finite": ({}, {f"{Q}.lora_A.weight": [[math.nan] * 32] * 2}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_would_be_wrong_is_refused_by_name(rig, tmp_path, message):
    config, tensors = FAULTS[message]
    folder = adapters.as_peft(
        adapters.lora(rig.checkpoint.folder, tmp_path / "mlx"), tmp_path / "peft", **config
    )
    with pytest.raises(LoadError, match=message):
        add(rig.model, adapters.with_tensors(folder, tensors))
    assert (rig.model.adapters.sizes, rig.model.adapters.bytes) == ({}, 0)


def test_a_config_may_begin_with_a_byte_order_mark(rig, tmp_path):
    path = adapters.lora(rig.checkpoint.folder, tmp_path) / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert rig.model.adapters.read(tmp_path)


def test_an_adapter_for_a_module_that_the_model_bypasses_is_not_shared(checkpoints, tmp_path):
    base = tiny.build(checkpoints, "attention")
    network = load_model(base)[0]
    mlp = network.layers[0].mlp
    mlp.__class__ = type(
        "Bypass", (type(mlp),), {"__call__": lambda self, x: self.down_proj(x @ self.up_proj.weight.T)}
    )
    model = Model(network)
    with pytest.raises(UnshareableError, match=r"does not call model\.layers\.0\.mlp"):
        add(model, adapters.lora(base, tmp_path))
    assert model.adapters.bytes == 0
