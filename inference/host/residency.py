"""Decides which models keep their weights in memory when they do not all fit.

Only weights make a model leave. KV and prefix caches come and go, and `allowances` shares them out.

Blocked models are served in the order in which they began to wait. For the first that does not fit, idle
models are evicted, and busy ones are held back until they fall idle. A model that has just loaded keeps a
turn first, or two that do not fit together would do nothing but load.

A model with only flex work comes last in line, takes only memory that nobody uses, and leaves at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from inference.host.tenants import Tenant, ceiling


@dataclass
class Residency:
    promised: list[Tenant] = field(default_factory=list)  # Blocked, and to get what they want, in this order.
    evict: list[Tenant] = field(default_factory=list)
    hold_back: list[Tenant] = field(default_factory=list)  # To get no new jobs, so that they fall idle.


def plan_residency(budget: int, tenants: Sequence[Tenant]) -> Residency:
    plan = Residency()
    hopeful = [tenant for tenant in tenants if tenant.wanted <= ceiling(budget, tenant, tenants)]
    room = budget - sum(tenant.weights for tenant in tenants)  # Once all that now runs has finished.
    unpromised = room
    for_newcomers = room
    making_room = False
    for waiter in sorted(
        (t for t in hopeful if t.blocked), key=lambda t: (not t.busy, t.flex, t.waiting_since)
    ):
        others = [t for t in tenants if t is not waiter]
        in_use = sum(max(t.kv, 0 if t.blocked else t.lack) for t in others) if waiter.flex else 0
        if waiter.lack + in_use <= (unpromised if waiter.ready else min(unpromised, for_newcomers)):
            plan.promised.append(waiter)
            unpromised -= waiter.lack
            for_newcomers -= waiter.lack
        elif waiter.busy and waiter.lack > room and not making_room:
            making_room = True
            victims = _victims([t for t in others if not (waiter.flex and t.in_demand)], waiter.lack - room)
            _clear_out(plan, waiter, victims, room)
            # Others may pass it, but not with memory that it counts on.
            for_newcomers += sum(victim.weights for victim in victims) - waiter.lack
    if not making_room:
        plan.evict = _crowding(budget, tenants, hopeful)
    return plan


def _clear_out(plan: Residency, waiter: Tenant, victims: list[Tenant], room: int) -> None:
    due = [victim for victim in victims if not victim.in_turn]
    plan.hold_back = due
    plan.evict = [victim for victim in due if not victim.busy]
    plan.evict += [victim for victim in victims if victim.flex and not waiter.flex]
    if all(victim.blocked and victim.lack > room for victim in victims):
        # Each waits for the other's memory. Nothing of theirs is running, so no work is thrown away.
        plan.evict = victims


def _crowding(budget: int, tenants: Sequence[Tenant], hopeful: Sequence[Tenant]) -> list[Tenant]:
    """Idle models whose memory would let the busy ones run all that they have asked to."""
    wants = {tenant.name: tenant.wanted for tenant in hopeful if tenant.busy and not tenant.flex}
    demand = sum(max(tenant.weights + tenant.kv, wants.get(tenant.name, 0)) for tenant in tenants)
    return _victims([t for t in tenants if not t.busy and not t.in_turn], demand - budget)


def _victims(tenants: Sequence[Tenant], shortfall: int) -> list[Tenant]:
    """Models whose weights cover the shortfall, or none if that cannot be done."""
    candidates = sorted((t for t in tenants if t.weights and not t.pinned), key=_claim_to_stay)
    surplus = sum(candidate.weights for candidate in candidates) - shortfall
    if surplus < 0:
        return []
    victims = []
    for candidate in reversed(candidates):
        if candidate.weights <= surplus:
            surplus -= candidate.weights
        else:
            victims.append(candidate)
    return victims


def _claim_to_stay(tenant: Tenant) -> tuple[bool, bool, bool, float]:
    # Busy models rank by age, which unlike last use does not change while one of them drains.
    return tenant.busy, not tenant.flex, tenant.in_turn, tenant.loaded_at if tenant.busy else tenant.used_at
