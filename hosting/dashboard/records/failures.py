"""Parser failures: grouped by model and kind, and one at a time beside what the client got."""

from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.db.models import Count, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header

from hosting.core.environment import gateway_settings
from hosting.dashboard.overview.tallies import Measure, labels
from hosting.dashboard.records.base import RecordAdmin
from hosting.dashboard.records.conformance import Case
from hosting.dashboard.records.filters import TIME_FILTERS, as_options, dropdown
from hosting.records.models import Excerpt, ParserFailure
from toolcalls import FORMATS, FailureKind


def _groups(failures: QuerySet[ParserFailure]) -> dict[str, Any]:
    """A table of counts, with a row for each model and a column for each kind."""
    rows = failures.prefetch_related(None).order_by().values_list("model", "kind").annotate(Count("pk"))
    counts = {(model, kind): count for model, kind, count in rows}
    models, kinds = sorted({model for model, _ in counts}), sorted({kind for _, kind in counts})
    return {
        "kinds": kinds,
        "groups": [(m, [(kind, counts.get((m, kind))) for kind in kinds]) for m in models],
    }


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
        *TIME_FILTERS,
        dropdown("model", lambda: as_options(labels(Measure.PARSER_FAILURE, "model"))),
        dropdown("kind", lambda: as_options(FailureKind)),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ParserFailure]:
        return ParserFailure.objects.prefetch_related("request__user")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.download_case)
        return [path("<object_id>/case/", view, name="records_parserfailure_case"), *super().get_urls()]

    def above_list(self, request: HttpRequest, changelist: ChangeList) -> dict[str, Any]:
        return _groups(changelist.queryset)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        failure = self.object_or_404(request, object_id)
        excerpt = _excerpt_of(failure)
        return self.row_page(
            request,
            "failure",
            failure,
            failure=failure,
            excerpt=excerpt,
            marked=excerpt and _marked(excerpt),
            case=Case(excerpt) if excerpt and failure.format in FORMATS else None,
            excerpt_days=gateway_settings.excerpt_days,
        )

    def download_case(self, request: HttpRequest, object_id: str) -> HttpResponse:
        failure = self.object_or_404(request, object_id)
        if (excerpt := _excerpt_of(failure)) is None or failure.format not in FORMATS:
            raise Http404
        # The conformance runner takes the family from the file's name.
        disposition = content_disposition_header(as_attachment=True, filename=f"{failure.format}.jsonl")
        headers = {"Content-Disposition": disposition}
        return HttpResponse(Case(excerpt).as_line(), content_type="application/jsonl", headers=headers)

    def user(self, failure: ParserFailure) -> object:
        return failure.request.user
