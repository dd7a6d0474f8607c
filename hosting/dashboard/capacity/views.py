"""The capacity page."""

from django.http import HttpRequest, HttpResponse

from hosting.dashboard.capacity.history import History
from hosting.dashboard.models import Load
from hosting.dashboard.overview.periods import chosen_period
from hosting.dashboard.pages import page


def capacity(request: HttpRequest) -> HttpResponse:
    period, choice = chosen_period(request, usual="7d")
    history = History(period)
    kind = next(
        (kind for kind in (Load.Kind.WORKER, Load.Kind.MODEL) if request.GET.get(kind)), Load.Kind.FLEET
    )
    name = "" if kind == Load.Kind.FLEET else request.GET[kind]
    return page(
        request,
        "capacity/capacity",
        "Capacity",
        **choice,
        since=history.starts[0],
        kind=kind,
        name=name,
        charts=history.charts(kind, name),
        tables={each.value: history.figures(each) for each in (Load.Kind.WORKER, Load.Kind.MODEL)},
    )
