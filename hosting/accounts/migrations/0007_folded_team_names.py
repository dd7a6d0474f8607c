from typing import Any

from django.db import migrations, models


def fold_names(apps: Any, schema_editor: Any) -> None:
    """Users too, since a gateway that was not yet upgraded may have added one without a folded name."""
    for model, field in (("Team", "name"), ("User", "username")):
        manager = apps.get_model("accounts", model).objects.using(schema_editor.connection.alias)
        rows = list(manager.only(field))
        for row in rows:
            row.folded_name = getattr(row, field).casefold()
        manager.bulk_update(rows, ["folded_name"], batch_size=200)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0006_folded_names")]

    operations = [
        migrations.AddField(
            model_name="team",
            name="folded_name",
            field=models.TextField(blank=True, db_default="", default="", editable=False),
        ),
        migrations.AddIndex(
            model_name="team", index=models.Index(fields=["folded_name"], name="team_by_folded_name")
        ),
        migrations.RunPython(fold_names, migrations.RunPython.noop),
    ]
