from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0005_draft"),
    ]

    operations = [
        migrations.AddField(
            model_name="servedmodel",
            name="reported",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
    ]
