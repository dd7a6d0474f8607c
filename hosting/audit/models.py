"""An entry holds names and plain ids, never a foreign key, so that it outlives whatever it names."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Self

from auditlog.models import AbstractLogEntry
from django.db import connection, models
from django.db.models import Q
from django.db.models.functions import Cast
from django.utils import timezone

from hosting.accounts.models import ApiKey, User
from hosting.accounts.models.keys import mask_keys
from hosting.audit.origins import Channel, actor_columns, origin_columns
from hosting.core.sql import fetch

Changes = Mapping[str, Sequence[Any]]  # A field's old and new value.

_KINDS = {"apikey": "key", "servedmodel": "model"}
_VERBS = {
    AbstractLogEntry.Action.CREATE: "create",
    AbstractLogEntry.Action.UPDATE: "update",
    AbstractLogEntry.Action.DELETE: "delete",
}
# These are edited on the pages of other rows, in whose history they belong.
OWNERS = {"membership": ("team", "user"), "alias": ("model",)}
_SEARCHED = ("actor", "via", "address", "action", "kind", "target", "note", "changed")
MOST_SEARCHED_WORDS = 20


def kind_of(model: type[models.Model]) -> str:
    name = str(model._meta.model_name)
    return _KINDS.get(name, name)


def history_of(kind: str, target_id: int) -> Q:
    """The entries of one row, and of its memberships or aliases."""
    found = Q(kind=kind, target_id=target_id)
    for part, owners in OWNERS.items():
        if kind in owners:
            found |= Q((f"owners__{kind}", target_id), kind=part)
    return found


class Entries(models.QuerySet["Entry"]):
    def record(
        self,
        action: str,
        kind: str,
        target: object = "",
        *,
        changes: Changes | None = None,
        note: str = "",
        actor: User | None = None,
    ) -> "Entry":
        """`target` is a row or a name. The entry stands or falls with the transaction that is open."""
        name = f"{target} ({target.user})" if isinstance(target, ApiKey) else str(target)
        columns = origin_columns() | (actor_columns(actor) if actor else {})
        return self.create(
            **columns,
            action=action,
            kind=kind,
            target=_storable(name),
            target_id=getattr(target, "pk", None),
            owners={owner: getattr(target, f"{owner}_id", None) for owner in OWNERS.get(kind, ())} or None,
            changes={
                field: {"old": _storable(old), "new": _storable(new)}
                for field, (old, new) in (changes or {}).items()
            },
            note=_storable(note),
        )

    def log_create(self, instance: models.Model, *, action: int, changes: Changes, **_: object) -> "Entry":
        """What django-auditlog calls with the difference that a save or a deletion makes."""
        verb = _VERBS[action]
        if verb != "update":  # The fields that were never filled in say nothing.
            changes = {field: pair for field, pair in changes.items() if not all(map(_is_unset, pair))}
        elif "revoked_at" in changes and isinstance(instance, ApiKey) and instance.revoked_at:
            verb = "revoke"
        # It gives a time as text in UTC, without saying so.
        times = {f.name for f in instance._meta.concrete_fields if isinstance(f, models.DateTimeField)}
        changes = {f: [*map(_in_utc, pair)] if f in times else pair for f, pair in changes.items()}
        return self.record(verb, kind_of(type(instance)), instance, changes=changes)

    def values_in(self, column: str) -> list[str]:
        """The column's different values, by one step along its index for each. DISTINCT reads every entry."""
        table, column = map(connection.ops.quote_name, (Entry._meta.db_table, column))
        least = f"SELECT MIN({column}) FROM {table} WHERE {column} >"
        rows = fetch(
            f"WITH RECURSIVE found(name) AS ({least} '' UNION ALL "
            f"SELECT ({least} found.name) FROM found WHERE name IS NOT NULL) "
            "SELECT name FROM found WHERE name IS NOT NULL"
        )
        return [name for (name,) in rows]

    def search(self, text: str) -> Self:
        """Those that hold every word: in a name, in the note, or in a change's field or value.

        So "token budget" finds `token_budget`, and "sign-in" finds `sign_in`.
        """
        entries = self.alias(changed=Cast("changes", models.TextField()))
        for word in re.findall(r"[^\s,()\"'…-]+", _storable(text))[:MOST_SEARCHED_WORDS]:
            found = Q(*((f"{column}__icontains", word) for column in _SEARCHED), _connector=Q.OR)
            entries = entries.filter(found | Q(action=word.lower().removesuffix("d")))  # Such as "deleted".
        return entries


class Entry(models.Model):
    Action = AbstractLogEntry.Action  # This is django-auditlog's AUDITLOG_LOGENTRY_MODEL.

    created_at = models.DateTimeField(default=timezone.now)
    actor = models.TextField(blank=True)  # Empty: nobody who is signed in.
    actor_id = models.BigIntegerField(null=True)
    channel = models.CharField(max_length=20, choices=Channel)
    via = models.TextField(blank=True)  # The admin key's prefix, or the command.
    address = models.TextField(blank=True)  # For a command, the machine's name.
    action = models.CharField(max_length=40)
    kind = models.CharField(max_length=40)
    target = models.TextField(blank=True)
    target_id = models.BigIntegerField(null=True)
    changes = models.JSONField(default=dict)
    note = models.TextField(blank=True)
    owners = models.JSONField(null=True)  # The ids of a membership's team and user, or of an alias's model.

    objects: ClassVar[Entries] = Entries.as_manager()  # type: ignore[assignment]

    class Meta:
        ordering = ["-created_at", "-id"]
        verbose_name = "audit entry"
        verbose_name_plural = "audit log"
        indexes = [
            models.Index(fields=["created_at", "id"], name="audit_by_time"),
            models.Index(fields=["kind", "target_id"], name="audit_by_target"),
            models.Index(fields=["actor", "created_at", "id"], name="audit_by_actor"),
            models.Index(fields=["action", "created_at", "id"], name="audit_by_action"),
        ]

    def __str__(self) -> str:
        return f"{self.action} {self.kind} {self.target}".strip()

    @property
    def differences(self) -> list[tuple[str, str, str]]:
        """Each field, with its old and new value as people read them."""
        changes = sorted(self.changes.items())
        return [(field, _shown(pair["old"]), _shown(pair["new"])) for field, pair in changes]


def _is_unset(value: Any) -> bool:
    return value is False or value in (None, "", [])  # A limit of 0 is set.


def _in_utc(text: str | None) -> str | None:
    return text and datetime.fromisoformat(text).isoformat(timespec="seconds") + "Z"


def _storable(value: Any) -> Any:
    """People paste keys where a name belongs, and PostgreSQL takes no NUL."""
    if not isinstance(value, str):
        return value
    return mask_keys(value.replace("\0", "")).encode(errors="replace").decode()


def _shown(value: Any) -> str:
    if value in (None, ""):
        return "–"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
