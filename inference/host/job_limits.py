"""Who may take one of a host's places for jobs.

Gateways each bound a user by themselves, so only the host sees how many one owner holds in all. The bound
follows what is still free: an owner alone may fill three quarters, the next three quarters of the rest, and
so on. Whoever holds nothing gets in while any place is left.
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
