from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0006_reported"),
    ]

    operations = [
        migrations.AddField(
            model_name="servedmodel",
            name="generation",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="warm_on",
            field=models.CharField(blank=True, editable=False, max_length=40, null=True),
        ),
        migrations.AlterField(
            model_name="servedmodel",
            name="draft",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Guesses tokens ahead: a small model with the same vocabulary, or a trained "
                "drafter, as a Hugging Face id or a folder. Leave empty for any head that the checkpoint "
                "carries, or type off.",
                max_length=1000,
                verbose_name="draft model",
            ),
        ),
    ]
