"""Takes a person out of the tables. What cascades from a user's row needs no mention here."""

from collections.abc import Callable
from typing import Any

from django.contrib.admin.models import LogEntry
from django.db.models import Q, QuerySet

from hosting.accounts.models import DISPLAY_LENGTH, ApiKey, Team, User
from hosting.alerts.models import Alert, Notice
from hosting.audit.models import Entry
from hosting.dialects.responses import store
from hosting.dialects.responses.models import StoredResponse
from hosting.erasure.person import ERASED, IDENTIFYING_FIELDS, Person
from hosting.records.models import Excerpt, Refusal, Request

PERSONAL_FIELDS = {*IDENTIFYING_FIELDS, "first_name", "last_name", "name", "user"}
WITHOUT_TEXT: dict[str, Any] = {
    "subject": "",
    "error_message": "",
    "notes": [],
    "turn": None,
    "conversation": None,
    "outline": None,
    "client": "",
}


def remove(person: Person) -> None:
    key_ids = set(ApiKey.objects.filter(user__in=person.ids).values_list("pk", flat=True))
    prefixes = set(ApiKey.objects.filter(pk__in=key_ids).values_list("prefix", flat=True))
    Refusal.objects.filter(user__in=person.ids).delete()
    if person.user:
        person.user.delete()  # First, since that adds to the audit log.
    prefixes |= _clean_audit_log(person, key_ids)
    _delete_conversations(person)  # While the records still say whose they are.
    _clean_records(person)
    _clean_refusals(person, prefixes)
    _clean_alerts(person)
    _clean_columns(person.removed_from, ApiKey.objects.all(), "name")
    _clean_columns(person.removed_from_path, Entry.objects.filter(kind="backup"), "target")
    LogEntry.objects.all().delete()  # Django's own history, which a migration has copied to the audit log.


def _delete_conversations(person: Person) -> None:
    """Those that a front end has stored for them, with a browser token or with its own key."""
    scopes = _matching(StoredResponse.objects.all(), "scope", lambda x: person.is_called(x.partition("/")[2]))
    records = _matching(Request.objects.all(), "subject", person.is_called)
    store.delete_all(scopes | StoredResponse.objects.filter(pk__in=records.values("pk")))


def _clean_records(person: Person) -> None:
    """The records of deleted users cannot be told apart, so all of them lose their text."""
    Excerpt.objects.filter(failure__request__user=None).delete()
    Request.objects.filter(user=None).update(**WITHOUT_TEXT)
    # A shared front end asks with a key of its own, and names them in the request's `user`.
    theirs = _matching(Request.objects.all(), "subject", person.is_mentioned_in)
    Excerpt.objects.filter(failure__request__in=theirs).delete()
    _end_caches(theirs)
    theirs.update(**WITHOUT_TEXT)


def _clean_refusals(person: Person, key_prefixes: set[str]) -> None:
    """A refusal has its caller's address, and may quote the request."""
    Refusal.objects.filter(Q(key_prefix__in=key_prefixes) | ~Q(subject=""), user=None).delete()
    _matching(Refusal.objects.all(), "subject", person.is_mentioned_in).delete()
    _clean_columns(person.removed_from, Refusal.objects.all(), "route", "model", "message")
    _clean_columns(person.removed_from_path, Refusal.objects.filter(route__contains="/admin/"), "message")


def _matching(rows: QuerySet[Any], column: str, test: Callable[[str], bool]) -> QuerySet[Any]:
    values = rows.order_by().values_list(column, flat=True).distinct()
    return rows.filter(**{f"{column}__in": [*filter(test, values)]})


def _end_caches(records: QuerySet[Request]) -> None:
    """A front end's cache holds their text among that of its other users, so all of it starts afresh."""
    for kind, column in ((User, "user"), (ApiKey, "key"), (Team, "team")):
        for holder in kind.objects.filter(pk__in=records.order_by().values(column)):
            holder.end_cache()


def _clean_alerts(person: Person) -> None:
    """A budget's alert has the name of a key too, which is its owner's text."""
    for messages in (Alert.objects.all(), Notice.objects.all()):
        titles = messages.filter(title__contains="budget").values_list("pk", "title")
        messages.filter(pk__in=[pk for pk, title in titles if person.is_mentioned_in(title)]).delete()


def _clean_audit_log(person: Person, key_ids: set[int]) -> set[str]:
    """Each entry stays, with what was done and when. Returns the prefixes of the keys that they have had."""
    prefixes, changed = set(), []
    for entry in Entry.objects.order_by().iterator():
        before = vars(entry).copy()
        if entry.actor_id in person.ids:
            entry.actor, entry.address = ERASED, ""
        if (target := _nameless_target(entry, person, key_ids)) is not None:
            if entry.kind == "key":
                prefixes.add(entry.target[:DISPLAY_LENGTH])
            entry.target, entry.note = target, ""
            entry.address = "" if entry.action == "sign_in_failed" else entry.address
            entry.changes = {
                field: {when: value and ERASED for when, value in pair.items()}
                if field in PERSONAL_FIELDS
                else pair
                for field, pair in entry.changes.items()
            }
        for column in ("actor", "target", "changes", "note"):
            setattr(entry, column, person.removed_from(getattr(entry, column)))
        if vars(entry) != before:
            changed.append(entry)
    for entry in changed:
        entry.save()
    return prefixes


def _nameless_target(entry: Entry, person: Person, key_ids: set[int]) -> str | None:
    """None unless the entry is about the person, one of their keys, or their place in a team."""
    target = entry.target.lower()
    if entry.kind == "user":
        is_theirs = entry.target_id in person.ids if entry.target_id else target in person.names
        return ERASED if is_theirs else None
    if entry.kind == "key" and (
        entry.target_id in key_ids or target.rpartition(" (")[2][:-1] in person.names
    ):
        return f"{entry.target[:DISPLAY_LENGTH]}… ({ERASED})"
    if entry.kind == "membership" and target.partition(" in ")[0] in person.names:
        return f"{ERASED} in {entry.target.partition(' in ')[2]}"
    return None


def _clean_columns(cleaned: Callable[[str], str], rows: QuerySet[Any], *columns: str) -> None:
    for column in columns:
        length = rows.model._meta.get_field(column).max_length
        for text in list(rows.order_by().values_list(column, flat=True).distinct()):
            if (clean := cleaned(text)) != text:
                rows.filter(**{column: text}).update(**{column: clean[:length]})
