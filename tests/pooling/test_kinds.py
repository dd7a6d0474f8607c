"""A model's kind is told from its files, and the catalog and the playground follow it."""

import importlib
import io
import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from django.apps import apps
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import connection
from django.urls import reverse

from hosting.accounts.models import User
from hosting.audit.models import Entry
from hosting.catalog.editing import model_values
from hosting.catalog.models import ServedModel
from hosting.catalog.registration import register
from inference.checkpoints import SourceError
from inference.jobs import Embed, Rerank
from inference.kinds import detect_kind
from inference.runner.models.checkpoint import naming_damage
from tests.pooling.rig import Rig
from tests.support.pooling import embedder, reranker

QWEN = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}


@pytest.mark.parametrize(
    ("source", "config", "kind"),
    [
        ("Qwen/Qwen3-8B", QWEN, "text"),
        ("/reranking-project/Qwen3-8B", QWEN, "text"),
        ("a/b", QWEN | {"architectures": ["Qwen3Model"]}, "embedding"),
        ("a/b", {"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "embedding"),
        ("a/b", {"model_type": "bert", "architectures": ["BertForSequenceClassification"]}, "reranker"),
        ("a/b", {"model_type": "gemma3_text", "use_bidirectional_attention": True}, "embedding"),
        ("a/b", {"model_type": "gemma3_text"}, "text"),
        ("a/b", {"model_type": "gemma3", "vision_config": {"patch_size": 14}}, "vision"),
    ],
)
def test_a_kind_is_detected(tmp_path, source, config, kind):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert detect_kind(tmp_path, source) == kind


@pytest.mark.parametrize(
    "source",
    ["mlx/Qwen3-Reranker-4bit", "/hub/models--Qwen--Qwen3-Reranker/snapshots/0123", "/qwen3-embedding"],
)
def test_a_name_raises_a_doubt_and_never_settles_it(tmp_path, source):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    with pytest.raises(SourceError, match="--kind"):
        detect_kind(tmp_path, source)


def converted(original, folder):
    """As a conversion that leaves the files of sentence-transformers behind."""
    return shutil.copytree(original, folder, ignore=shutil.ignore_patterns("modules.json", "1_*"))


def add(folder, *options):
    call_command("models", "add", "search", str(folder), *options)
    return ServedModel.objects.get()


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("model_type", "pooling"), [("xlm-roberta", "CLS"), ("bert", "mean"), ("qwen3", "last")]
)
def test_an_unstated_pooling_is_refused_and_a_stated_one_gives_the_originals_vectors(
    checkpoints, tmp_path, model_type, pooling
):
    original, texts = embedder(checkpoints.root, model_type), Embed(("the cat sat", "markets fell"))
    folder = converted(original, tmp_path / "embedder")
    with pytest.raises(CommandError, match="--pooling"):
        add(folder)
    with pytest.raises(SourceError, match="--pooling"):
        Rig(folder)
    model = add(folder, "--pooling", pooling)
    assert model.kind == "embedding"
    np.testing.assert_array_equal(
        Rig(folder, pooling=model.spec.pooling).values(texts), Rig(original).values(texts)
    )


def test_further_layers_still_run_without_the_list_of_steps(checkpoints, tmp_path):
    original = embedder(checkpoints.root, "bert", name="with-a-dense-layer", dense=[(24, "activation.Tanh")])
    folder = shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns("modules.json"))
    texts = Embed(("the cat sat",))
    np.testing.assert_array_equal(Rig(folder).values(texts), Rig(original).values(texts))


@pytest.mark.parametrize("name", ["modules.json", "1_Pooling/config.json"])
def test_a_damaged_step_is_named(checkpoints, tmp_path, name):
    folder = shutil.copytree(embedder(checkpoints.root, "bert"), tmp_path / "copy")
    (folder / name).write_text("")
    with pytest.raises(SourceError, match=f"^{name} is damaged"), naming_damage(folder):
        Rig(folder)


@pytest.mark.django_db
def test_a_stated_kind_is_served_and_kept_until_the_source_changes(checkpoints, tmp_path):
    original, texts = reranker(checkpoints.root, "qwen3"), Rerank("cat", ("a cat", "a dog"))
    folder = converted(original, tmp_path / "mine")
    assert add(folder, "--kind", "reranker").kind == "reranker"
    model = add(folder, "--pin")
    assert model_values(model)["kind"] == "reranker"
    np.testing.assert_array_equal(
        Rig(folder, kind=model.spec.kind).values(texts), Rig(original).values(texts)
    )
    model = add(checkpoints.family("hermes"))
    assert (model.kind, model_values(model)["kind"]) == ("text", "")


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--kind", "vision"], "of the kind embedding, not vision"),
        (["--kind", "chat"], "Use one of text, vision"),
        (["--pooling", "median"], "Use one of cls, mean"),
        (["--kind", "reranker", "--pooling", "cls"], "Only an embedding model"),
    ],
)
def test_a_statement_that_cannot_be_true_is_refused(checkpoints, options, words):
    with pytest.raises(CommandError, match=words):
        add(embedder(checkpoints.root, "bert"), *options)


@pytest.mark.django_db
def test_statements_are_fields_of_the_dashboard_and_of_files_and_are_audited(checkpoints, client, tmp_path):
    folder = converted(embedder(checkpoints.root, "qwen3"), tmp_path / "embedder")
    client.force_login(User.objects.create(username="boss", is_staff=True, is_superuser=True))
    url = reverse("admin:catalog_servedmodel_add")
    form = {"source": str(folder), "aliases-TOTAL_FORMS": 0, "aliases-INITIAL_FORMS": 0}
    assert "--kind embedding --pooling last" in client.post(url, form).text
    assert client.post(url, form | {"stated_kind": "embedding", "pooling": "mean"}).status_code == 302

    call_command("export", stdout=(exported := io.StringIO()))
    assert 'kind = "embedding"\npooling = "mean"' in exported.getvalue()
    (path := tmp_path / "russet.toml").write_text(exported.getvalue().replace('"mean"', '"last"'))
    call_command("apply", path)
    assert ServedModel.objects.get().spec.pooling == "last"
    assert Entry.objects.filter(kind="model", changes__pooling__new="last").exists()


@pytest.mark.django_db
def test_an_upgrade_keeps_the_guesses_that_were_right(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_vlm", None)
    cases = {
        ("mlx/Qwen3-Reranker-0.6B-4bit", "reranker"): ("reranker", None),
        ("mlx/Qwen3-Embedding-0.6B-4bit", ""): ("embedding", "last"),
        ("mlx/all-MiniLM-L6-v2-4bit", "embedding"): (None, "mean"),
        ("mlx/bge-small-en-v1.5-4bit", "embedding"): (None, None),
        ("/models/gemma-3", "vision"): ("text", None),
        ("Qwen/Qwen3-8B", "text"): (None, None),
        ("mlx/mamba-130m", "text"): (None, None),
    }
    ServedModel.objects.bulk_create(ServedModel(name=name, source=name, kind=kind) for name, kind in cases)
    migration = importlib.import_module("hosting.catalog.migrations.0008_stated_kind")
    migration.state_right_guesses(apps, SimpleNamespace(connection=connection))
    specs = [model.spec for model in ServedModel.objects.order_by("pk")]
    assert [(spec.kind, spec.pooling) for spec in specs] == list(cases.values())
    assert {spec.name: spec.context_limit for spec in specs if spec.context_limit} == {
        "mlx/mamba-130m": 32_768
    }


@pytest.mark.django_db
def test_without_the_extra_it_says_what_to_install(checkpoints, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_vlm", None)
    folder = embedder(checkpoints.root, "bert")
    with pytest.raises(ValidationError, match=r"russet\[full\]"):
        register("search", str(folder))
    assert not ServedModel.objects.exists()
    with pytest.raises(SourceError, match=r"russet\[full\]"):
        Rig(folder)
    assert register("chat", str(checkpoints.family("hermes"))).kind == "text"


@pytest.mark.django_db
def test_the_kind_follows_the_source_and_only_models_that_reply_are_offered_for_chat(checkpoints, client):
    assert register("search", str(embedder(checkpoints.root, "qwen3"))).kind == "embedding"
    assert register("search", str(reranker(checkpoints.root, "qwen3"))).kind == "reranker"
    register("chat", str(checkpoints.family("hermes")))
    client.force_login(User.objects.create(username="ann"))
    assert client.get("/playground/").context["models"] == ["chat"]
    client.force_login(User.objects.create(username="boss", is_staff=True, is_superuser=True))
    page = client.get(reverse("admin:catalog_servedmodel_change", args=[ServedModel.objects.last().pk]))
    assert "POST /v1/rerank" in page.text
    assert client.get(reverse("admin:catalog_servedmodel_changelist")).text.count(">Try<") == 1
