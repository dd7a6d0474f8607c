from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0010_cache_secrets"),
    ]

    operations = [
        migrations.AddField(
            model_name="apikey",
            name="local_only",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Never use an outside model, whether by name, through an alias or as a fallback.",
            ),
        ),
        migrations.AddField(
            model_name="team",
            name="local_only",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Never use an outside model, whether by name, through an alias or as a fallback.",
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="local_only",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Never use an outside model, whether by name, through an alias or as a fallback.",
            ),
        ),
    ]
