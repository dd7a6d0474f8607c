"""What is read from a model's files before its weights are."""

import json
import shutil

import pytest
from transformers import AutoConfig

from inference.checkpoints import SourceError
from inference.jobs import ModelSpec
from inference.runner.models.checkpoint import Checkpoint
from inference.traits import DEFAULT_CONTEXT_LENGTHS

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}


@pytest.mark.parametrize(
    ("config", "limit", "expected"),
    [
        ({}, None, 4096),
        ({}, 1000, 1000),
        ({}, 10**6, 4096),
        ({"text_config": {"max_position_embeddings": 512}}, None, 512),
        ({"max_position_embeddings": None, "text_config": {"model_type": "gemma3_text"}}, None, 131_072),
        ({"max_position_embeddings": None, "model_type": "gemma3", "text_config": {}}, 10**6, 131_072),
        ({"model_type": "gemma3_text"}, None, 4096),
        ({"rope_scaling": YARN}, None, 16384),
        ({"max_position_embeddings": None, "llm_config": {"model_type": "llama"}}, None, 2048),
        ({"max_position_embeddings": None}, 10**6, 10**6),
    ],
)
def test_the_context_length(checkpoints, rig, config, limit, expected):
    folder = checkpoints.variant("context", rig.checkpoint.folder, **config)
    assert Checkpoint.fetch(ModelSpec("model", str(folder), context_limit=limit)).context_length == expected


def test_an_unstated_context_is_the_tokenizers_or_is_refused(checkpoints, rig, tmp_path):
    unstated = checkpoints.variant("context", rig.checkpoint.folder, max_position_embeddings=None)
    folder = shutil.copytree(unstated, tmp_path / "model")
    path, spec = folder / "tokenizer_config.json", ModelSpec("model", str(folder))
    path.write_text(json.dumps({"model_max_length": 777}))
    assert Checkpoint.fetch(spec).context_length == 777
    path.write_text(json.dumps({"model_max_length": 10**30}))
    with pytest.raises(SourceError, match="--context-limit"):
        Checkpoint.fetch(spec)


def test_the_default_contexts_are_those_of_transformers():
    theirs = {name: AutoConfig.for_model(name).max_position_embeddings for name in DEFAULT_CONTEXT_LENGTHS}
    assert theirs == DEFAULT_CONTEXT_LENGTHS


def test_a_folder_that_is_no_adapter_is_named(rig, tmp_path):
    with pytest.raises(SourceError, match=r"has no adapter_config\.json"):
        Checkpoint.fetch(ModelSpec("model", str(rig.checkpoint.folder), adapter=str(tmp_path)))


def test_an_adapter_that_is_given_as_the_model_is_named(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(SourceError, match=r"is an adapter\. Give its base"):
        Checkpoint.fetch(ModelSpec("model", str(tmp_path)))


def test_a_git_lfs_pointer_in_place_of_weights_is_named(rig, tmp_path):
    folder = shutil.copytree(rig.checkpoint.folder, tmp_path / "clone")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(SourceError, match="is not a safetensors file"):
        Checkpoint.fetch(ModelSpec("model", str(folder))).weights_bytes(widened=False)


def test_a_download_shows_in_heartbeats_until_it_is_over(rig):
    bar = rig.vitals.download_bar()(total=1000, initial=300, unit="B")
    status = rig.heartbeats[-1].status
    assert (status.state, status.downloaded_bytes, status.download_bytes) == ("downloading", 300, 1000)
    rig.vitals.update(state="ready")
    bar.close()
    assert rig.heartbeats[-1].status.state == "ready"
