"""A period's figures, read from the tallies."""

from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import timedelta
from typing import Any

from django.db.models import Sum
from django.utils import timezone

from hosting.accounts.models import User
from hosting.dashboard.charts import Series, bar_chart
from hosting.dashboard.models import Tally
from hosting.dashboard.overview.histogram import percentile
from hosting.dashboard.overview.periods import Period
from hosting.records.models import COUNTED, Request

Measure = Tally.Measure
Status = Request.Status
TOP_USERS = 6


class Figures:
    """What is known of a set of requests: those of one model, or all of them."""

    def __init__(self) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    @property
    def requests(self) -> int:
        return self.counts[Measure.STATUS].total()

    @property
    def statuses(self) -> Counter[str]:
        return self.counts[Measure.STATUS]

    @property
    def errors(self) -> int:
        return self.statuses[Status.FAILED] + self.statuses[Status.INTERRUPTED]

    @property
    def parser_failures(self) -> int:
        """Requests that had one or more."""
        return self.counts[Measure.PARSER_FAILURE].total()

    @property
    def tokens(self) -> dict[str, int]:
        counts = self.counts[Measure.TOKENS]
        return {"all": counts["prompt"] + counts["completion"], "cached": counts["cached"]}

    @property
    def first_token(self) -> dict[str, float | None]:
        return self._percentiles(Measure.FIRST_TOKEN)

    @property
    def speed(self) -> dict[str, float | None]:
        return self._percentiles(Measure.SPEED)

    @property
    def finish_reasons(self) -> list[tuple[str, int]]:
        return self.counts[Measure.FINISH_REASON].most_common()

    @property
    def error_codes(self) -> list[tuple[str, int]]:
        return self.counts[Measure.ERROR].most_common()

    @property
    def refusals(self) -> int:
        return self.counts[Measure.REFUSAL].total()

    @property
    def refusal_codes(self) -> list[tuple[str, int]]:
        return self.counts[Measure.REFUSAL].most_common()

    def _percentiles(self, measure: Measure) -> dict[str, float | None]:
        return {f"p{rank}": percentile(self.counts[measure], rank) for rank in (50, 95)}


def tokens_of(model: str, period: Period) -> dict[str, int]:
    """Completion tokens, and the accepted drafts among them."""
    tallies = Tally.objects.filter(
        grain=period.grain, measure=Measure.TOKENS, start__gte=period.starts()[0], model=model
    )
    return {"completion": 0, "drafted": 0} | dict(tallies.values_list("label").annotate(Sum("amount")))


class Summary:
    def __init__(self, period: Period) -> None:
        self.period = period
        zone = timezone.get_default_timezone()
        self.starts = period.starts(zone)
        self.day_zone = zone if period.grain == Tally.Grain.DAY else None
        self.total = Figures()
        by_model: defaultdict[str, Figures] = defaultdict(Figures)
        for measure, model, label, amount in self._sums(list(Measure), "measure", "model", "label"):
            self.total.counts[measure][label] += amount
            if model:
                by_model[model].counts[measure][label] += amount
        self.models = sorted(by_model.items(), key=lambda item: -item[1].requests)

    def top_users(self) -> list[dict[str, Any]]:
        """By tokens. Those who have been deleted count together, and their `user` is None."""
        users = User.objects.in_bulk(self.total.counts[Measure.USER_REQUESTS].keys())
        rows: defaultdict[User | None, Counter[str]] = defaultdict(Counter)
        for name, measure in (("requests", Measure.USER_REQUESTS), ("tokens", Measure.USER_TOKENS)):
            for label, amount in self.total.counts[measure].items():
                rows[users.get(int(label))][name] += amount
        top = sorted(rows, key=lambda user: -rows[user]["tokens"])[:TOP_USERS]
        return [{"user": x, "requests": rows[x]["requests"], "tokens": rows[x]["tokens"]} for x in top]

    def requests_chart(self) -> dict[str, Any]:
        steps = self._steps(Measure.STATUS)
        counts = Series("Token counts", "soft", [step[COUNTED] for step in steps])
        return self._chart(
            Series("Completed", "main", [step[Status.COMPLETED] for step in steps]),
            Series("Cancelled", "muted", [step[Status.CANCELLED] for step in steps]),
            Series("Errors", "alarm", [step[Status.FAILED] + step[Status.INTERRUPTED] for step in steps]),
            *([counts] if any(counts.data) else []),
        )

    def tokens_chart(self) -> dict[str, Any]:
        steps = self._steps(Measure.TOKENS)
        return self._chart(
            Series("Completion", "main", [step["completion"] for step in steps]),
            Series("Prompt", "soft", [step["prompt"] - step["cached"] for step in steps]),
            Series("Cached prompt", "muted", [step["cached"] for step in steps]),
        )

    def _chart(self, *series: Series) -> dict[str, Any]:
        return bar_chart(self.period.labels(self.starts), series)

    def _steps(self, measure: Measure) -> list[Counter[str]]:
        steps: list[Counter[str]] = [Counter() for _ in self.starts]
        # A day that was tallied under another RUSSET_TIME_ZONE joins the step that holds most of it.
        middle = timedelta(hours=12 if self.day_zone else 0)
        for start, label, amount in self._sums([measure], "start", "label"):
            steps[bisect_right(self.starts, start + middle) - 1][label] += amount
        return steps

    def _sums(self, measures: list[Measure], *columns: str) -> list[Any]:
        # Naming the measures lets the database use the whole of the primary key.
        tallies = Tally.objects.filter(measure__in=measures).values_list(*columns).annotate(Sum("amount"))
        first, second = self.starts[:2]
        return [
            *tallies.filter(grain=self.period.edge, start__gte=first, start__lt=second),
            *tallies.filter(grain=self.period.grain, start__gte=second),
        ]
