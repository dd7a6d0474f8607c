"""What the overview's buttons do."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from hosting.alerts import outbox
from hosting.alerts.receivers import receivers
from hosting.dashboard.access.stale_forms import button_view
from hosting.dashboard.pages import showing_refusal
from hosting.gateway.service import gateway
from hosting.workers import maintenance


@button_view
def maintain(request: HttpRequest, action: str) -> HttpResponse:
    live = gateway.live_hosts()
    with showing_refusal(request):
        worker = maintenance.ACTIONS[action](request.POST.get("target", ""), live)
        messages.success(request, maintenance.outcome(action, worker, live))
    return redirect("admin:index")


@button_view
def send_test_alert(request: HttpRequest) -> HttpResponse:
    if receivers():
        outbox.post_test()
        messages.success(
            request, "A test alert is on its way. Each receiver's answer will show under Alerts."
        )
    else:
        messages.error(
            request, "There is nowhere to send it. Set RUSSET_ALERT_URLS, and restart the gateway."
        )
    return redirect("admin:index")
