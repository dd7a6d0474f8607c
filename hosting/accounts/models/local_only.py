"""The mark that keeps requests from every outside model.

It is not among the limits, since a team's managers may lift those, and only an admin may lift this.
"""

from django.db import models


class MayBeLocalOnly(models.Model):
    local_only = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Never use an outside model, whether by name, through an alias or as a fallback.",
    )

    class Meta:
        abstract = True
