"""To which phase each moment of a request belongs."""

import pytest

from hosting.gateway.stopwatch import Stopwatch
from inference.events import Accepted, Started, Step, Waiting

ACCEPTED, STARTED, STEP = Accepted("t", 5, "", ""), Started("t", 0), Step("t", 0, 0, 7, "a", ())


def timed(*happenings, flex=False):
    """Each is an event, a cause of waiting, or in a list the reason for another attempt. Each lasts 1 ms."""
    now = 0
    stopwatch = Stopwatch(lambda: now, flex=flex)
    for each in happenings:
        now += 1
        if isinstance(each, list):
            stopwatch.interrupt(*each)
        else:
            stopwatch.note(Waiting("t", each) if each is None or isinstance(each, str) else each)
    return stopwatch.stop(now + 1)


@pytest.mark.parametrize(
    ("happenings", "expected"),
    [
        (
            ["download", "loading", ACCEPTED, None, "memory", STARTED, STEP, STEP],
            {"download": 1, "loading": 2, "slot": 1, "memory": 1, "reading": 1, "writing": 2},
        ),
        (
            [ACCEPTED, STARTED, "paused", None, STEP, "paused", STEP],
            {"slot": 1, "reading": 2, "paused": 2, "writing": 2},
        ),
        (
            [ACCEPTED, STARTED, STEP, ["failover"], "loading", ACCEPTED, None, STARTED, STEP],
            {"slot": 1, "reading": 1, "writing": 2, "failover": 3, "loading": 2},
        ),
        ([ACCEPTED, ["failover"], ACCEPTED, STARTED], {"slot": 2, "failover": 1, "reading": 1}),
    ],
    ids=["cold", "paused", "replayed", "declined"],
)
def test_each_moment_has_one_phase(happenings, expected):
    assert timed(*happenings) == {"preparing": 1} | expected


def test_flex_work_is_not_short_of_slots_or_memory():
    assert timed(ACCEPTED, "memory", STARTED, "paused", flex=True) == {
        "preparing": 1,
        "flex": 3,
        "reading": 1,
    }
