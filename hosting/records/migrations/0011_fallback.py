from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("records", "0010_conversation"),
    ]

    operations = [
        migrations.AddField(
            model_name="request",
            name="fallback_from",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="request",
            name="fallback_reason",
            field=models.CharField(blank=True, db_default="", default="", max_length=12),
        ),
    ]
