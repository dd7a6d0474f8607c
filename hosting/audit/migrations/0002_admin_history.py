"""Copies the history that Django's admin kept, which goes with its user, and names fields but not values."""

import json
from typing import Any

from django.apps.registry import Apps
from django.db import migrations

ACTIONS = {1: "create", 2: "update", 3: "delete"}
KINDS = {"apikey": "key", "servedmodel": "model"}
BUTTONS = {"Revoked.": "revoke", "Made a link to set the password.": "password_link"}


def copy_history(apps: Apps, schema_editor: object) -> None:
    Entry = apps.get_model("audit", "Entry")
    history = apps.get_model("admin", "LogEntry").objects.select_related("user", "content_type")
    entries = (Entry(**columns(old)) for old in history.order_by("action_time", "pk"))
    Entry.objects.bulk_create(entries, batch_size=500)


def columns(old: Any) -> dict[str, Any]:
    model = old.content_type.model if old.content_type else ""
    return {
        "created_at": old.action_time,
        "actor": old.user.username,
        "actor_id": old.user_id,
        "channel": "dashboard",
        "action": BUTTONS.get(old.change_message) or ACTIONS[old.action_flag],
        "kind": KINDS.get(model, model),
        "target": old.object_repr,
        "target_id": int(old.object_id) if (old.object_id or "").isdecimal() else None,
        "note": sentences(old.change_message),
    }


def sentences(message: str) -> str:
    if not message.startswith("["):
        return message
    parts = (
        [verb.capitalize(), about.get("name"), about.get("object"), ", ".join(about.get("fields", ()))]
        for step in json.loads(message)
        for verb, about in step.items()
    )
    return " ".join(" ".join(filter(None, words)) + "." for words in parts)


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0001_initial"),
        ("admin", "0003_logentry_add_action_flag_choices"),
        ("contenttypes", "0002_remove_content_type_name"),
    ]

    operations = [migrations.RunPython(copy_history, migrations.RunPython.noop)]
