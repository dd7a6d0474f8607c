"""The filters that the lists of records share."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import ValidationError
from django.db.models import BigIntegerField, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from hosting.accounts.models import User
from hosting.dashboard.overview.periods import PERIODS
from hosting.records.times import parse_range

Options = Iterable[tuple[Any, str]]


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
            except (KeyError, OverflowError, ValueError) as error:
                raise IncorrectLookupParameters(error) from error

    return Dropdown


def relation(name: str, options: Callable[[], Options]) -> type[SimpleListFilter]:
    """A filter on a foreign key, whose range Django does not check."""

    def condition(chosen: str) -> Q:
        return Q((name, chosen)) if abs(int(chosen)) <= BigIntegerField.MAX_BIGINT else Q(pk__in=())

    return dropdown(name, options, condition)


def _time_bound(name: str, lookup: str, end: int) -> type[SimpleListFilter]:
    """One end of a range of times, in the viewer's time zone. A mistake is shown beside what was typed."""

    class TimeBound(dropdown(name, tuple)):  # type: ignore[misc]
        is_time = True
        moment: datetime | None = None
        error = ""

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            typed = request.GET.get("from", ""), request.GET.get("to", "") if end else ""
            try:
                self.moment = parse_range(*typed)[end]
            except ValidationError as error:
                self.error = error.messages[0]
                return queryset.none()
            return queryset.filter(Q((f"created_at__{lookup}", self.moment))) if self.moment else queryset

    return TimeBound


def as_options(values: Iterable[str]) -> Options:
    return [(value, value) for value in values]


TIME_FILTERS = [
    dropdown(
        "period",
        lambda: [(name, f"Last {period.title}") for name, period in PERIODS.items()],
        lambda name: Q(created_at__gte=PERIODS[name].starts(timezone.get_default_timezone())[0]),
    ),
    _time_bound("from", "gte", 0),
    _time_bound("to", "lte", 1),
]
UserFilter = relation("user", lambda: User.objects.values_list("pk", "username"))
