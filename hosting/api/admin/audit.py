"""`/v1/admin/audit`, newest first. Nothing changes or deletes an entry."""

from datetime import datetime, time
from typing import Annotated, Any

from msgspec import Meta, Struct
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.dates import parse_moment
from hosting.api.admin.base import AdminView, Id, Name, Page, PageQuery, row_shape
from hosting.audit.models import Entry
from hosting.audit.origins import Channel
from hosting.core.editing import errors_under, values_of
from hosting.transport.operations import Operation

SHOWN = [field.name for field in Entry._meta.concrete_fields if field.name not in ("id", "changes", "owners")]
Moment = Annotated[Name, Meta(description="A day or a time, which is included.")]


class Change(Struct):
    old: Any
    new: Any


AuditEntry = row_shape("AuditEntry", Entry, SHOWN, changes=dict[str, Change])


class AuditQuery(PageQuery):
    actor: Name = ""
    channel: Channel | None = None
    action: Annotated[Name, Meta(description="Such as create, update, delete, revoke or sign_in.")] = ""
    kind: Annotated[Name, Meta(description="Such as user, team, membership, key, model or alias.")] = ""
    target: Name = ""
    target_id: Id | None = None
    q: Annotated[Name, Meta(description="Part of any name or note, or a field that was changed.")] = ""
    since: Moment = ""
    until: Moment = ""


class AuditView(AdminView):
    operations = {
        "get": Operation("listAudit", "List the audit log, newest first", Page[AuditEntry], query=AuditQuery)  # type: ignore[valid-type]
    }

    def get(self, request: Request) -> Response:
        query = self.query(AuditQuery)
        wanted = {f"{name}__iexact": getattr(query, name) for name in ("actor", "action", "kind", "target")}
        wanted |= {
            "channel": query.channel,
            "target_id": query.target_id,
            "created_at__gte": _moment("since", query.since, time.min),
            "created_at__lte": _moment("until", query.until, time.max),
        }
        entries = Entry.objects.search(query.q).filter(
            **{k: v for k, v in wanted.items() if v not in (None, "")}
        )
        return self.page(entries, query, _describe, newest_first=True)


def _moment(parameter: str, text: str, clock: time) -> datetime | None:
    with errors_under(parameter):
        return parse_moment(text, clock) if text else None


def _describe(entry: Entry) -> Any:
    return AuditEntry(**values_of(entry, ("id", *SHOWN, "changes")))
