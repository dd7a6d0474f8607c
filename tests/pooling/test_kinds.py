"""A model's kind is told from its files, and the catalog and the playground follow it."""

import json
import sys

import pytest
from django.core.exceptions import ValidationError
from django.urls import reverse

from hosting.accounts.models import User
from hosting.catalog.models import ServedModel
from hosting.catalog.registration import register
from inference.kinds import detect_kind
from inference.runner.models.checkpoint import LoadError
from tests.pooling.rig import Rig
from tests.support.pooling import embedder, reranker

QWEN = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}


@pytest.mark.parametrize(
    ("source", "config", "kind"),
    [
        ("Qwen/Qwen3-8B", QWEN, "text"),
        ("/reranking-project/Qwen3-8B", QWEN, "text"),
        ("mlx-community/Qwen3-Reranker-0.6B-4bit", QWEN, "reranker"),
        ("/hub/models--Qwen--Qwen3-Reranker-4B/snapshots/0123", QWEN, "reranker"),
        ("/models/qwen3-embedding", QWEN, "embedding"),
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


@pytest.mark.django_db
def test_without_the_extra_it_says_what_to_install(checkpoints, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_vlm", None)
    folder = embedder(checkpoints.root, "bert")
    with pytest.raises(ValidationError, match=r"russet\[full\]"):
        register("search", str(folder))
    assert not ServedModel.objects.exists()
    with pytest.raises(LoadError, match=r"russet\[full\]"):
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
