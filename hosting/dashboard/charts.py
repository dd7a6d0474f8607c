"""The data of a stacked bar chart, as static/dashboard/charts.js draws it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


class Series(NamedTuple):
    label: str
    colour: Literal["main", "soft", "muted", "alarm"]  # The stylesheet defines each, light and dark.
    data: Sequence[float]


def bar_chart(labels: Sequence[str], series: Sequence[Series]) -> dict[str, Any]:
    return {"labels": labels, "series": [one._asdict() for one in series]}
