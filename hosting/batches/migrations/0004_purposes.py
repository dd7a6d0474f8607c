from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batches", "0003_give_space_back"),
    ]

    operations = [
        migrations.AlterField(
            model_name="file",
            name="purpose",
            field=models.CharField(
                choices=[
                    ("batch", "Batch"),
                    ("batch_output", "Batch Output"),
                    ("user_data", "User Data"),
                    ("assistants", "Assistants"),
                    ("vision", "Vision"),
                ],
                max_length=12,
            ),
        ),
    ]
