"""The overview, and its list of hosts, which the page fetches again every few seconds."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from hosting.accounts.models import ApiKey, User
from hosting.catalog.models import ServedModel
from hosting.dashboard.overview.periods import DEFAULT_PERIOD, PERIODS
from hosting.dashboard.overview.summary import Summary
from hosting.dashboard.pages import page, public_url
from hosting.gateway.service import gateway
from hosting.records.models import Usage
from inference.status import PROTOCOL_VERSION


def overview(request: HttpRequest) -> HttpResponse:
    chosen = request.GET.get("period", "")
    if chosen not in PERIODS:
        chosen = DEFAULT_PERIOD
    summary = Summary(PERIODS[chosen])
    if not (summary.total.requests or Usage.objects.exists()):
        return _first_steps(request, summary)
    return page(
        request, "overview/overview", "Overview", summary=summary, periods=PERIODS, period=chosen, **_hosts()
    )


def hosts(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/overview/hosts.html", _hosts())


def _first_steps(request: HttpRequest, summary: Summary) -> HttpResponse:
    return page(
        request,
        "overview/first_steps",
        "Overview",
        summary=summary,
        model=min(ServedModel.objects.all(), key=lambda model: not model.generates, default=None),
        has_key=ApiKey.objects.exists(),
        has_members=User.objects.count() > 1,
        api_url=public_url(request, "/v1"),
        **_hosts(),
    )


def _hosts() -> dict[str, Any]:
    by_name = sorted(gateway.hosts(), key=lambda host: host.name)
    return {"hosts": by_name, "trouble": gateway.trouble(), "protocol": PROTOCOL_VERSION}
