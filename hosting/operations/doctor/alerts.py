"""Checks the alert receivers' URLs, without sending anything, and repeats the open alerts."""

from collections.abc import Iterator, Sequence

from hosting.alerts.models import Alert
from hosting.alerts.receivers import receivers
from hosting.operations.doctor.findings import Finding
from inference.environment import SettingError


def check_alerts(open_alerts: Sequence[Alert]) -> Iterator[Finding]:
    try:
        if names := ", ".join(receiver.name for receiver in receivers()):
            yield Finding("ok", "alerts", f"They go to {names}")
    except SettingError as error:
        yield Finding("FAIL", "alerts", str(error))
    for alert in open_alerts:
        if alert.kind not in (Alert.Kind.WORKER_DOWN, Alert.Kind.REDIS_AWAY):  # Those are checked afresh.
            yield Finding("warn", "alert", f"{alert.title}. {alert.detail}")
