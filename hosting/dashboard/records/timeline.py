"""What happened to a request, and when, in milliseconds from its admission."""

from typing import NamedTuple

from hosting.records.models import COUNTED, PHASES, Request

# The stylesheet defines each colour.
COLOURS = {
    "download": "strong",
    "loading": "busy",
    "slot": "warn",
    "memory": "alarm",
    "reading": "soft",
    "paused": "subtle",
    "failover": "good",
    "writing": "main",
}


class Phase(NamedTuple):
    title: str
    colour: str
    length_ms: float


class Milestone(NamedTuple):
    at_ms: float
    text: str


def phases(record: Request) -> list[Phase]:
    """Where its time went. A phase that took under a millisecond is left out."""
    if record.duration_ms is None or record.outcome == COUNTED:
        return []
    if (lengths := record.phases_ms) is None:
        return _coarse_phases(record, record.duration_ms)
    reached = (name for name in PHASES if lengths.get(name, 0) >= 1)
    return [Phase(PHASES[name], COLOURS.get(name, "muted"), lengths[name]) for name in reached]


def _coarse_phases(record: Request, duration_ms: float) -> list[Phase]:
    """For a record that an older release stored. A phase that it never left lasts to its end."""
    found: list[Phase] = []
    start = 0.0
    for title, colour, end in (
        ("Queued", "muted", record.queue_ms),
        ("Reading the prompt", "soft", record.first_token_ms),
        ("Generating", "main", None),
    ):
        found.append(Phase(title, colour, max(0, (duration_ms if end is None else end) - start)))
        if end is None:
            break
        start = end
    return found


def milestones(record: Request) -> list[Milestone]:
    found = [Milestone(0, "Admitted")]
    lost = ""
    for attempt in record.attempts:
        resumed = f", carrying on from token {attempt['from_token']:,}" if attempt.get("from_token") else ""
        found.append(Milestone(attempt["at_ms"], f"{lost}Sent to {attempt['worker']}{resumed}"))
        lost = (
            f"Lost on {attempt['worker']}: {attempt['ended'].rstrip('.')}. " if attempt.get("ended") else ""
        )
    ending = f"{lost}{record.outcome.capitalize()}"
    if reason := record.error_code or record.finish_reason:
        ending += f" ({reason})"
    marks = (
        (record.queue_ms, "Left the queue"),
        (record.first_token_ms, "First token"),
        (record.duration_ms, ending),
    )
    found += [Milestone(at_ms, text) for at_ms, text in marks if at_ms is not None]
    return sorted(found, key=lambda milestone: milestone.at_ms)
