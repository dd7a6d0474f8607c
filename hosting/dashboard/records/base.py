"""A list of records that stays quick however many there are, under a row of filters."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from unfold.paginator import InfinitePaginator

from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.pages import Admin

Options = Iterable[tuple[Any, str]]


class RecordAdmin(Admin):
    """Read-only, never counted, and in the one order that an index gives."""

    change_list_template = "dashboard/records/list.html"
    paginator = InfinitePaginator
    show_full_result_count = False
    sortable_by = ()
    list_per_page = 50

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False


def dropdown(
    name: str, options: Callable[[], Options], condition: Callable[[str], Q] | None = None
) -> type[SimpleListFilter]:
    """A filter on the column `name`, or by `condition`. Django's own would scan the table for options."""

    class Dropdown(SimpleListFilter):
        parameter_name = name
        title = name.replace("_", " ")

        def has_output(self) -> bool:
            return True  # Otherwise Django would ignore the filter while it has no options.

        def lookups(self, request: HttpRequest, model_admin: object) -> Options:
            offered = {str(value): label for value, label in options()}
            if chosen := self.value():
                offered.setdefault(chosen, chosen)
            return offered.items()

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            if not (chosen := self.value()):
                return queryset
            try:
                return queryset.filter(condition(chosen) if condition else Q((name, chosen)))
            except (KeyError, ValueError) as error:
                raise IncorrectLookupParameters(error) from error

    return Dropdown


def as_options(values: Iterable[str]) -> Options:
    return [(value, value) for value in values]


PeriodFilter = dropdown(
    "period",
    lambda: [(name, f"Last {period.title}") for name, period in PERIODS.items()],
    lambda name: Q(created_at__gte=PERIODS[name].starts()[0]),
)
