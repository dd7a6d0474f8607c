"""Redis knows only who is alive. These rows outlast it, and the worker."""

import msgspec
from django.db import models

from inference.status import HostStatus


class Worker(models.Model):
    name = models.TextField(unique=True)
    last_seen_at = models.DateTimeField()  # By the database's clock.
    last_status = models.JSONField(default=dict)
    drained_at = models.DateTimeField(null=True)
    # A gateway's own host. It goes with its gateway and is named after a machine, so nobody misses it.
    is_embedded = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def status(self) -> HostStatus:
        return msgspec.convert({"name": self.name} | self.last_status, HostStatus)
