"""Decides which of a runner's adapters stay loaded. Like the rest of the memory policy, it is pure.

- Idle adapters may fill half of the room that their base leaves. The rest is for KV and the next adapter.
  Past that they are unloaded, least recently used first, but never the last to have been used.
- For an adapter that does not fit at all, busy ones get no new jobs, and are unloaded once they have none.
  Each gets its jobs once before that, or two that do not fit together would only load.
- A pinned adapter stays. One that does not fit beside those fails.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

NO_ROOM = "The adapter needs more memory than the pinned ones leave. Unpin one, or raise RUSSET_MEMORY_GB."


@dataclass(frozen=True, kw_only=True, slots=True)
class AdapterUsage:
    name: str  # Its model's version.
    bytes: int
    base_bytes: int = 0
    ready: bool = True  # Otherwise it waits for room.
    pinned: bool = False
    wanted: bool = False  # A job or an admin is waiting for it.
    running: bool = False  # The runner has jobs of it.
    ever_used: bool = True
    used_at: float = 0


@dataclass
class AdapterPlan:
    evict: list[AdapterUsage] = field(default_factory=list)
    hold_back: list[AdapterUsage] = field(default_factory=list)
    fail: list[AdapterUsage] = field(default_factory=list)


def plan_adapters(ceiling: int, adapters: Sequence[AdapterUsage]) -> AdapterPlan:
    room = ceiling - max((each.base_bytes for each in adapters), default=0)
    pinned = sum(each.bytes for each in adapters if each.pinned and each.ready)
    plan = AdapterPlan(fail=[each for each in adapters if not each.ready and pinned + each.bytes >= room])
    others = [each for each in adapters if each not in plan.fail]
    others.sort(key=lambda each: (not each.ready, each.wanted or each.running, each.used_at))
    total = sum(each.bytes for each in others)
    for each in (each for each in others[:-1] if each.ready and not each.pinned):
        is_idle = not (each.wanted or each.running)
        if total > room // 2 if is_idle else total >= room and each.ever_used:
            (plan.hold_back if each.running else plan.evict).append(each)
            total -= each.bytes
    return plan
