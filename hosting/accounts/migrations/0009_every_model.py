"""An empty list used to allow every model. Now it allows none, and null allows every one."""

from typing import Any

from django.db import migrations


def lift_empty_lists(apps: Any, schema_editor: Any) -> None:
    for name in ("User", "Team", "Membership", "ApiKey"):
        apps.get_model("accounts", name).objects.filter(allowed_models=[]).update(allowed_models=None)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0008_lasting_limits")]

    operations = [migrations.RunPython(lift_empty_lists)]
