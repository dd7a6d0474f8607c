"""The list of refusals, and the page of one."""

from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import Truncator

from hosting.dashboard.overview.tallies import Measure, labels
from hosting.dashboard.records.base import RecordAdmin
from hosting.dashboard.records.filters import TIME_FILTERS, UserFilter, as_options, dropdown
from hosting.dashboard.records.search import search
from hosting.records.models import Refusal

LIST = "admin:records_refusal_changelist"
SHOWN_WITH_REQUESTS = 5


class RefusalAdmin(RecordAdmin):
    list_display = ["time", "caller", "outcome", "route", "told"]
    search_fields = ["id"]  # This shows the box. search.py says what is searched.
    search_help_text = "Error, id, key, status or name"
    list_filter = [
        *TIME_FILTERS,
        UserFilter,
        dropdown("model", lambda: as_options(labels(Measure.STATUS, "model"))),
        dropdown("code", lambda: as_options(labels(Measure.REFUSAL))),
    ]
    change_list_template = "dashboard/records/refusals.html"
    export_columns = [
        "id",
        "created_at",
        "user__username",
        "key_prefix",
        "subject",
        "address",
        "route",
        "model",
        "status",
        "code",
        "message",
        "cause",
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Refusal]:
        return Refusal.objects.prefetch_related("user")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if (refusal := self.get_object(request, unquote(object_id))) is None:
            messages.warning(request, "There is no such refusal. Only the newest are kept.")
            return redirect(LIST)
        return self.row_page(request, "refusal", refusal, refusal=refusal)

    def caller(self, refusal: Refusal) -> object:
        return refusal.user or refusal.key_prefix or refusal.address

    def outcome(self, refusal: Refusal) -> str:
        return format_html('{} <span class="rs-subtle">{}</span>', refusal.status, refusal.code)

    @admin.display(description="Message")
    def told(self, refusal: Refusal) -> str:
        message = Truncator(refusal.message).chars(90)
        return format_html('{}<div class="rs-subtle">{}</div>', message, refusal.cause)


def refusals_like(request: HttpRequest, requests: ChangeList) -> dict[str, Any]:
    """The first refusals that a search of the requests finds, under the filters that both lists have."""
    shared = {spec.parameter_name for spec in RefusalAdmin.list_filter}
    refusals, parameters = Refusal.objects.prefetch_related("user"), {"q": requests.query}
    for spec in cast(list[Any], requests.filter_specs):
        if spec.parameter_name in shared and spec.value():
            refusals, parameters[spec.parameter_name] = spec.queryset(request, refusals), spec.value()
    return {
        "refusals": search(refusals, requests.query)[:SHOWN_WITH_REQUESTS],
        "refusals_url": f"{reverse(LIST)}?{urlencode(parameters)}",
    }
