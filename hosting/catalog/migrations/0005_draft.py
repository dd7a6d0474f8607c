from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0004_kind"),
    ]

    operations = [
        migrations.AddField(
            model_name="servedmodel",
            name="draft",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Guesses tokens ahead: a small model with the same vocabulary, or a multi-token-prediction head. A Hugging Face id or a folder.",
                max_length=1000,
                verbose_name="draft model",
            ),
        ),
    ]
