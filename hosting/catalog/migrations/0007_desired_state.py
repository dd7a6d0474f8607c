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
    ]
