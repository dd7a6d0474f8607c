"""Who gives way to a sequence that waits. It only chooses; the scheduler acts.

Flex work always gives way to the rest. Within a tier, a slot or memory is taken only from an owner who is
left with at least as much as the taker then has. Each move so brings the shares closer, and none can be
undone by the same rule: without arrivals, endings or growth, nothing moves at all.

An owner who has only just asked may take their share at once. One who has been waiting takes only from those
who have been served as many tokens, or the queue's order would count for nothing.
"""

from collections import Counter
from collections.abc import Collection, Iterator

from inference.runner.cache.footprint import Footprint
from inference.runner.decoding.sequence import Sequence
from inference.runner.scheduling.fairness import FairQueue

# With more owners than slots, no share is a whole slot. They take turns of at least this many tokens.
TURN_TOKENS = 256


def slot_to_take(
    waiter: Sequence, running: dict[Sequence, int], queue: FairQueue[Sequence]
) -> Sequence | None:
    """The sequence to pause. `running` gives each one's length when it got its slot, oldest first."""
    newest_first = list(reversed(running))
    if lower := _in_lower_tier(waiter, newest_first):
        return lower[0]
    peers = [each for each in newest_first if each.flex == waiter.flex]
    owners, scopes = Counter(each.owner for each in peers), Counter(each.scope for each in peers)
    rivals = _rivals(waiter, peers, queue)
    if over := [each for each in rivals if owners[each.owner] > owners[waiter.owner] + 1]:
        return max(over, key=lambda each: (owners[each.owner], scopes[each.scope]))
    own = (each for each in peers if each.owner == waiter.owner)
    if over := [each for each in own if scopes[each.scope] > scopes[waiter.scope] + 1]:
        return max(over, key=lambda each: scopes[each.scope])
    if owners[waiter.owner]:
        return None
    return next((each for each in reversed(rivals) if each.length - running[each] >= TURN_TOKENS), None)


def memory_to_take(
    waiter: Sequence,
    running: Collection[Sequence],
    paused: Collection[Sequence],
    queue: FairQueue[Sequence],
    footprint: Footprint,
) -> Iterator[Sequence]:
    """The sequences whose KV may be dropped, starting with those that have the least to read again."""
    holders = sorted([*paused, *running], key=lambda each: (each not in paused, each.length))
    yield from _in_lower_tier(waiter, holders)
    peers = [each for each in holders if each.flex == waiter.flex]
    held = _bytes_by_owner(peers, footprint)
    share = held[waiter.owner] + footprint.bytes(waiter.length)
    for each in _rivals(waiter, peers, queue):
        if (left := held[each.owner] - footprint.bytes(each.length)) >= share:
            held[each.owner] = left
            yield each


def may_overtake(
    sequence: Sequence,
    blocked: Sequence,
    running: Collection[Sequence],
    paused: Collection[Sequence],
    footprint: Footprint,
) -> bool:
    """Whether to pass one that waits for memory. Seldom, or short requests would starve a long one."""
    if sequence in paused:
        return True  # It has its memory, and frees it by finishing.
    held = _bytes_by_owner([each for each in running if each.flex == blocked.flex], footprint)
    return held[sequence.owner] + footprint.bytes(sequence.length) <= held[blocked.owner]


def _bytes_by_owner(sequences: Collection[Sequence], footprint: Footprint) -> Counter[str]:
    held: Counter[str] = Counter()
    for each in sequences:
        held[each.owner] += footprint.bytes(each.length)
    return held


def _in_lower_tier(waiter: Sequence, sequences: list[Sequence]) -> list[Sequence]:
    return [] if waiter.flex else [each for each in sequences if each.flex]


def _rivals(waiter: Sequence, peers: list[Sequence], queue: FairQueue[Sequence]) -> list[Sequence]:
    least = None if waiter in queue.arrivals else queue.served(waiter.owner)
    others = (each for each in peers if each.owner != waiter.owner)
    return [each for each in others if least is None or queue.served(each.owner) >= least]
