from typing import Any

from django.db import migrations, models


def fold_names(apps: Any, schema_editor: Any) -> None:
    manager = apps.get_model("accounts", "User").objects.using(schema_editor.connection.alias)
    users = list(manager.only("username"))
    for user in users:
        user.folded_name = user.username.casefold()
    manager.bulk_update(users, ["folded_name"], batch_size=200)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0005_single_sign_on")]

    operations = [
        migrations.AddField(
            model_name="user",
            name="folded_name",
            field=models.TextField(blank=True, db_default="", default="", editable=False),
        ),
        migrations.AddIndex(
            model_name="user", index=models.Index(fields=["folded_name"], name="user_by_folded_name")
        ),
        migrations.RunPython(fold_names, migrations.RunPython.noop),
    ]
