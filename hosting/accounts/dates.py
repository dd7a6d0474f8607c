"""Reads a date or a time as people type it."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from itertools import product

from django.core.exceptions import ValidationError
from django.utils import timezone

from hosting.core.errors import quoted

END_OF_DAY = time(23, 59, 59)
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M%p", " %I:%M:%S %p", " %I %p", " %I%p")
_DECORATION = re.compile(r",|(?<=\d)(st|nd|rd|th)\b|\bat\b", re.IGNORECASE)


def parse_expiry(text: str) -> datetime:
    """A day with no time lasts to its end."""
    return parse_moment(text, END_OF_DAY)


def parse_moment(text: str, usual_time: time) -> datetime:
    """A day alone gets the usual time, and a time with no offset is in the current time zone."""
    text = text.strip()
    plain = " ".join(_DECORATION.sub(" ", text).split())
    readings = _iso_readings(text, usual_time) or _written_readings(plain, usual_time)
    if not readings:
        raise ValidationError(f"{quoted(text)} is not a date. Write it as 2031-03-25 or 25 Mar 2031 17:00.")
    if len(readings) > 1:
        days = " or ".join(sorted(str(reading.date()) for reading in readings))
        raise ValidationError(
            f"{quoted(text)} is ambiguous: the day or the month may come first. Write {days}."
        )
    moment = readings.pop()
    if not date.min.year < moment.year < date.max.year:  # Another zone's time for it could not be written.
        raise ValidationError(f"The year {moment.year} is out of range. For no limit, leave this empty.")
    return moment if timezone.is_aware(moment) else timezone.make_aware(moment)


def _iso_readings(text: str, usual_time: time) -> set[datetime]:
    with suppress(ValueError):
        return {datetime.combine(date.fromisoformat(text), usual_time)}
    with suppress(ValueError):
        return {datetime.fromisoformat(text)}
    return set()


def _written_readings(text: str, usual_time: time) -> set[datetime]:
    readings = set()
    for day, clock in product(_DAYS, _TIMES):
        with suppress(ValueError):
            moment = datetime.strptime(text, day + clock)  # noqa: DTZ007 (the caller adds the zone)
            readings.add(moment if clock else datetime.combine(moment, usual_time))
    return readings
