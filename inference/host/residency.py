"""Decides which models keep their weights in memory when they do not all fit.

- A model is evicted only for its weights. KV and prefix caches are shared out by `allowances`.
- A pinned model is never evicted. Nor is one that is generating, unless all its work is flex.
- Blocked models are served in the order in which they began to wait. For the first that does not fit, idle
  models are evicted, and busy ones get no new jobs until they fall idle.
- A model that has just loaded keeps a time slice first, or two that do not fit together would only load.
- A model with only flex work comes last, takes only memory that nobody uses, and is evicted at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from inference.host.usage import RunnerUsage, ceiling


@dataclass
class ResidencyPlan:
    promised: list[RunnerUsage] = field(default_factory=list)  # Blocked, and to be served in this order.
    evict: list[RunnerUsage] = field(default_factory=list)
    hold_back: list[RunnerUsage] = field(default_factory=list)  # To get no new jobs, so that they fall idle.


def plan_residency(budget: int, runners: Sequence[RunnerUsage]) -> ResidencyPlan:
    plan = ResidencyPlan()
    satisfiable = [runner for runner in runners if runner.wanted <= ceiling(budget, runner, runners)]
    room = budget - sum(runner.weights for runner in runners)  # Once all that now runs has finished.
    unpromised = room
    for_newcomers = room
    making_room = False
    for waiter in sorted(
        (r for r in satisfiable if r.blocked), key=lambda r: (not r.busy, r.flex, r.waiting_since)
    ):
        others = [r for r in runners if r is not waiter]
        in_use = sum(max(r.kv, 0 if r.blocked else r.extra_needed) for r in others) if waiter.flex else 0
        if waiter.extra_needed + in_use <= (unpromised if waiter.ready else min(unpromised, for_newcomers)):
            plan.promised.append(waiter)
            unpromised -= waiter.extra_needed
            for_newcomers -= waiter.extra_needed
        elif waiter.busy and waiter.extra_needed > room and not making_room:
            making_room = True
            victims = _victims(
                [r for r in others if not (waiter.flex and r.in_demand)], waiter.extra_needed - room
            )
            _make_room(plan, waiter, victims, room)
            # Others may pass it, but not with memory that it counts on.
            for_newcomers += sum(victim.weights for victim in victims) - waiter.extra_needed
    if not making_room:
        plan.evict = _idle_in_the_way(budget, runners, satisfiable)
    return plan


def _make_room(plan: ResidencyPlan, waiter: RunnerUsage, victims: list[RunnerUsage], room: int) -> None:
    due = [victim for victim in victims if not victim.in_time_slice]
    plan.hold_back = due
    plan.evict = [victim for victim in due if not victim.busy]
    plan.evict += [victim for victim in victims if victim.flex and not waiter.flex]
    if all(victim.blocked and victim.extra_needed > room for victim in victims):
        # Each waits for the other's memory. Nothing of theirs is running, so no work is thrown away.
        plan.evict = victims


def _idle_in_the_way(
    budget: int, runners: Sequence[RunnerUsage], satisfiable: Sequence[RunnerUsage]
) -> list[RunnerUsage]:
    """Idle models whose memory would let the busy ones run all that they have asked to."""
    wants = {runner.name: runner.wanted for runner in satisfiable if runner.busy and not runner.flex}
    demand = sum(max(runner.weights + runner.kv, wants.get(runner.name, 0)) for runner in runners)
    return _victims([r for r in runners if not r.busy and not r.in_time_slice], demand - budget)


def _victims(runners: Sequence[RunnerUsage], shortfall: int) -> list[RunnerUsage]:
    """Models whose weights cover the shortfall, or none if that cannot be done."""
    candidates = sorted((r for r in runners if r.weights and not r.pinned), key=_eviction_order)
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


def _eviction_order(runner: RunnerUsage) -> tuple[bool, bool, bool, float]:
    # Busy models rank by age, which unlike last use does not change while one of them drains.
    return (
        runner.busy,
        not runner.flex,
        runner.in_time_slice,
        runner.loaded_at if runner.busy else runner.used_at,
    )
