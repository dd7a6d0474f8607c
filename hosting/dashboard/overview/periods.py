"""The stretches of time that the pages offer, cut into the steps that tallies are kept in."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from django.http import HttpRequest
from django.utils import dateformat, timezone

from hosting.dashboard.models import Tally

Grain = Tally.Grain


def step_start(moment: datetime, grain: Grain, zone: tzinfo | None = None) -> datetime:
    """In UTC, but hours and days begin when they do in the zone. Tallies are kept in the service's."""
    start = timezone.localtime(moment, zone).replace(second=0, microsecond=0)
    if grain != Grain.MINUTE:
        start = start.replace(minute=0)
    if grain == Grain.DAY:
        start = start.replace(hour=0, fold=0)
    return start.astimezone(UTC)


@dataclass(frozen=True)
class Period:
    """It covers all of its length, and the rest of the tally in which that begins."""

    title: str
    length: timedelta
    grain: Grain
    edge: Grain  # Of the tallies of its first step, which may be only part of one.
    step_format: str

    def starts(self, zone: tzinfo | None = None) -> list[datetime]:
        """When each step begins, oldest first. The last one is still under way."""
        now = timezone.now()
        first = step_start(now - self.length, self.edge, zone)
        starts = [step_start(now, self.grain, zone)]
        while starts[-1] > first:
            starts.append(max(first, step_start(starts[-1] - timedelta(seconds=1), self.grain, zone)))
        return starts[::-1]

    def labels(self, starts: list[datetime]) -> list[str]:
        """Days are the service's, and hours the viewer's."""
        zone = timezone.get_default_timezone() if self.grain == Grain.DAY else None
        return [dateformat.format(timezone.localtime(start, zone), self.step_format) for start in starts]


PERIODS = {
    "1h": Period("1 hour", timedelta(hours=1), Grain.MINUTE, Grain.MINUTE, "H:i"),
    "24h": Period("24 hours", timedelta(hours=24), Grain.HOUR, Grain.MINUTE, "H:i"),
    "7d": Period("7 days", timedelta(days=7), Grain.HOUR, Grain.HOUR, "D H:i"),
    "30d": Period("30 days", timedelta(days=30), Grain.DAY, Grain.DAY, "j M"),
    "90d": Period("90 days", timedelta(days=90), Grain.DAY, Grain.DAY, "j M"),
}


def chosen_period(request: HttpRequest, usual: str = "24h") -> tuple[Period, dict[str, Any]]:
    """The one that the address names, and what a template needs to offer the others."""
    name = asked if (asked := request.GET.get("period", "")) in PERIODS else usual
    return PERIODS[name], {"periods": PERIODS, "period": name}
