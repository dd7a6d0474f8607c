import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0010_split"),
    ]

    operations = [
        migrations.AddField(
            model_name="servedmodel",
            name="fallback_on",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text="When to try them. With none, only when it is unavailable.",
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="fallback_wait",
            field=models.FloatField(
                blank=True,
                db_default=5.0,
                default=5.0,
                help_text="Seconds that a request waits before the model counts as busy.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(120),
                ],
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="fallbacks",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text="Models to try in its place, in order, with commas between them.",
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="key_env",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="The name of the gateway's environment variable that holds that service's key.",
                max_length=200,
                verbose_name="key variable",
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="upstream",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="For an outside model: the address of an OpenAI-compatible service, ending in /v1. The source is then the model's name there, and requests to it leave Russet.",
                max_length=1000,
            ),
        ),
    ]
