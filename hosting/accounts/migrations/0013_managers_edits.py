from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0012_cost_and_phases"),
    ]

    operations = [
        migrations.AddField(
            model_name="apikey",
            name="managers_edits",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="membership",
            name="managers_edits",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
    ]
