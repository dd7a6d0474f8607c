"""Parser failures: grouped by model and kind, and one at a time beside what the client got."""

from typing import Any

from django.db.models import Count, Max, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header

from hosting.dashboard import formats
from hosting.dashboard.pages import page
from hosting.dashboard.records.base import Options, PeriodFilter, RecordAdmin, as_options, dropdown
from hosting.dashboard.records.conformance import case_line
from hosting.environment import gateway_settings
from hosting.records.models import Excerpt, ParserFailure
from toolcalls import FORMATS


def _seen(column: str) -> Options:
    return as_options(ParserFailure.objects.order_by(column).values_list(column, flat=True).distinct())


def _excerpt_of(failure: ParserFailure) -> Excerpt | None:
    return Excerpt.objects.filter(failure=failure).first()


def _marked(excerpt: Excerpt) -> dict[str, str]:
    """The output in three: before the failure, the rest of its line, and what follows."""
    place = max(0, excerpt.failure.position - excerpt.start)
    line, newline, after = excerpt.output[place:].partition("\n")
    return {"before": excerpt.output[:place], "line": line, "after": newline + after}


class ParserFailureAdmin(RecordAdmin):
    change_list_template = "dashboard/records/failures.html"
    list_display = ["time", "model", "format", "kind", "user", "request_id"]
    list_filter = [
        PeriodFilter,
        dropdown("model", lambda: _seen("model")),
        dropdown("kind", lambda: _seen("kind")),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ParserFailure]:
        return ParserFailure.objects.prefetch_related("request__user")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.download_case)
        return [path("<object_id>/case/", view, name="records_parserfailure_case"), *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response = super().changelist_view(request, extra_context)
        if isinstance(response, TemplateResponse) and (context := response.context_data) and "cl" in context:
            groups = context["cl"].queryset.prefetch_related(None).values("model", "kind")
            context["groups"] = groups.annotate(count=Count("*"), last=Max("created_at")).order_by(
                "model", "-count"
            )
        return response

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        failure = self.object_or_404(request, object_id)
        excerpt = _excerpt_of(failure)
        return page(
            request,
            "records/failure",
            str(failure),
            opts=self.opts,
            original=failure,
            failure=failure,
            excerpt=excerpt,
            marked=excerpt and _marked(excerpt),
            has_case=excerpt and failure.format in FORMATS,
            excerpt_days=gateway_settings.excerpt_days,
        )

    def download_case(self, request: HttpRequest, object_id: str) -> HttpResponse:
        failure = self.object_or_404(request, object_id)
        if (excerpt := _excerpt_of(failure)) is None or failure.format not in FORMATS:
            raise Http404
        # The conformance runner takes the family from the file's name.
        disposition = content_disposition_header(as_attachment=True, filename=f"{failure.format}.jsonl")
        headers = {"Content-Disposition": disposition}
        return HttpResponse(case_line(excerpt), content_type="application/jsonl", headers=headers)

    def time(self, failure: ParserFailure) -> str:
        return formats.moment(failure.created_at)

    def user(self, failure: ParserFailure) -> object:
        return failure.request.user
