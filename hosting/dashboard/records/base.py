"""A list of records that stays quick however many there are, under a row of filters."""

from collections.abc import Sequence
from typing import Any, ClassVar

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ERROR_FLAG, PAGE_VAR, SEARCH_VAR, ChangeList
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from unfold.paginator import InfinitePaginator

from hosting.dashboard import formats
from hosting.dashboard.pages import Admin, page
from hosting.dashboard.records.export import csv_response
from hosting.dashboard.records.search import search


class RecordAdmin(Admin):
    """Read-only, never counted, and in the one order that an index gives."""

    change_list_template = "dashboard/records/list.html"
    paginator = InfinitePaginator
    show_full_result_count = False
    sortable_by = ()
    list_per_page = 50
    list_select_related = ()  # A join would let the database plan from the users' side.
    list_filter: ClassVar[list[Any]]  # Of those in filters.py.
    export_columns: ClassVar[Sequence[str]] = ()  # The first two are `id` and `created_at`.

    def _never(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    has_add_permission = has_change_permission = has_delete_permission = _never

    def get_urls(self) -> list[URLPattern]:
        name = f"{self.opts.app_label}_{self.opts.model_name}_export"
        export = path("export/", self.admin_site.admin_view(self.export), name=name)
        return [export, *super().get_urls()] if self.export_columns else super().get_urls()

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        """Django would filter by any column that an address names, though the page could not show it."""
        offered = {ERROR_FLAG, PAGE_VAR, SEARCH_VAR, *(spec.parameter_name for spec in self.list_filter)}
        if unknown := request.GET.keys() - offered:
            raise IncorrectLookupParameters(f"There is no filter {min(unknown)!r}.")
        return super().get_changelist_instance(request)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response = super().changelist_view(request, extra_context)
        if isinstance(response, TemplateResponse) and (context := response.context_data) and "cl" in context:
            context |= self.above_list(request, context["cl"]) | {"time_error": _time_error(context["cl"])}
        return response

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        return search(queryset, search_term) if self.search_fields else queryset, False

    def above_list(self, request: HttpRequest, changelist: ChangeList) -> dict[str, Any]:
        """What the template shows between the filters and the list."""
        return {}

    def row_page(self, request: HttpRequest, template: str, row: Any, **context: Any) -> TemplateResponse:
        return page(request, f"records/{template}", str(row), opts=self.opts, original=row, **context)

    def export(self, request: HttpRequest) -> StreamingHttpResponse:
        try:
            changelist = self.get_changelist_instance(request)
        except IncorrectLookupParameters as error:
            raise BadRequest(error) from error
        if mistake := _time_error(changelist):
            raise BadRequest(mistake)
        return csv_response(changelist.queryset, self.export_columns)

    def time(self, row: Any) -> str:
        return formats.moment(row.created_at)


def _time_error(changelist: ChangeList) -> str:
    return next(filter(None, (getattr(spec, "error", "") for spec in changelist.filter_specs)), "")
