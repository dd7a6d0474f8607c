"""How figures, times and states are written. Each is a template filter too."""

import re
from datetime import datetime

from django import template
from django.http import HttpRequest
from django.utils import dateformat, timezone
from django.utils.html import format_html

from hosting.core import money

register = template.Library()

NOTHING = "–"
TONES = {
    "good": {"completed", "ready", "active", "serving"},
    "busy": {
        "running",
        "starting",
        "downloading",
        "waiting",
        "loading",
        "draining",
        "stopping",
        "validating",
        "in progress",
    },
    "warn": {
        "drained",
        "interrupted",
        "expired",
        "outdated",
        "unloading",
        "parser failure",
        "partly failed",
        "lapsed",
        "left team",
        "no team",
    },
    "bad": {"down", "missing", "failed", "refused", "revoked", "deactivated", "blocked", "incompatible"},
}


@register.filter
def number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.0f}"


@register.filter
def compact(value: int) -> str:
    """Such as 9,870, 98.7k and 1.23M."""
    if value < 10_000:
        return number(value)
    rounded = float(f"{value:.3g}")
    size, suffix = next(unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if rounded >= unit[0])
    return f"{rounded / size:g}{suffix}"


register.filter("money", money.in_words)


@register.filter
def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return NOTHING
    if round(milliseconds) < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds / 60_000:.1f} min"


@register.filter
def percent_of(part: float, whole: float) -> str:
    if not whole:
        return NOTHING
    return "<0.1%" if 0 < part / whole < 0.001 else f"{part / whole:.1%}"


@register.filter
def moment(value: datetime | None) -> str:
    if value is None:
        return NOTHING
    local = timezone.localtime(value)
    return dateformat.format(
        local, "j M, H:i:s T" if local.year == timezone.localdate().year else "j M Y, H:i T"
    )


@register.filter
def in_viewers_zone(text: str) -> str:
    """An alert is written once for all who get it, with its times in the service's zone."""

    def rewritten(found: re.Match[str]) -> str:
        time = datetime.fromisoformat(found[1]).replace(tzinfo=timezone.get_default_timezone())
        # An hour comes twice when the clocks go back, and the zone's abbreviation tells which is meant.
        meant = [each for fold in (0, 1) if (each := time.replace(fold=fold)).tzname() == found[2]]
        return moment(meant[0]) if meant else found[0]

    return re.sub(r"(?<=last seen at )(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) ([\w+-]+)", rewritten, text)


@register.simple_tag
def zone_name() -> str:
    """Only for a page that may be fetched again, as it is if the browser turns out to be in another zone."""
    return format_html('<span data-zone="{0}">{0}</span>', timezone.get_current_timezone_name())


@register.filter
def with_list_filters(address: str, request: HttpRequest) -> str:
    """A list's address, with the filters that it had when one of its rows was opened."""
    filters = request.GET.get("_changelist_filters")
    return f"{address}?{filters}" if filters else address


@register.filter
def badge(state: str) -> str:
    tone = next((tone for tone, states in TONES.items() if state in states), "plain")
    return format_html('<span class="rs-badge rs-{}">{}</span>', tone, state)


@register.simple_tag
def meter(part: float, whole: float) -> str:
    width = min(100, 100 * part / whole) if whole else 0
    return format_html('<span class="rs-meter"><span style="width: {}%"></span></span>', f"{width:.1f}")
