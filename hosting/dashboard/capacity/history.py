"""A period's load, read from its history: figures for each worker and model, and charts for one of them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from django.db.models import F, Max, Q, Sum
from django.utils import timezone

from hosting.dashboard.capacity.sampling import BYTES, PEAKS, SAMPLE_SECONDS, SUMS, WAITS
from hosting.dashboard.charts import Series, bar_chart
from hosting.dashboard.models import Load
from hosting.dashboard.overview.periods import Grain, Period, step_start

# An hour that was watched for only a moment could be wholly busy by chance.
HALF_AN_HOUR = 1800 / SAMPLE_SECONDS


class Figures:
    """Of one worker or model, or of the fleet, over some stretch of time."""

    def __init__(self, name: str = "", **amounts: float) -> None:
        self.name = name
        self.amounts = defaultdict(float, amounts)
        self.busiest_hour = amounts.get("busiest_hour")

    def per_sample(self, column: str) -> float:
        return self.amounts[column] / (self.amounts["samples"] or 1)

    def per_request(self, column: str) -> float:
        return self.amounts[column] / (self.amounts["requests"] or 1)

    @property
    def wait_ms(self) -> float | None:
        return sum(map(self.per_request, WAITS)) if self.amounts["requests"] else None

    @property
    def needed_bytes(self) -> float:
        """Without the prefix cache, which fills whatever memory is free."""
        return self.per_sample("weights_bytes") + self.per_sample("kv_bytes")

    @property
    def budget_bytes(self) -> float:
        return self.per_sample("budget_bytes")


class History:
    def __init__(self, period: Period) -> None:
        self.period = period
        self.starts = period.starts(timezone.get_default_timezone())
        self._grain = Grain.MINUTE if period.grain == Grain.MINUTE else Grain.HOUR
        self.starts[0] = step_start(self.starts[0], self._grain, timezone.get_default_timezone())
        self._rows = Load.objects.filter(grain=self._grain, start__gte=self.starts[0])

    def figures(self, kind: str) -> list[Figures]:
        """An outside service has waits but no samples, and is left out."""
        rows = self._rows.filter(kind=kind).values_list("name").order_by("name")
        hour = Max(F("busy") / F("samples"), filter=Q(samples__gte=HALF_AN_HOUR, grain=Grain.HOUR))
        totals = rows.annotate(*(Sum(x) for x in SUMS), *(Max(x) for x in PEAKS)).annotate(hour=hour)
        columns = (*SUMS, *PEAKS, "busiest_hour")
        found = (Figures(name, **dict(zip(columns, amounts, strict=True))) for name, *amounts in totals)
        return [each for each in found if each.amounts["samples"]]

    def charts(self, kind: str, name: str) -> dict[str, dict[str, Any]]:
        """By their headings."""
        steps = [Figures() for _ in self.starts]
        for start, *amounts in self._rows.filter(kind=kind, name=name).values_list("start", *SUMS):
            step = steps[bisect_right(self.starts, start) - 1]
            for column, amount in zip(SUMS, amounts, strict=True):
                step.amounts[column] += amount
            step.amounts["free_bytes"] = max(
                0, step.amounts["budget_bytes"] - sum(step.amounts[x] for x in BYTES)
            )

        def chart(mean: Callable[[Figures, str], float], unit: float, *series: Any) -> dict[str, Any]:
            return bar_chart(
                self.period.labels(self.starts),
                [
                    Series(label, colour, [round(mean(step, column) / unit, 1) for step in steps])
                    for label, colour, column in series
                ],
            )

        longest_wait = max(step.wait_ms or 0 for step in steps)
        most_bytes = max(max(step.needed_bytes, step.budget_bytes) for step in steps)
        time_unit, ms = ("seconds", 1000) if longest_wait >= 5000 else ("ms", 1)
        size_unit, size = ("GiB", 2**30) if most_bytes >= 4 * 2**30 else ("MiB", 2**20)
        busy = ("Busy", "main", "busy"), ("Only flex work", "muted", "flex_only")
        waits = (
            ("A slot", "main", "slot_ms"),
            ("Memory", "alarm", "memory_ms"),
            ("Loading", "soft", "loading_ms"),
        )
        memory = [
            ("Weights", "main", "weights_bytes"),
            ("Replies' KV", "alarm", "kv_bytes"),
            ("Prefix cache", "soft", "cache_bytes"),
            *([] if kind == Load.Kind.MODEL else [("Free", "muted", "free_bytes")]),
        ]
        return {
            "Busy, % of the time": chart(Figures.per_sample, 0.01, *busy),
            f"Mean wait, {time_unit}": chart(Figures.per_request, ms, *waits),
            f"Mean memory, {size_unit}": chart(Figures.per_sample, size, *memory),
        }
