"""Who goes next."""

from collections import Counter

import pytest

from inference.events import Started
from tests.runner.rigs import Rig, raw


@pytest.fixture
def narrow(rig):
    return Rig(rig.checkpoint.folder, batch_size=2, prefix_cache_gb=0)


def submit(rig, owner, count, max_tokens=4):
    return [
        rig.submit(raw(4), owner=owner, max_tokens=max_tokens, sampling=rig.endless) for _ in range(count)
    ]


def next_starts(rig, count):
    """The owners of the next jobs to leave the queue."""
    rig.reports.clear()
    owners = []
    while len(owners) < count:
        rig.advance()
        starts = [event for report in rig.reports for event in report.events if isinstance(event, Started)]
        owners = [rig.replies[event.ticket].job.owner for event in starts]
    return owners[:count]


def test_a_newcomer_takes_the_next_free_slot(narrow):
    submit(narrow, "ann", 200)
    next_starts(narrow, 5)
    submit(narrow, "bob", 1)
    assert next_starts(narrow, 1) == ["bob"]


def test_shares_are_of_tokens_not_requests(narrow):
    submit(narrow, "ann", 60, max_tokens=4)
    submit(narrow, "bob", 60, max_tokens=28)
    starts = Counter(next_starts(narrow, 50))
    assert starts["ann"] * (4 + 4) == pytest.approx(starts["bob"] * (4 + 28), rel=0.3)


def test_idle_time_is_not_banked(narrow):
    narrow.finish(*submit(narrow, "bob", 1))
    submit(narrow, "ann", 100)
    next_starts(narrow, 40)
    submit(narrow, "bob", 100)
    assert 8 <= next_starts(narrow, 20).count("ann") <= 12


def test_one_slow_stream_banks_nothing_either(rig):
    rig = Rig(rig.checkpoint.folder, batch_size=6, prefix_cache_gb=0)
    submit(rig, "bob", 1, max_tokens=1000)
    submit(rig, "ann", 200)
    next_starts(rig, 80)
    submit(rig, "bob", 100)
    assert next_starts(rig, 20).count("ann") >= 8


def test_owners_who_ask_one_at_a_time_do_not_starve_a_long_queue(narrow):
    queued = submit(narrow, "ann", 100)
    latest = {owner: submit(narrow, owner, 1)[0] for owner in ("bob", "cat", "dan", "eve")}
    for _ in range(100):
        narrow.advance()
        latest |= {owner: submit(narrow, owner, 1)[0] for owner, reply in latest.items() if reply.ended}
    ended = sum(reply.ended for reply in narrow.replies.values())
    assert sum(reply.ended for reply in queued) == pytest.approx(ended / 5, abs=2)


def test_tokens_served_while_nobody_waited_are_not_held_against_an_owner(narrow):
    (stream,) = submit(narrow, "bob", 1, max_tokens=1000)
    narrow.until(lambda: len(stream.steps) > 100)
    submit(narrow, "ann", 50)
    submit(narrow, "bob", 1)
    assert "bob" in next_starts(narrow, 3)


def test_the_subjects_of_one_owner_take_turns(narrow):
    *_, last = submit(narrow, "app", 50)
    next_starts(narrow, 3)
    narrow.finish(narrow.submit(raw(4), owner="app", subject="visitor", max_tokens=1))
    assert sum(reply.ended for reply in narrow.replies.values()) < 10
    assert not last.ended
