"""Limits that both admins and a team's managers may set. What an admin has set, a manager can only tighten.

Only managers' edits are noted, each with the value that an admin had given before it. A limit that differs
from its note, or has none, is an admin's. So the many ways in which an admin edits need to note nothing.
"""

from collections.abc import Collection
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models, transaction

from hosting.accounts.models.limits import LIMIT_FIELDS, Limited
from hosting.core.rows import lock_edits


class Managed(Limited):
    # By field: {"admin": VALUE, "manager": VALUE}.
    managers_edits = models.JSONField(null=True, blank=True, editable=False)

    class Meta:
        abstract = True

    @property
    def admins_limits(self) -> dict[str, Any]:
        limits = {field: getattr(self, field) for field in LIMIT_FIELDS}
        notes = (self.managers_edits or {}).items()
        return limits | {field: note["admin"] for field, note in notes if note["manager"] == limits[field]}

    @transaction.atomic
    def save_as_manager(self, fields: Collection[str]) -> None:
        """Raises ValidationError if one of these fields allows more than an admin did."""
        lock_edits()
        saved = type(self)._default_manager.get(pk=self.pk)
        admins = saved.admins_limits
        if errors := {
            field: why for field in fields if (why := _excess(field, getattr(self, field), admins))
        }:
            raise ValidationError(errors)
        notes = {field: {"admin": admins[field], "manager": getattr(self, field)} for field in fields}
        notes.pop("budget_period", None)  # It is fixed while an admin's budget stands, and otherwise free.
        self.managers_edits = (saved.managers_edits or {}) | notes
        self.save(update_fields=[*fields, "managers_edits"])


def _excess(field: str, value: Any, admins: dict[str, Any]) -> str | None:
    most = admins[field]
    if field == "budget_period":
        is_free = value == most or admins["token_budget"] is admins["cost_budget"] is None
        return None if is_free else f"An admin has set a budget for each {most}. Ask one to change that."
    if most is None:
        return None
    if field == "allowed_models":
        is_within = value is not None and set(value) <= set(most)
        return None if is_within else f"An admin allows {', '.join(most) or 'no model'}. Ask one for more."
    if value is None or value > most:
        return f"An admin has set this to {most:,}. Give that or less, or ask an admin."
    return None
