"""Shares a host's memory budget between its runners. Each gets an allowance: the most that it may hold.

- The allowances never add up to more than the budget. Memory that is taken from one runner goes to another
  only after the first has confirmed that it has let go.
- Weights come first, then models that are blocked for memory, running requests, flex ones and prefix caches.
- What is left is handed out too, as slack, so that a runner seldom has to ask.
"""

from collections.abc import Mapping, Sequence

from inference.host.usage import RunnerUsage, ceiling


def plan_allowances(
    budget: int, runners: Sequence[RunnerUsage], promised: Sequence[RunnerUsage], leaving: int = 0
) -> dict[str, int]:
    """The allowances to change now. `leaving` is what runners on their way out still hold."""
    targets, slack = _targets(budget, runners, promised)
    if all(_is_satisfied(runner, targets[runner.name], slack) for runner in runners):
        if all(_is_satisfied(runner, targets[runner.name], slack // 2) for runner in runners):
            return {}  # Or every change in use would move every allowance.
        # Only slack is uneven, which is no reason to take from replies that are about to grow.
        targets |= {r.name: max(r.allowance, targets[r.name]) for r in runners if r.running}
    free = budget - leaving - sum(runner.reserved for runner in runners)
    changes = {}
    for runner in (*promised, *(runner for runner in runners if runner not in promised)):
        granted = min(targets[runner.name], max(runner.allowance, runner.reserved + free))
        if runner in promised and granted < runner.wanted:
            free = min(free, 0)  # A part is of no use to it, and nobody may take what it is saving up.
        elif (
            runner.applied == runner.allowance != granted
        ):  # One at a time, so a confirmation is unambiguous.
            changes[runner.name] = granted
            free -= max(0, granted - runner.reserved)
    return changes


def _targets(
    budget: int, runners: Sequence[RunnerUsage], promised: Sequence[RunnerUsage]
) -> tuple[dict[str, int], int]:
    """Where the allowances should end up, and how much of each is slack.

    A target may be less than a runner uses. It then admits nothing until enough of its replies have ended.
    """
    targets = {
        runner.name: runner.weights + (runner.extra_needed if runner in promised else 0) for runner in runners
    }
    ready = [runner for runner in runners if runner.ready]
    kv = {r.name: _kv_demand(r, ceiling(budget, r, runners)) for r in ready if not r.blocked}
    flex_kv = {r.name: kv.pop(r.name) for r in ready if r.flex and not r.blocked}
    for demands in (kv, flex_kv, {runner.name: runner.cache for runner in ready}):
        for name, share in _fair_shares(budget - sum(targets.values()), demands).items():
            targets[name] += share
    slack = max(0, budget - sum(targets.values())) // max(1, len(ready))
    for runner in ready:
        targets[runner.name] += slack
    return targets, slack


def _kv_demand(runner: RunnerUsage, most: int) -> int:
    return max(runner.kv, min(runner.wanted, most) - runner.weights)


def _fair_shares(amount: int, demands: Mapping[str, int]) -> dict[str, int]:
    """Small demands are met in full, and the large ones split the rest evenly."""
    shares: dict[str, int] = {}
    for name in sorted(demands, key=demands.__getitem__):
        shares[name] = min(demands[name], max(0, amount) // (len(demands) - len(shares)))
        amount -= shares[name]
    return shares


def _is_satisfied(runner: RunnerUsage, target: int, tolerance: int) -> bool:
    return runner.allowance >= max(target - tolerance, min(target, runner.wanted))
