from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("records", "0014_cache_misses")]

    operations = [
        migrations.AddField(
            model_name="refusal",
            name="cause",
            field=models.CharField(blank=True, db_default="", default="", max_length=500),
        ),
    ]
