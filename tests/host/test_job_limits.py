"""A host keeps places for others, however many gateways one owner comes through."""

from inference.host.job_limits import JobOwner, why_full


def fill(owners, asker, places=64):
    """Takes all the places that it is given, and returns how many."""
    before = len(owners)
    while not why_full(asker, owners, places):
        owners.append(asker)
    return len(owners) - before


def test_each_owner_gets_three_quarters_of_what_is_left():
    owners = []
    assert [fill(owners, JobOwner(owner, flex=False)) for owner in "abcde"] == [48, 12, 3, 1, 0]


def test_flex_work_leaves_half_the_places_even_to_its_own_owner():
    owners = []
    assert [fill(owners, JobOwner(owner, flex=True)) for owner in "abcd"] == [24, 6, 2, 0]
    assert fill(owners, JobOwner("a", flex=False)) == 24


def test_a_single_place_can_be_had_by_any_job():
    assert [fill([], JobOwner("a", flex), places=1) for flex in (False, True)] == [1, 1]
