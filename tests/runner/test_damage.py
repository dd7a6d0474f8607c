"""A damaged file of a checkpoint is named, in the load's error and by the doctor."""

import codecs
import json
import shutil
import sys

import pytest

from hosting.operations.doctor.checkpoints import check_checkpoints
from inference.checkpoints import SourceError, fetch_model
from inference.damage import missing_shards
from inference.jobs import ModelSpec
from inference.runner.models.checkpoint import Checkpoint, naming_damage
from inference.runner.prompts import Prompter
from inference.runner.prompts.tokens.loading import load_tokenizer
from tests.runner.rigs import Process
from tests.support import tiny

TEMPLATE = "{% for message in messages %}{% generation %}{{ message.content }}{% endgeneration %}{% endfor %}"


@pytest.fixture
def folder(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints.firehose(), tmp_path / "model")
    (folder / "generation_config.json").write_text('{"temperature": 0.5}')
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


def set_vocabulary_size(folder, size):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": size}))


def load(folder):
    spec = ModelSpec("model", str(folder))
    Checkpoint.fetch(spec)
    with naming_damage(folder):
        Prompter(folder, spec)


def findings(folder):
    return list(check_checkpoints([ModelSpec("model", str(folder))]))


@pytest.mark.parametrize(
    "name",
    [
        *("config.json", "generation_config.json", "model.safetensors"),
        *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    ],
)
def test_a_truncated_file_is_named(folder, name):
    truncate(folder / name)
    with pytest.raises(SourceError, match=f"^{name} is damaged: .*Replace {folder / name}") as error:
        load(folder)
    assert findings(folder) == [("FAIL", "model model", str(error.value))]


def test_a_byte_order_mark_is_named_only_where_it_does_harm(folder):
    def mark(name):
        (folder / name).write_bytes(codecs.BOM_UTF8 + (folder / name).read_bytes())

    mark("generation_config.json")
    load(folder)
    assert [finding.level for finding in findings(folder)] == ["ok"]
    mark("tokenizer_config.json")
    with pytest.raises(SourceError, match=r"^tokenizer_config\.json is damaged: .*BOM"):
        load(folder)


def test_a_runner_names_the_file(folder):
    truncate(folder / "chat_template.jinja")
    with Process(folder) as runner:
        assert runner.reach("failed").status.error.startswith("chat_template.jinja is damaged")


@pytest.mark.parametrize(
    ("present", "listed", "missing"),
    [
        (["model-00002-of-00003"], [], ["model-00001-of-00003", "model-00003-of-00003"]),
        (["model-00000-of-00002", "model-00001-of-00002"], [], []),
        (["model-a"], ["model-a", "model-b"], ["model-b"]),
        (["model"], ["model-00001-of-00002", "model-00002-of-00002"], []),
    ],
)
def test_missing_shards(tmp_path, present, listed, missing):
    for name in present:
        (tmp_path / f"{name}.safetensors").touch()
    index = {"weight_map": {name: f"{name}.safetensors" for name in listed}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert missing_shards(tmp_path) == [f"{name}.safetensors" for name in missing]


def test_a_folder_that_lacks_a_shard_is_refused(folder):
    (folder / "model.safetensors").rename(folder / "model-00001-of-00002.safetensors")
    with pytest.raises(SourceError, match="model-00002-of-00002"):
        fetch_model(str(folder))


@pytest.mark.parametrize(
    ("present", "missing"),
    [
        ([], "tokenizer.json"),
        (["vocab.json"], "merges.txt"),
        (["vocab.txt"], "vocab.txt is damaged"),
        (["a.model"], "no words"),
    ],
)
def test_a_folder_without_its_vocabulary_is_refused(folder, present, missing):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    for name in present:
        (folder / name).write_text("{}")
    with pytest.raises(SourceError, match=missing):
        load(folder)


@pytest.mark.parametrize("name", ["vocab.txt", "merges.txt"])
def test_a_list_of_words_that_was_cut_short_is_refused(folder, name):
    (folder / "tokenizer.json").unlink()
    set_vocabulary_size(folder, 30_000)
    (folder / "vocab.json").write_text(json.dumps(dict.fromkeys(range(30_000), 0)))
    (folder / name).write_text("a b\n" * 29_000)
    Checkpoint.fetch(ModelSpec("model", str(folder)))
    (folder / name).write_text("a b\n" * 15_000)
    with pytest.raises(SourceError, match=f"^{name} is damaged: it ends after 15,000") as error:
        load(folder)
    assert findings(folder) == [("FAIL", "model model", str(error.value))]


def test_a_tokenizer_with_more_words_than_the_weights_is_refused(folder):
    set_vocabulary_size(folder, 100)
    with pytest.raises(SourceError, match="is another model's"):
        load(folder)


def test_a_chat_model_without_its_tokenizers_settings_is_refused(checkpoints, tmp_path):
    folder = shutil.copytree(tiny.build(checkpoints, "attention"), tmp_path / "model")
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(SourceError, match=r"has no tokenizer_config\.json") as error:
        load(folder)
    assert findings(folder) == [("FAIL", "model model", str(error.value))]


def test_a_template_in_chat_template_json_is_read(folder):
    (folder / "chat_template.jinja").unlink()
    config = json.loads((folder / "tokenizer_config.json").read_text()) | {"chat_template": None}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    assert load_tokenizer(folder, trusted=False).chat_template == TEMPLATE


@pytest.mark.parametrize(
    ("trusted", "cure"), [(True, "pip install tiktoken"), (False, "--trust-remote-code")]
)
def test_a_tokenizer_like_kimis_says_what_it_needs(folder, tmp_path, monkeypatch, trusted, cure):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "tokenizer.json").unlink()
    (folder / "tiktoken.model").write_text("IQ== 0\n")
    (folder / "tokenization_own.py").write_text("import tiktoken\n")
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["tokenization_own.Own", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(SourceError, match=cure):
        load_tokenizer(folder, trusted=trusted)
