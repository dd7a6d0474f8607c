import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0008_stated_kind"),
    ]

    operations = [
        migrations.CreateModel(
            name="FormerTarget",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("alias", models.CharField(db_index=True, max_length=200)),
                ("model", models.CharField(max_length=200)),
            ],
        ),
        migrations.AddField(
            model_name="alias",
            name="weight",
            field=models.PositiveIntegerField(db_default=100, default=100),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="commits",
            field=models.JSONField(blank=True, default=dict, editable=False),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="edition",
            field=models.PositiveIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="replicas",
            field=models.PositiveSmallIntegerField(
                blank=True,
                db_default=0,
                default=0,
                help_text="How many copies stay loaded, in place of pinning. With 0 it loads on demand.",
                validators=[django.core.validators.MaxValueValidator(1000)],
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="stored_plan",
            field=models.JSONField(blank=True, default=dict, editable=False),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="workers",
            field=models.JSONField(
                blank=True, default=list, help_text="Where it may run. Choose none for anywhere."
            ),
        ),
        migrations.AlterField(
            model_name="alias",
            name="name",
            field=models.CharField(
                max_length=200,
                validators=[
                    django.core.validators.RegexValidator(
                        "^(\\w[\\w.:/@+-]*(?<!/)|(\\w[\\w.:/@+-]*)?\\*)\\Z",
                        "Use letters, digits and . : / @ + - _, starting with a letter or digit and not ending with a slash. It may end in one *.",
                    )
                ],
            ),
        ),
        migrations.AlterField(
            model_name="servedmodel",
            name="pinned",
            field=models.BooleanField(
                default=False, help_text="Keep it loaded, on every worker that may run it."
            ),
        ),
        migrations.AlterField(
            model_name="servedmodel",
            name="source",
            field=models.CharField(
                help_text="A Hugging Face id, with @REVISION if you like, or a folder on the machine that runs it.",
                max_length=1000,
            ),
        ),
        migrations.AddConstraint(
            model_name="alias",
            constraint=models.UniqueConstraint(fields=("name", "model"), name="one_alias_row"),
        ),
    ]
