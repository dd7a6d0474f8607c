from django.db import models


class Hold(models.Model):
    """While there is one, nobody has access. A restore makes it, and an admin's release deletes it."""

    backup_taken_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Hold on the backup of {self.backup_taken_at}"
