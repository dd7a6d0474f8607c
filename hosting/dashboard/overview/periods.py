"""The stretches of time that the pages offer, cut into the steps that tallies are kept in."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from hosting.dashboard.models import Tally

Grain = Tally.Grain


def step_start(moment: datetime, grain: Grain) -> datetime:
    """In UTC, but hours and days begin when they do in the service's time zone."""
    start = timezone.localtime(moment).replace(second=0, microsecond=0)
    if grain != Grain.MINUTE:
        start = start.replace(minute=0)
    if grain == Grain.DAY:
        start = start.replace(hour=0, fold=0)
    return start.astimezone(UTC)


@dataclass(frozen=True)
class Period:
    title: str
    grain: Grain
    steps: int
    step_format: str

    def starts(self) -> list[datetime]:
        """When each step begins, oldest first. The last one is still under way."""
        starts = [step_start(timezone.now(), self.grain)]
        while len(starts) < self.steps:
            starts.append(step_start(starts[-1] - timedelta(seconds=1), self.grain))
        return starts[::-1]


PERIODS = {
    "1h": Period("1 hour", Grain.MINUTE, 60, "H:i"),
    "24h": Period("24 hours", Grain.HOUR, 24, "H:i"),
    "7d": Period("7 days", Grain.HOUR, 7 * 24, "D H:i"),
    "30d": Period("30 days", Grain.DAY, 30, "j M"),
    "90d": Period("90 days", Grain.DAY, 90, "j M"),
}
DEFAULT_PERIOD = "24h"
