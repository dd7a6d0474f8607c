from typing import Any

from django.db import migrations, models


def name_teams(apps: Any, schema_editor: Any) -> None:
    """A batch from the dashboard was charged to the team that its user had joined first."""
    places = apps.get_model("accounts", "Membership").objects.filter(user=models.OuterRef("user"))
    first_team = models.Subquery(places.order_by("pk").values("team")[:1])
    apps.get_model("batches", "Batch").objects.filter(key_id=None).update(team_id=first_team)


class Migration(migrations.Migration):
    dependencies = [("batches", "0001_initial"), ("records", "0004_teams")]

    operations = [
        migrations.AddField("batch", "team_id", models.BigIntegerField(blank=True, null=True)),
        migrations.AddField("batch", "first_error", models.TextField(blank=True, db_default="", default="")),
        migrations.RunPython(name_teams, migrations.RunPython.noop),
    ]
