"""Reads the two ends of a stretch of time, as people type them when they look for a request.

Each end covers all of the unit in which it is written. So "14:05" to "14:05" is that whole minute, and a day
as the end lasts until midnight. A time with no zone is in the current one.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.utils import timezone

from hosting.accounts.dates import parse_moment
from hosting.core.errors import quoted

LONGEST_TEXT = 80
EXAMPLES = "14:05, yesterday 14:05, 2h ago, 2031-03-25 or 25 Mar 2031 14:05"

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LENGTH = r"(\d+(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)"
_AGO = re.compile(rf"(?:-|last |now ?- ?)?(?:{_LENGTH} ?)+(?:ago)?")
_CLOCK = re.compile(
    r"(?:(?:^|(?<=\d)t|(?<= ))(?P<hour>\d\d?)(?=:\d\d| ?[ap]m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)? ?(?P<half>[ap]m)?)"
    r"(?: ?(?P<zone>(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|z\b))?"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_range(since: str, until: str) -> tuple[datetime | None, datetime | None]:
    """The first and the last moment, in UTC. An end that is empty is None.

    A time alone is the latest such time as the start, and the first after the start as the end.
    """
    start = _parse(since, None, is_end=False) if since.strip() else None
    end = _parse(until, start, is_end=True) if until.strip() else None
    if start and end and end < start:
        raise ValidationError(f"The end, {quoted(until)}, is before the start, {quoted(since)}. Swap them.")
    return start, end


def _parse(text: str, start: datetime | None, *, is_end: bool) -> datetime:
    plain = " ".join(text.replace("\N{BYTE ORDER MARK}", "").lower().split())
    try:
        if len(plain) <= LONGEST_TEXT:
            return (_instant(plain) or _written(plain, start, is_end)).astimezone(UTC)
    except ValidationError as error:
        if "ambiguous" in error.message:
            raise
    except (LookupError, OSError, OverflowError, ValueError):
        pass
    raise ValidationError(f"{quoted(text.strip())} is not a time. Write it as {EXAMPLES}.")


def _instant(text: str) -> datetime | None:
    if re.fullmatch(r"\d{10}(\.\d+)?", text):  # A reply's `created`.
        return datetime.fromtimestamp(float(text), UTC)
    text = re.sub(r"^(an?|last) (?=[a-z])", "1 ", text)
    if text != "now" and not _AGO.fullmatch(text):
        return None
    seconds = sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_LENGTH, text))
    return timezone.now() - timedelta(seconds=seconds)


def _written(text: str, start: datetime | None, is_end: bool) -> datetime:
    clock = _CLOCK.search(text)
    words = re.sub(r",|\b(at|on)\b", " ", _CLOCK.sub(" ", text, count=1)).split()
    zone = _take_zone(words, clock["zone"] if clock else None)
    today = timezone.localdate(timezone=zone)
    of_day = _time_of_day(clock, is_end) if clock else time.max if is_end else time.min
    # Where clocks go back, a time comes twice. The range covers both.
    of_day = of_day.replace(fold=is_end)
    if words or not clock:
        return datetime.combine(_day(words, today), of_day, zone)
    moment = datetime.combine(timezone.localdate(start, zone) if start else today, of_day, zone)
    if start and moment < start:
        return moment + timedelta(days=1)
    return moment - timedelta(days=1) if not is_end and moment > timezone.now() else moment


def _take_zone(words: list[str], offset: str | None) -> tzinfo:
    """Removes its name from the words. An abbreviation is understood if it is the current zone's own."""
    current = timezone.get_current_timezone()
    if offset:
        sign, hours, minutes = re.findall(r"([+-])(\d\d?)(?::?(\d\d))?$", offset.replace("z", "+0"))[0]
        return timezone.get_fixed_timezone(int(f"{sign}{60 * int(hours) + int(minutes or 0)}"))
    seasons = (datetime(timezone.now().year, month, 1, tzinfo=current) for month in (1, 7))
    offsets = {str(each.tzname()).lower(): each.utcoffset() for each in seasons}
    offsets |= dict.fromkeys(("utc", "gmt"), timedelta())
    for word in words:
        if word in offsets:
            words.remove(word)
            return timezone.get_fixed_timezone(offsets[word] or 0)
        if re.fullmatch(r"[a-z]+/[a-z_/-]+", word):
            words.remove(word)
            return ZoneInfo(word.title())
    return current


def _time_of_day(clock: re.Match[str], is_end: bool) -> time:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    rest = time.max if is_end else time.min
    fraction = clock["fraction"] and clock["fraction"][1:7].ljust(6, "9" if is_end else "0")
    second = int(clock["second"] or rest.second)
    return time(hour, int(clock["minute"] or 0), second, int(fraction or rest.microsecond))


def _day(words: list[str], today: date) -> date:
    """A weekday, or a date without its year, is the latest such day."""
    if words in (["today"], ["yesterday"]):
        return today - timedelta(days=words == ["yesterday"])
    if weekday := [index for index, name in enumerate(_WEEKDAYS) if words[0] in (name, name[:3])]:
        words = words[1:]
    if not words:
        return today - timedelta(days=(today.weekday() - weekday[0]) % 7)
    text = re.sub(r"(?<=[a-z])\.|(?<=sep)t\b", "", " ".join(words))
    if re.search(r"\d{4}", text):
        return parse_moment(text, time.min).date()
    day = parse_moment(f"{text} {today.year}", time.min).date()
    return day if day <= today else day.replace(year=today.year - 1)
