from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("audit", "0002_admin_history")]

    operations = [
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(fields=["actor", "created_at", "id"], name="audit_by_actor"),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(fields=["action", "created_at", "id"], name="audit_by_action"),
        ),
    ]
