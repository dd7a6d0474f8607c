from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("records", "0004_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="request",
            name="accepted_draft_tokens",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
