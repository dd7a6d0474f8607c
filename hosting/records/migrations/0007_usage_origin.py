from typing import Any

from django.db import migrations, models


def mark_keyless_usage(apps: Any, schema_editor: Any) -> None:
    apps.get_model("records", "Usage").objects.filter(key=None).update(origin="unknown")


class Migration(migrations.Migration):
    dependencies = [("records", "0006_transport_in_indexes")]

    operations = [
        migrations.AddField(
            "usage",
            "origin",
            models.CharField(
                choices=[
                    ("key", "A deleted key"),
                    ("playground", "Playground"),
                    ("batches", "Dashboard batches"),
                    ("unknown", "Playground, dashboard batches or a deleted key"),
                ],
                db_default="key",
                default="key",
                max_length=10,
            ),
        ),
        migrations.RunPython(mark_keyless_usage, migrations.RunPython.noop),
    ]
