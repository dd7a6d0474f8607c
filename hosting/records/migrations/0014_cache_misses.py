from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0012_cost_and_phases"),
        ("records", "0013_cached_usage"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="request",
            name="cache_miss",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="request",
            name="client",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="request",
            name="missed_ms",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="request",
            name="missed_tokens",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="request",
            name="outline",
            field=models.BinaryField(max_length=20000, null=True),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("outline__isnull", False)),
                fields=["user", "created_at"],
                name="request_outline",
            ),
        ),
    ]
