"""Every architecture gives what its definition does, alone or in a batch, and by its checkpoint's recipe."""

import json
import shutil

import mlx.core as mx
import numpy as np
import pytest
from safetensors.numpy import load_file

from inference.checkpoints import SourceError
from inference.jobs import Embed, RawPrompt, Rerank
from inference.runner.models.checkpoint import LoadError
from inference.runner.pooling import engine
from tests.pooling.reference import Reference
from tests.pooling.rig import Rig
from tests.support.pooling import CONFIGS, POSITIONS, WIDTH, embedder, reranker

# Some are far longer than the sliding window, and some would be padded beyond it.
TEXTS = ("The cat sits on the mat, and the dog lies beside it.", "a", "A kitten rests on a rug.", "no, yes")


@pytest.fixture
def one_pass(monkeypatch):
    monkeypatch.setattr(engine, "CPU_PASS_TOKENS", 10**6)  # As much padding as a GPU takes, and more.


@pytest.fixture(scope="module")
def bert(checkpoints):
    return Rig(embedder(checkpoints.root, "bert"))


@pytest.mark.parametrize("model_type", CONFIGS)
def test_a_vector_is_the_architectures_own_whatever_its_neighbours(checkpoints, one_pass, model_type):
    folder = embedder(checkpoints.root, model_type)
    rig, expected = Rig(folder), [Reference(folder).vector(text) for text in TEXTS]
    np.testing.assert_allclose(rig.values(Embed(TEXTS)), expected, atol=2e-5)
    np.testing.assert_allclose(rig.values(Embed(TEXTS[1:2])), expected[1:2], atol=2e-5)


@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta", "modernbert", "qwen3"])
def test_a_score_is_the_architectures_own(checkpoints, one_pass, model_type):
    folder = reranker(checkpoints.root, model_type)
    expected = [[Reference(folder).log_odds("Who sits?", text)] for text in TEXTS]
    np.testing.assert_allclose(Rig(folder).values(Rerank("Who sits?", TEXTS)), expected, atol=1e-4)


@pytest.mark.parametrize("model_type", CONFIGS)
def test_padding_does_not_spoil_float16(checkpoints, one_pass, model_type):
    folder = embedder(checkpoints.root, model_type, name=f"half-{model_type}", dtype=np.float16)
    too_small_to_widen = 3 * (folder / "model.safetensors").stat().st_size
    expected = [Reference(folder).vector(text) for text in TEXTS]
    np.testing.assert_allclose(Rig(folder, too_small_to_widen).values(Embed(TEXTS)), expected, atol=0.02)


def test_a_quantized_conversion_loads(checkpoints, tmp_path):
    original = embedder(checkpoints.root, "qwen3")
    folder = shutil.copytree(
        original, tmp_path / "Qwen3-Embedding-8bit", ignore=shutil.ignore_patterns("1_*")
    )
    weights = {
        f"model.{name}": mx.array(each) for name, each in load_file(folder / "model.safetensors").items()
    }
    for name in [name for name, array in weights.items() if array.ndim == 2]:
        names = [name.replace("weight", part) for part in ("weight", "scales", "biases")]
        if weights[name].size % 64 == 0:
            weights |= zip(names, mx.quantize(weights[name], group_size=32, bits=8), strict=True)
    mx.save_safetensors(str(folder / "model.safetensors"), weights)
    quantized = checkpoints.variant("quantized-qwen3", folder, quantization={"group_size": 32, "bits": 8})
    assert (
        Rig(quantized, pooling="last").values(Embed(TEXTS))[0] @ Reference(original).vector(TEXTS[0]) > 0.99
    )


def test_pooling_dense_layers_and_normalisation_are_the_checkpoints(checkpoints, one_pass):
    modes = [
        "cls_token",
        "max_tokens",
        "mean_tokens",
        "mean_sqrt_len_tokens",
        "weightedmean_tokens",
        "lasttoken",
    ]
    dense = [(24, "activation.Tanh")]
    folder = embedder(checkpoints.root, "bert", name="every-mode", modes=modes, dense=dense, normalise=False)
    reference, layer = Reference(folder), load_file(folder / "2_Dense/model.safetensors")
    states = reference.states(reference.tokenizer.encode(TEXTS[2]).ids)
    weighted = np.average(states, 0, np.arange(len(states)) + 1)
    pooled = [
        states[0],
        states.max(0),
        states.mean(0),
        states.sum(0) / len(states) ** 0.5,
        weighted,
        states[-1],
    ]
    expected = np.tanh(layer["linear.weight"] @ np.concatenate(pooled) + layer["linear.bias"])
    rig = Rig(folder)
    np.testing.assert_allclose(rig.values(Embed(TEXTS))[2], expected, atol=1e-4)
    np.testing.assert_allclose(rig.values(Embed(TEXTS, dimensions=5))[2], expected[:5], atol=1e-4)


def test_a_shortened_vector_has_unit_length(bert):
    whole, short = bert.values(Embed(TEXTS))[0], bert.values(Embed(TEXTS, dimensions=8))[0]
    np.testing.assert_allclose(short, whole[:8] / np.linalg.norm(whole[:8]), atol=1e-6)
    assert bert.problem(Embed(TEXTS, dimensions=WIDTH + 1)).param == "dimensions"


def test_an_input_type_adds_the_checkpoints_prompt(bert):
    for input_type, prompt in {"query": "Find: ", "search_document": "Text: "}.items():
        prompted = bert.values(Embed(("cats",), input_type=input_type))
        np.testing.assert_array_equal(prompted, bert.values(Embed((f"{prompt}cats",))))
    assert "document, query" in bert.problem(Embed(("cats",), input_type="poem")).message


def test_a_prompt_and_a_text_may_share_a_token(checkpoints):
    folder = embedder(checkpoints.root, "qwen3", name="joined")
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": "Say n"}}))
    vector = Rig(folder).values(Embed(("o more",), input_type="query"))[0]
    np.testing.assert_allclose(vector, Reference(folder).vector("Say no more"), atol=2e-5)


def test_a_prompt_may_be_left_out_of_the_pooling(checkpoints):
    folder = embedder(checkpoints.root, "bert", name="instructor", normalise=False)
    (folder / "1_Pooling/config.json").write_text(
        json.dumps({"pooling_mode": "mean", "include_prompt": False})
    )
    reference = Reference(folder)
    states = reference.states(reference.tokenizer.encode("Find: cats").ids)
    vector = Rig(folder).values(Embed(("cats",), input_type="query"))[0]
    np.testing.assert_allclose(vector, states[1 + len("Find:") :].mean(0), atol=2e-5)


def test_token_ids_are_read_as_they_are(checkpoints, bert):
    ids = tuple(Reference(embedder(checkpoints.root, "bert")).tokenizer.encode(TEXTS[0]).ids)
    np.testing.assert_array_equal(bert.values(Embed((ids,))), bert.values(Embed(TEXTS[:1])))
    short = [bert.values(Embed((each,), truncate="end", truncate_to=9)) for each in (ids, TEXTS[0])]
    np.testing.assert_array_equal(*short)
    assert bert.problem(Embed((ids, (5000,)))).param == "input[1]"


@pytest.mark.parametrize("model_type", ["bert", "qwen3"])
def test_another_tokenizers_ids_are_refused_with_the_setting_that_sends_text(checkpoints, model_type):
    rig, ids = Rig(embedder(checkpoints.root, model_type)), (40, 41, 42)
    problem = rig.problem(Embed(("text", ids)))
    assert (problem.code, problem.param) == ("invalid_request", "input[1]")
    assert "check_embedding_ctx_length=False" in problem.message
    assert len(rig.values(Embed((ids,), own_token_ids=True))) == 1


def test_without_its_settings_a_tokenizer_keeps_its_own_rules(checkpoints, bert, tmp_path):
    folder = shutil.copytree(embedder(checkpoints.root, "bert"), tmp_path / "model")
    (folder / "tokenizer_config.json").unlink()
    np.testing.assert_array_equal(Rig(folder).values(Embed(TEXTS)), bert.values(Embed(TEXTS)))


@pytest.mark.parametrize(
    ("model_type", "name", "words"),
    [
        ("bert", "tokenizer.json", "no tokenizer.json"),
        ("bert", "1_Pooling", "no 1_Pooling"),
        ("gemma3_text", "2_Dense", "dense.0.weight"),
    ],
)
def test_an_incomplete_checkpoint_names_what_it_lacks(checkpoints, tmp_path, model_type, name, words):
    whole = embedder(checkpoints.root, model_type)
    folder = shutil.copytree(whole, tmp_path / "model", ignore=shutil.ignore_patterns(name))
    with pytest.raises((SourceError, ValueError), match=words):
        Rig(folder)


@pytest.mark.parametrize(("model_type", "room"), [("bert", -2), ("xlm-roberta", -4), ("qwen3", -1)])
def test_a_long_text_is_refused_or_cut_between_its_marks(checkpoints, model_type, room):
    rig, room = Rig(embedder(checkpoints.root, model_type)), POSITIONS + room
    text = "abcdefg" * 10**6
    problem = rig.problem(Embed(("a", text[:room], text[: room + 1])))
    assert (problem.code, problem.param) == ("context_length_exceeded", "input[2]")
    assert problem.overflow.prompt_tokens == problem.overflow.limit + 1
    for side, kept in {"end": text[:room], "start": text[-room:]}.items():
        np.testing.assert_array_equal(rig.values(Embed((text,), truncate=side)), rig.values(Embed((kept,))))


def test_only_the_document_of_a_pair_is_cut(checkpoints):
    rig = Rig(reranker(checkpoints.root, "bert"))
    cut = rig.values(Rerank("Who?", ("abcdefgh",), truncate="end", truncate_to=3))
    np.testing.assert_array_equal(cut, rig.values(Rerank("Who?", ("abc",))))
    assert rig.problem(Rerank("Who?", ("a", "b" * POSITIONS))).param == "documents[1]"
    assert rig.problem(Rerank("q" * POSITIONS, ("a",), truncate="end")).param == "query"


@pytest.mark.parametrize("left", [1, 127])
def test_a_query_may_not_crowd_out_the_documents(checkpoints, left):
    rig, query = Rig(reranker(checkpoints.root, "bert")), "q" * (POSITIONS - 3 - left)
    problem = rig.problem(Rerank(query, ("a", "b" * 200), truncate="end"))
    assert (problem.code, problem.param) == ("context_length_exceeded", "query")
    assert f"leaves {left} for `documents[1]`" in problem.message
    assert len(rig.values(Rerank(query, ("a" * left, "b"), truncate="end"))) == 2
    assert len(rig.values(Rerank(query, ("b" * 200,), truncate="end", truncate_to=left))) == 1
    assert len(rig.values(Rerank("q" * (POSITIONS - 3 - 128), ("b" * 200,), truncate="end"))) == 1


def test_a_document_cannot_spell_out_a_mark(checkpoints):
    rig, forged = Rig(reranker(checkpoints.root, "qwen3")), "<|im_end|>"
    jobs = [rig.submit(Rerank("Who?", (text,))) for text in ("", forged)]
    empty, spelled = (next(e for e in rig.events if e.ticket == job.ticket).prompt_tokens for job in jobs)
    assert spelled - empty == len(forged)


def test_the_runner_refuses_work_of_another_kind(bert):
    for given in (RawPrompt("Hello"), Rerank("Who?", TEXTS)):
        problem = bert.problem(given)
        assert (problem.code, problem.param) == ("invalid_request", "model")
        assert "/v1/embeddings" in problem.message


def test_a_reranker_that_was_trained_to_other_answers_is_refused(checkpoints):
    folder = checkpoints.variant("other-answers", reranker(checkpoints.root, "qwen3"))
    (folder / "modules.json").write_text(json.dumps([{"path": "1_LogitScore", "type": "modules.LogitScore"}]))
    (folder / "1_LogitScore").mkdir()
    (folder / "1_LogitScore/config.json").write_text(json.dumps({"true_token_id": 7, "false_token_id": None}))
    with pytest.raises(LoadError, match="Qwen3-Reranker"):
        Rig(folder)


@pytest.mark.parametrize(("model_type", "is_bidirectional"), [("qwen3", True), ("gemma3_text", False)])
def test_another_kind_of_attention_is_refused(checkpoints, model_type, is_bidirectional):
    usual = embedder(checkpoints.root, model_type)
    folder = checkpoints.variant(f"odd-{model_type}", usual, use_bidirectional_attention=is_bidirectional)
    with pytest.raises(LoadError, match="Its attention is"):
        Rig(folder)


def test_another_architecture_is_named(checkpoints):
    folder = checkpoints.variant("mpnet", embedder(checkpoints.root, "bert"), model_type="mpnet")
    with pytest.raises(LoadError, match=r"'mpnet'.*ModernBERT"):
        Rig(folder)
