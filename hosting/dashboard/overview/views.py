"""The overview, and its alerts and hosts, which the page fetches again every few seconds."""

from datetime import timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from hosting.accounts.models import ApiKey, User
from hosting.alerts import ledger, outbox
from hosting.alerts.models import Alert
from hosting.alerts.receivers import receivers
from hosting.catalog.models import ServedModel
from hosting.dashboard.overview.periods import chosen_period
from hosting.dashboard.overview.summary import Summary
from hosting.dashboard.pages import page, public_url
from hosting.gateway.service import gateway
from hosting.records.models import Usage
from hosting.workers.roster import roster
from inference.version import VERSION

SHOWN_ALERTS = 5  # Of those that have cleared.


def overview(request: HttpRequest) -> HttpResponse:
    period, choice = chosen_period(request)
    summary = Summary(period)
    context = {"summary": summary} | _hosts() | _alerts()
    if summary.total.requests or Usage.objects.exists():
        return page(request, "overview/overview", "Overview", **context, **choice)
    return page(
        request,
        "overview/first_steps",
        "Overview",
        model=min(ServedModel.objects.all(), key=lambda model: not model.generates, default=None),
        has_key=ApiKey.objects.exists(),
        has_members=User.objects.count() > 1,
        api_url=public_url(request, "/v1"),
        **context,
    )


def hosts(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/overview/hosts.html", _hosts())


def alerts(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/overview/alerts.html", _alerts())


def _hosts() -> dict[str, Any]:
    workers = roster(gateway.live_hosts())
    return {
        "workers": workers,
        "any_connected": any(worker.status for worker in workers),
        "trouble": gateway.trouble(),
        "version": VERSION,
    }


def _alerts() -> dict[str, Any]:
    cleared = Alert.objects.filter(cleared_at__gt=timezone.now() - timedelta(days=1)).order_by("-cleared_at")
    return {
        "open_alerts": ledger.open_alerts(),
        "cleared_alerts": cleared[:SHOWN_ALERTS],
        "receivers": [(receiver.name, outbox.latest(receiver)) for receiver in receivers()],
    }
