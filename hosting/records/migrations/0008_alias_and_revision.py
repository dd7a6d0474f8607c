from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("records", "0007_usage_origin"),
    ]

    operations = [
        migrations.AddField(
            model_name="request",
            name="alias",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="request",
            name="revision",
            field=models.CharField(blank=True, db_default="", default="", max_length=64),
        ),
    ]
