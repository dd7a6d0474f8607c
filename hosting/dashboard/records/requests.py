"""The list of requests, its export, and the page of one."""

from typing import Any, get_args

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html

from hosting.accounts.models import ApiKey, Team
from hosting.catalog.models.fallbacks import FALLBACK_CAUSES
from hosting.dashboard import formats
from hosting.dashboard.overview.tallies import Measure, labels
from hosting.dashboard.records.base import RecordAdmin
from hosting.dashboard.records.filters import TIME_FILTERS, UserFilter, as_options, dropdown, relation
from hosting.dashboard.records.refusals import refusals_like
from hosting.dashboard.records.timeline import milestones, phases
from hosting.records.models import COUNTED, PHASES, TOKEN_COUNT, Miss, Request
from inference.events import FinishReason

HAS_FAILURE = {"yes": Q(parser_failure_count__gt=0), "no": Q(parser_failure_count=0)}


def _by_status(status: str) -> Q:
    if status == Request.Status.COMPLETED:
        return Q(status=status) & ~TOKEN_COUNT
    return TOKEN_COUNT if status == COUNTED else Q(status=status)


class RequestAdmin(RecordAdmin):
    change_list_template = "dashboard/records/requests.html"
    list_display = [
        "time",
        "user",
        "answered_by",
        "worker",
        "outcome",
        "prompt",
        "completion",
        "first_token",
        "duration",
        "mostly",
    ]
    search_fields = ["id"]  # This shows the box. search.py says what is searched.
    search_help_text = "Error, id, key, status or name"
    list_filter = [
        *TIME_FILTERS,
        UserFilter,
        relation("team", lambda: Team.objects.values_list("pk", "name")),
        relation("key", lambda: [(k.pk, f"{k.user}: {k}") for k in ApiKey.objects.select_related("user")]),
        dropdown("model", lambda: as_options(labels(Measure.STATUS, "model"))),
        dropdown("worker", lambda: as_options(labels(Measure.WORKER))),
        dropdown("status", lambda: as_options([*Request.Status.values, COUNTED]), _by_status),
        dropdown("finish_reason", lambda: as_options(get_args(FinishReason))),
        dropdown("error_code", lambda: as_options(labels(Measure.ERROR))),
        dropdown(
            "cache_miss", lambda: as_options(Miss.values), lambda cause: Q(cache_miss__startswith=cause)
        ),
        dropdown("fallback_reason", lambda: as_options(FALLBACK_CAUSES)),
        dropdown("client", tuple),
        dropdown("parser_failure", lambda: as_options(HAS_FAILURE), HAS_FAILURE.__getitem__),
    ]
    export_columns = [
        "id",
        "created_at",
        "user__username",
        "key__prefix",
        "key__name",
        "subject",
        "model",
        "api",
        "transport",
        "worker",
        "status",
        "finish_reason",
        "error_code",
        "error_message",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
        "queue_ms",
        "first_token_ms",
        "duration_ms",
        "parser_failure_count",
        "accepted_draft_tokens",
        "team__name",
        "alias",
        "revision",
        "cost",
        *(f"phases_ms__{phase}" for phase in PHASES),
        "client",
        "cache_miss",
        "missed_tokens",
        "missed_ms",
        "fallback_from",
        "fallback_reason",
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Request]:
        return Request.objects.prefetch_related("user")

    def above_list(self, request: HttpRequest, changelist: ChangeList) -> dict[str, Any]:
        """Whoever has an id or a message to look for seldom knows whether its request was admitted."""
        return refusals_like(request, changelist) if changelist.query.strip() else {}

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        record = self.object_or_404(request, object_id)
        timeline = {"phases": phases(record), "milestones": milestones(record)}
        return self.row_page(request, "request", record, record=record, **timeline)

    @admin.display(description="Model")
    def answered_by(self, record: Request) -> str:
        if not record.fallback_from:
            return record.model
        return format_html('{} <span class="rs-subtle">for {}</span>', record.model, record.fallback_from)

    def outcome(self, record: Request) -> str:
        return format_html(
            '{} <span class="rs-subtle">{}</span> {}',
            formats.badge(record.outcome),
            record.error_code or record.finish_reason,
            formats.badge("parser failure") if record.parser_failure_count else "",
        )

    def prompt(self, record: Request) -> str:
        return formats.number(record.prompt_tokens)

    def completion(self, record: Request) -> str:
        return formats.number(record.completion_tokens)

    def first_token(self, record: Request) -> str:
        return formats.duration(record.first_token_ms)

    def duration(self, record: Request) -> str:
        return formats.duration(record.duration_ms)

    def mostly(self, record: Request) -> str:
        return record.longest_phase or formats.NOTHING
