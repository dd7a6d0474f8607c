"""The one way to erase somebody, which the command, the dashboard and the admin API share."""

import logging

from django.core.exceptions import ValidationError
from django.db import DatabaseError, transaction

from hosting.accounts.models import User
from hosting.audit.models import Entry
from hosting.core.rows import lock_edits
from hosting.erasure import files, rows
from hosting.erasure.person import ERASED, Person

logger = logging.getLogger(__name__)

UNWIPED = "The database's files have yet to be wiped."


def erase(person: Person, actor: User | None = None) -> str:
    """Returns a sentence on what remains, or nothing if nothing does."""
    with transaction.atomic():
        lock_edits()
        _check(person.user, actor)
        entry = Entry.objects.record("erase", "user", ERASED, note=UNWIPED)
        rows.remove(person)
        Entry.objects.filter(pk=entry.pk).update(target_id=max(person.ids, default=None), note=UNWIPED)
    return finish()


def finish(**_: object) -> str:
    """Wipes the files, if an erasure is waiting for that."""
    waiting = list(Entry.objects.filter(action="erase", note=UNWIPED).values_list("pk", flat=True))
    try:
        remains = files.wipe() if waiting else ""
    except (DatabaseError, OSError) as error:
        reason = str(error).partition("\n")[0]
        remains = (
            f"The database's files still hold erased rows ({reason}). "
            "A running gateway tries again every five minutes."
        )
        logger.warning(remains)
    else:
        Entry.objects.filter(pk__in=waiting).update(note=remains)
    return remains


def _check(user: User | None, actor: User | None) -> None:
    if user and user.protected_fields(actor):
        raise ValidationError({"user": "Admins cannot erase themselves. Ask another admin."})
    other_admins = User.objects.filter(is_superuser=True, is_active=True).exclude(pk=user and user.pk)
    if user and user.is_admin and not other_admins.exists():
        raise ValidationError({"user": "This is the only active admin. Make another first."})
