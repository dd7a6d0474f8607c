"""Redis knows only who is alive. These rows outlast it, and the worker."""

from collections.abc import Collection

import msgspec
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from hosting.catalog.models import ServedModel
from hosting.core.errors import quoted
from hosting.core.rows import saved_value
from inference.fleet.tokens import Invitation
from inference.status import HostStatus

validate_name = RegexValidator(r"\A\w[\w.-]{0,62}\Z", "Use 1 to 63 letters, digits, dots, - or _.")


class Worker(models.Model):
    name = models.TextField(unique=True)
    last_seen_at = models.DateTimeField(null=True, blank=True)  # By the database's clock.
    last_status = models.JSONField(default=dict, blank=True)
    drained_at = models.DateTimeField(null=True, blank=True)
    # A gateway's own host. It goes with its gateway and is named after a machine, so nobody misses it.
    is_embedded = models.BooleanField(default=False)

    # Its invitation. The worker's key follows from the salt and the secret key, and is stored nowhere.
    salt = models.TextField(blank=True, default="")  # Empty until it is invited.
    allowed_models = models.JSONField(null=True, blank=True)  # None allows every model.
    join_by = models.DateTimeField(null=True, blank=True)  # Cleared when the token is first used.
    revoked_at = models.DateTimeField(null=True, blank=True)

    unchecked: Collection[str] = ()  # Fields of this edit that are not judged against other rows.

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        if self._state.adding:
            try:
                validate_name(self.name)
            except ValidationError as error:
                raise ValidationError({"name": error}) from None
        super().clean_fields(exclude)
        if self.allowed_models == []:
            raise ValidationError(
                {"allowed_models": "Name at least one model. To serve none, drain the worker."}
            )
        if self.allowed_models and "allowed_models" not in self.unchecked:
            known = {
                *ServedModel.objects.values_list("name", flat=True),
                *(saved_value(self, "allowed_models") or ()),
            }
            if unknown := [name for name in self.allowed_models if name not in known]:
                message = f"There is no model {quoted(unknown[0])}. Register it first, and give no alias."
                raise ValidationError({"allowed_models": message})

    @property
    def models_in_words(self) -> str:
        return ", ".join(self.allowed_models or ["every model"])

    @property
    def has_expired(self) -> bool:
        return self.join_by is not None and self.join_by < timezone.now()

    @property
    def invitation(self) -> Invitation:
        refusal = "Its invitation expired before it was used." if self.has_expired else ""
        refusal = "An admin has revoked it." if self.revoked_at else refusal
        return Invitation(self.salt, tuple(self.allowed_models or ()), refusal)

    @property
    def status(self) -> HostStatus:
        return msgspec.convert({"name": self.name} | self.last_status, HostStatus)
