"""The list of requests, its export, and the page of one."""

from typing import Any, get_args

from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.urls import URLPattern, path
from django.utils.html import format_html

from hosting.accounts.models import ApiKey, User
from hosting.dashboard import formats
from hosting.dashboard.overview.tallies import Measure, labels
from hosting.dashboard.pages import page
from hosting.dashboard.records.base import PeriodFilter, RecordAdmin, as_options, dropdown
from hosting.dashboard.records.export import csv_response
from hosting.dashboard.records.timeline import milestones, phases
from hosting.records.models import Request
from inference.events import FinishReason

HAS_FAILURE = {"yes": Q(parser_failure_count__gt=0), "no": Q(parser_failure_count=0)}


class RequestAdmin(RecordAdmin):
    change_list_template = "dashboard/records/requests.html"
    list_display = [
        "time",
        "user",
        "model",
        "worker",
        "outcome",
        "prompt",
        "completion",
        "first_token",
        "duration",
    ]
    search_fields = ["id"]
    list_filter = [
        PeriodFilter,
        dropdown("user", lambda: User.objects.values_list("pk", "username")),
        dropdown("key", lambda: [(k.pk, f"{k.user}: {k}") for k in ApiKey.objects.select_related("user")]),
        dropdown("model", lambda: as_options(labels(Measure.STATUS, "model"))),
        dropdown("worker", lambda: as_options(labels(Measure.WORKER))),
        dropdown("status", lambda: as_options(Request.Status.values)),
        dropdown("finish_reason", lambda: as_options(get_args(FinishReason))),
        dropdown("error_code", lambda: as_options(labels(Measure.ERROR))),
        dropdown("parser_failure", lambda: as_options(HAS_FAILURE), HAS_FAILURE.__getitem__),
    ]
    list_select_related = ()  # A join would let the database plan from the users' side.

    def get_queryset(self, request: HttpRequest) -> QuerySet[Request]:
        return Request.objects.prefetch_related("user")

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Request], search_term: str
    ) -> tuple[QuerySet[Request], bool]:
        wanted = search_term.strip()
        return (queryset.filter(pk=wanted) if wanted else queryset), False

    def get_urls(self) -> list[URLPattern]:
        export = path("export/", self.admin_site.admin_view(self.export), name="records_request_export")
        return [export, *super().get_urls()]

    def export(self, request: HttpRequest) -> StreamingHttpResponse:
        try:
            return csv_response(self.get_changelist_instance(request).queryset)
        except IncorrectLookupParameters as error:
            raise BadRequest(error) from error

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        record = self.object_or_404(request, object_id)
        return page(
            request,
            "records/request",
            record.id,
            opts=self.opts,
            original=record,
            record=record,
            phases=phases(record),
            milestones=milestones(record),
        )

    def time(self, record: Request) -> str:
        return formats.moment(record.created_at)

    def outcome(self, record: Request) -> str:
        return format_html(
            '{} <span class="rs-subtle">{}</span> {}',
            formats.badge(record.status),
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
