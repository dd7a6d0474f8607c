"""Says whose each logged membership and alias was, which older entries gave only by name."""

from django.apps.registry import Apps
from django.db import migrations, models


def find_owners(apps: Apps, schema_editor: object) -> None:
    entries = apps.get_model("audit", "Entry").objects
    ids = {
        "team": dict(apps.get_model("accounts", "Team").objects.values_list("name", "pk")),
        "user": dict(apps.get_model("accounts", "User").objects.values_list("username", "pk")),
        "model": dict(apps.get_model("catalog", "ServedModel").objects.values_list("name", "pk")),
    }
    aliased = dict(apps.get_model("catalog", "Alias").objects.values_list("pk", "model__name"))
    found = []
    edits = entries.filter(kind__in=[*ids, "membership", "alias"], action__in=["create", "update", "delete"])
    for entry in edits.order_by("created_at", "pk").iterator():
        if entry.kind in ids:  # In order of time, since a name may have passed from one to another.
            ids[entry.kind][entry.target] = entry.target_id
            continue
        if entry.kind == "membership":
            user, _, team = entry.target.partition(" in ")
            names = {"user": user, "team": team}
        else:
            model = entry.changes.get("model", {})
            names = {"model": model.get("new") or model.get("old") or aliased.get(entry.target_id)}
        entry.owners = {kind: ids[kind].get(name) for kind, name in names.items()}
        found.append(entry)
    entries.bulk_update(found, ["owners"], batch_size=500)


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_filter_indexes"),
        ("accounts", "0004_teams"),
        ("catalog", "0001_initial"),
    ]

    operations = [
        migrations.AddField(model_name="entry", name="owners", field=models.JSONField(null=True)),
        migrations.RunPython(find_owners, migrations.RunPython.noop),
    ]
