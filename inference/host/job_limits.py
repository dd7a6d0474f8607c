"""Decides whether a host has room for one more job. It has RUSSET_MAX_JOBS places.

Each gateway limits a user separately, so only the host sees how many jobs one owner has in all. The limit
follows what is still free: an owner alone may fill three quarters of the places, the next one three quarters
of the rest, and so on. An owner who has no job gets in while any place is left.
"""

from collections.abc import Collection
from typing import NamedTuple

HELD_PER_FREE_PLACE = 3


class JobOwner(NamedTuple):
    owner: str
    flex: bool


def why_full(asker: JobOwner, owners: Collection[JobOwner], places: int) -> str | None:
    """`owners` has an item for each job. The answer goes after the host's name."""
    free = places - len(owners)
    if free <= 0:
        return f"already holds {places} requests"
    if asker.flex:
        flex = sum(owner.flex for owner in owners)
        free = (free - flex + 1) // 2  # Flex work leaves as many places free as it holds.
        if free <= 0:
            return f"already holds {flex} flex requests, and keeps its other places for the default tier"
    own = sum(owner == asker for owner in owners)
    if own >= HELD_PER_FREE_PLACE * free:
        return f"already holds {own} requests of yours, and keeps its other places for other users"
    return None
