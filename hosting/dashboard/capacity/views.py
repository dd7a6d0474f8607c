"""The capacity page."""

from django.http import HttpRequest, HttpResponse

from hosting.dashboard.capacity.history import History
from hosting.dashboard.models import Load
from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.pages import page

USUAL_PERIOD = "7d"


def capacity(request: HttpRequest) -> HttpResponse:
    if (period := request.GET.get("period", "")) not in PERIODS:
        period = USUAL_PERIOD
    history = History(PERIODS[period])
    kind = next(
        (kind for kind in (Load.Kind.WORKER, Load.Kind.MODEL) if request.GET.get(kind)), Load.Kind.FLEET
    )
    name = "" if kind == Load.Kind.FLEET else request.GET[kind]
    return page(
        request,
        "capacity/capacity",
        "Capacity",
        periods=PERIODS,
        period=period,
        since=history.starts[0],
        kind=kind,
        name=name,
        charts=history.charts(kind, name),
        tables={each.value: history.figures(each) for each in (Load.Kind.WORKER, Load.Kind.MODEL)},
    )
