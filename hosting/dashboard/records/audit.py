"""The audit log, and the page of one entry."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator

from hosting.audit.models import Entry, history_of
from hosting.audit.origins import Channel
from hosting.dashboard import formats
from hosting.dashboard.pasted import Pasted
from hosting.dashboard.records.base import RecordAdmin
from hosting.dashboard.records.filters import TIME_FILTERS, as_options, dropdown

CHANGES_IN_LIST = 3


def _column_filter(column: str) -> type[admin.SimpleListFilter]:
    return dropdown(column, lambda: as_options(Entry.objects.values_in(column)))


def _about(chosen: str) -> Q:
    kind, _, target_id = chosen.partition(" ")
    return history_of(kind, int(target_id)) if target_id else Q(kind=kind)


class EntryAdmin(RecordAdmin):
    list_display = ["time", "who", "action", "what", "change", "origin"]
    search_fields = ["target"]
    search_help_text = "Name, key, address, field or value"
    list_filter = [
        *TIME_FILTERS,
        _column_filter("actor"),
        _column_filter("action"),
        # Such as `user`, or `user 7` for the history of one.
        dropdown("about", lambda: as_options(Entry.objects.values_in("kind")), _about),
        dropdown("channel", lambda: [(channel.value, str(channel.label)) for channel in Channel]),
    ]
    export_columns = [field.name for field in Entry._meta.concrete_fields if field.name != "owners"]

    def get_search_results(
        self, request: HttpRequest, queryset: Any, search_term: str
    ) -> tuple[QuerySet[Entry], bool]:
        pasted = Pasted(search_term)
        return queryset.search(pasted.key_prefix or pasted.phrase), False

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        entry = self.object_or_404(request, object_id)
        return self.row_page(request, "audit_entry", entry, entry=entry)

    def who(self, entry: Entry) -> str:
        return entry.actor or formats.NOTHING

    def what(self, entry: Entry) -> str:
        return format_html('<span class="rs-subtle">{}</span> {}', entry.kind, _short(entry.target))

    def change(self, entry: Entry) -> str:
        if entry.action in ("create", "delete") and entry.changes:
            return ""  # Every field would be listed. The entry's page has them.
        changes = [[*map(_short, parts)] for parts in entry.differences]
        lines = format_html_join("", "<div>{}: {} → {}</div>", changes[:CHANGES_IN_LIST])
        more = f"and {len(changes) - CHANGES_IN_LIST} more" if len(changes) > CHANGES_IN_LIST else ""
        return format_html('{}<span class="rs-subtle">{}</span>', lines, more or _short(entry.note, 90))

    @admin.display(description="From")
    def origin(self, entry: Entry) -> str:
        way = (entry.channel != Channel.SSO and entry.via) or Channel(entry.channel).label
        return format_html('{}<div class="rs-subtle">{}</div>', way, entry.address)


def _short(text: str, length: int = 40) -> str:
    return Truncator(text).chars(length)
