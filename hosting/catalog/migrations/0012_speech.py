from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0011_outside_models"),
    ]

    operations = [
        migrations.AlterField(
            model_name="servedmodel",
            name="kind",
            field=models.CharField(
                blank=True,
                choices=[
                    ("text", "text"),
                    ("vision", "vision"),
                    ("embedding", "embedding"),
                    ("reranker", "reranker"),
                    ("speech", "speech"),
                ],
                db_default="",
                default="",
                editable=False,
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="servedmodel",
            name="stated_kind",
            field=models.CharField(
                blank=True,
                choices=[
                    ("text", "text"),
                    ("vision", "vision"),
                    ("embedding", "embedding"),
                    ("reranker", "reranker"),
                    ("speech", "speech"),
                ],
                db_default="",
                default="",
                help_text="Leave empty if the files say it. Choose text to serve a vision model without pictures.",
                max_length=20,
                verbose_name="kind",
            ),
        ),
    ]
