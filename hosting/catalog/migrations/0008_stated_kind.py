"""Earlier releases guessed a model's kind, pooling and context. A right guess becomes a statement.

Any other model whose files leave one of them open now fails to load, and names the option that it needs.
"""

import importlib.util
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db import migrations, models

from hosting.core.environment import fleet_settings

KINDS = [(kind, kind) for kind in ("text", "vision", "embedding", "reranker")]
# The published families that are pooled as those releases assumed.
RIGHT_GUESSES = {
    "last": r"qwen3.?embedding",
    "mean": r"embeddinggemma|(all|paraphrase|multi-qa)-.*(minilm|roberta)|\be5-(small|base|large)"
    r"|gte-(small|base|large)(?!-en|-zh)|modernbert-embed",
}


def _has_pooling_file(source: str) -> bool:
    with suppress(OSError):
        return Path(source, "1_Pooling", "config.json").exists()
    return False


def _lacks_processor(source: str) -> bool:
    with suppress(OSError):
        return Path(source, "config.json").exists() and not any(Path(source).glob("*processor_config.json"))
    return False


def _is_recurrent(source: str) -> bool:
    """Such a model states no context, and has no positions to run out of."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        source = json.loads(Path(source, "config.json").read_bytes())["model_type"]
    return bool(re.search("mamba|rwkv|recurrent.?gemma", source.lower()))


def state_right_guesses(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    if fleet_settings.redis_url:
        workers = apps.get_model("workers", "Worker").objects.using(database)
        offers = ["pictures" in worker.last_status.get("capabilities", ()) for worker in workers]
        served_pictures = any(offers) or not offers
    else:
        served_pictures = importlib.util.find_spec("mlx_vlm") is not None
    for model in apps.get_model("catalog", "ServedModel").objects.using(database):
        name = model.source.lower()
        kind = model.kind
        if not kind and "qwen3" in name:  # No host has read its files yet.
            kind = "reranker" if "rerank" in name else "embedding" if "embedding" in name else ""
        if kind == "vision":
            model.stated_kind = "" if served_pictures and not _lacks_processor(model.source) else "text"
        elif re.search("rerank|embed", name) or kind == "reranker":
            model.stated_kind = kind
        if kind == "embedding" and not _has_pooling_file(model.source):
            known = (pooling for pooling, family in RIGHT_GUESSES.items() if re.search(family, name))
            model.pooling = next(known, "")
        if model.context_limit is None and _is_recurrent(model.source):
            model.context_limit = 32_768
        model.kind = model.stated_kind or model.kind
        model.save(update_fields=["kind", "stated_kind", "pooling", "context_limit"])


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0007_desired_state"),
        ("workers", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="servedmodel",
            name="pooling",
            field=models.CharField(
                blank=True,
                choices=[(name, name) for name in ("cls", "mean", "last", "max")],
                db_default="",
                default="",
                help_text="How an embedding model makes one vector of its tokens. Leave empty if the files "
                "say it.",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="stated_kind",
            field=models.CharField(
                blank=True,
                choices=KINDS,
                db_default="",
                default="",
                help_text="Leave empty if the files say it. Choose text to serve a vision model without "
                "pictures.",
                max_length=20,
                verbose_name="kind",
            ),
        ),
        migrations.AlterField(
            model_name="servedmodel",
            name="kind",
            field=models.CharField(
                blank=True, choices=KINDS, db_default="", default="", editable=False, max_length=20
            ),
        ),
        migrations.RunPython(state_right_guesses, migrations.RunPython.noop),
    ]
