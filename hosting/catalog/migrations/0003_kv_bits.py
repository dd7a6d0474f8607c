from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0002_flag_source"),
    ]

    operations = [
        migrations.AddField(
            model_name="servedmodel",
            name="kv_bits",
            field=models.PositiveSmallIntegerField(
                blank=True,
                choices=[(8, "8"), (4, "4")],
                help_text="Quantizes the KV cache, so that more context fits. 4 can make replies worse.",
                null=True,
                verbose_name="KV bits",
            ),
        ),
    ]
