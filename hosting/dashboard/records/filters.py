"""The filters and the search that the lists of records share."""

import operator
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time
from functools import reduce
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import BigIntegerField, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from hosting.accounts.models import DISPLAY_LENGTH, KEY_PREFIX, User
from hosting.dashboard.overview.periods import PERIODS

Options = Iterable[tuple[Any, str]]

# A record keeps only the start of a long message, so the end of one that is pasted would match nothing.
SEARCHED_LENGTH = 300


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


def _day_bound(name: str, lookup: str, clock: time) -> type[SimpleListFilter]:
    """One end of a range of days, in the viewer's time zone."""

    def condition(chosen: str) -> Q:
        moment = timezone.make_aware(datetime.combine(date.fromisoformat(chosen), clock))
        return Q((f"created_at__{lookup}", moment.astimezone(UTC)))

    return type("DayBound", (dropdown(name, tuple, condition),), {"is_date": True})


def as_options(values: Iterable[str]) -> Options:
    return [(value, value) for value in values]


def search(
    rows: QuerySet[Any], text: str, columns: Iterable[str], by_key: Callable[[str], Q]
) -> QuerySet[Any]:
    """The rows that hold the text in one of the columns, in their user's name or in their key's prefix."""
    if not (text := text.strip()[:SEARCHED_LENGTH]):
        return rows
    if (exact := rows.filter(pk=text)).exists():  # The usual search, and the one that an index answers.
        return exact
    if text.startswith(KEY_PREFIX):
        return rows.filter(by_key(text[:DISPLAY_LENGTH]))
    users = Q(user__in=list(User.objects.filter(username__icontains=text).values_list("pk", flat=True)))
    return rows.filter(reduce(operator.or_, (Q((f"{x}__icontains", text)) for x in columns), users))


TIME_FILTERS = [
    dropdown(
        "period",
        lambda: [(name, f"Last {period.title}") for name, period in PERIODS.items()],
        lambda name: Q(created_at__gte=PERIODS[name].starts(timezone.get_default_timezone())[0]),
    ),
    _day_bound("from", "gte", time.min),
    _day_bound("to", "lte", time.max.replace(fold=1)),  # The later, where clocks go back at midnight.
]
UserFilter = relation("user", lambda: User.objects.values_list("pk", "username"))
