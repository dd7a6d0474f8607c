from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0007_folded_team_names"),
        ("records", "0005_accepted_draft_tokens"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="request",
            name="request_user_created",
        ),
        migrations.RemoveIndex(
            model_name="request",
            name="request_key_created",
        ),
        migrations.RemoveIndex(
            model_name="request",
            name="request_team_created",
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(fields=["user", "created_at", "transport"], name="request_user_created"),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(fields=["key", "created_at", "transport"], name="request_key_created"),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("team__isnull", False)),
                fields=["team", "created_at", "transport"],
                name="request_team_created",
            ),
        ),
    ]
