"""How a model is divided between ranks, in one process."""

import importlib
from itertools import pairwise

import mlx.core as mx
import pytest

from inference.pipe import Room
from inference.runner.batching.rows import Feed, Row
from inference.runner.executor import trials
from inference.runner.executor.model import Model
from inference.runner.split.shares import divide, divide_between
from inference.runner.split.stage import Stage, possible_cuts, watch
from inference.runner.split.workspace import Workspace
from tests.support import tiny

MIB = 2**20
# Each with the cuts that its four layers allow.
UNUSUAL = {
    # Every second layer attends to the KV of the one before.
    "hunyuan": ([0, 2, 4], tiny.ODDITIES["shared-kv"]),
    # Every layer hands the next an array of the first one's.
    "rwkv7": (
        [0, 1, 2, 3, 4],
        {"norm_eps": 1e-5} | {f"{name}_low_rank_dim": 8 for name in ("a", "v", "gate", "decay")},
    ),
    # A linear layer takes its position from the cache of an attention layer.
    "bailing_moe_linear": (
        [0, 2, 4],
        {"num_experts": 2, "num_experts_per_tok": 1, "num_shared_experts": 1, "norm_topk_prob": True}
        | {"moe_intermediate_size": 16, "first_k_dense_replace": 4, "num_key_value_heads": 2}
        | {"layer_group_size": 2, "group_norm_size": 1},
    ),
    # The embedding has a cache of its own.
    "longcat_flash_ngram": (
        [0, 1, 2, 3, 4],
        tiny.ARCHITECTURES["latent"]
        | {"num_layers": 4, "ffn_hidden_size": 32, "expert_ffn_hidden_size": 16, "moe_topk": 1}
        | {"zero_expert_num": 1, "routed_scaling_factor": 1.0, "ngram_vocab_size_ratio": 2}
        | {"emb_neighbor_num": 3, "emb_split_num": 2, "mla_scale_q_lora": True, "mla_scale_kv_lora": True},
    ),
}


def outputs_of(networks):
    """A chunk in a pass of its own, and then steps of one row and of two."""
    models = [Model(each) for each in networks]
    assert len({model.can_feed_several for model in models}) == 1
    rows = [(Row(model.empty_cache(), 3), Row(model.empty_cache(), 3)) for model in models]
    batches, outputs = [model.new_batch() for model in models], []
    for place, prompt in enumerate(([5, 6, 7], [9, 8, 7])):
        hidden = []
        for model, pair in zip(models, rows, strict=True):
            hidden = [model.read(prompt, pair[place].cache, *hidden)]
        outputs += hidden
    for tokens in ([1], [2, 3], [4, 5]):
        hidden = []
        for batch, pair in zip(batches, rows, strict=True):
            feeds = dict.fromkeys(pair[: len(tokens)], Feed())
            hidden = [batch.forward(feeds, mx.array(tokens), *hidden).logits]
        outputs += hidden
    return mx.concatenate(outputs)


@pytest.mark.parametrize("family", UNUSUAL)
def test_layers_that_share_more_than_a_hidden_state_are_cut_only_where_they_can_be(monkeypatch, family):
    monkeypatch.setattr(
        trials, "rewrite", lambda *_, **__: None
    )  # It has nothing to do with cuts, and is slow.
    cuts, config = UNUSUAL[family]
    config = tiny.COMMON | config | {"model_type": family, "vocab_size": 64, "num_hidden_layers": 4}

    def built():
        module = importlib.import_module(f"mlx_lm.models.{family}")
        mx.random.seed(0)
        network = module.Model(module.ModelArgs.from_dict(dict(config))).eval()
        return network.apply(lambda weight: weight + 0.1 * mx.random.normal(weight.shape))  # Some are zeros.

    seen = watch(built())
    assert possible_cuts(seen) == cuts
    stages = [Stage(built(), seen, range(*pair)) for pair in pairwise(cuts)]
    assert mx.allclose(stages[0].logits(outputs_of(stages)), outputs_of([built()]), atol=1e-4)


def test_layers_follow_each_ranks_room_and_the_leader_also_holds_the_embedding():
    assert divide([10] * 8, [300, 100], 0) == [range(6), range(6, 8)]
    assert divide([10] * 8, [100, 100], 40) == [range(2), range(2, 8)]
    assert divide([10] * 3, [1, 1000, 1], 0) == [range(1), range(1, 2), range(2, 3)]


def test_free_memory_divides_the_layers_unless_other_models_must_go():
    assert divide_between([Room(30, 100), Room(90, 100)], [10] * 8, 0) == [range(2), range(2, 8)]
    assert divide_between([Room(10, 100), Room(50, 100)], [10] * 8, 0) == [range(4), range(4, 8)]


def test_chunks_are_sized_by_the_memory_that_the_last_one_needed_and_did_not_keep(monkeypatch):
    held = iter([100 * MIB, 110 * MIB])
    monkeypatch.setattr(mx, "get_active_memory", lambda: next(held))
    monkeypatch.setattr(mx, "get_peak_memory", lambda: 142 * MIB)
    workspace = Workspace(2000 * MIB)
    assert workspace.longest_chunk(0) > 2048
    with workspace.measuring(32, 256):
        pass
    assert [workspace.longest_chunk(context) for context in (0, 256, 768)] == [100, 100, 50]
