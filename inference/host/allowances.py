"""Shares a budget between runners, so that their allowances never add up to more.

Weights come first, then blocked models, running requests, flex ones and prefix caches. What is left is
handed out too, as slack, so that a runner seldom has to ask.
"""

from collections.abc import Mapping, Sequence

from inference.host.tenants import Tenant, ceiling


def plan_allowances(
    budget: int, tenants: Sequence[Tenant], promised: Sequence[Tenant], leaving: int = 0
) -> dict[str, int]:
    """The allowances to change now. `leaving` is what runners on their way out still hold."""
    targets, slack = _targets(budget, tenants, promised)
    if all(_is_content(tenant, targets[tenant.name], slack) for tenant in tenants):
        if all(_is_content(tenant, targets[tenant.name], slack // 2) for tenant in tenants):
            return {}  # Or every change in use would move every allowance.
        # Only slack is uneven, which is no reason to take from replies that are about to grow.
        targets |= {t.name: max(t.allowance, targets[t.name]) for t in tenants if t.running}
    free = budget - leaving - sum(tenant.charge for tenant in tenants)
    changes = {}
    for tenant in (*promised, *(tenant for tenant in tenants if tenant not in promised)):
        granted = min(targets[tenant.name], max(tenant.allowance, tenant.charge + free))
        if tenant in promised and granted < tenant.wanted:
            free = min(free, 0)  # A part is of no use to it, and nobody may take what it is saving up.
        elif (
            tenant.applied == tenant.allowance != granted
        ):  # One at a time, so a confirmation is unambiguous.
            changes[tenant.name] = granted
            free -= max(0, granted - tenant.charge)
    return changes


def _targets(
    budget: int, tenants: Sequence[Tenant], promised: Sequence[Tenant]
) -> tuple[dict[str, int], int]:
    """Where the allowances should end up, and how much of each is slack.

    A target may be less than a runner uses. It then admits nothing until enough of its replies have ended.
    """
    targets = {tenant.name: tenant.weights + (tenant.lack if tenant in promised else 0) for tenant in tenants}
    ready = [tenant for tenant in tenants if tenant.ready]
    kv = {t.name: _kv_demand(t, ceiling(budget, t, tenants)) for t in ready if not t.blocked}
    flex_kv = {t.name: kv.pop(t.name) for t in ready if t.flex and not t.blocked}
    for demands in (kv, flex_kv, {tenant.name: tenant.cache for tenant in ready}):
        for name, share in _fair_shares(budget - sum(targets.values()), demands).items():
            targets[name] += share
    slack = max(0, budget - sum(targets.values())) // max(1, len(ready))
    for tenant in ready:
        targets[tenant.name] += slack
    return targets, slack


def _kv_demand(tenant: Tenant, most: int) -> int:
    return max(tenant.kv, min(tenant.wanted, most) - tenant.weights)


def _fair_shares(amount: int, demands: Mapping[str, int]) -> dict[str, int]:
    """Small demands are met in full, and the large ones split the rest evenly."""
    shares: dict[str, int] = {}
    for name in sorted(demands, key=demands.__getitem__):
        shares[name] = min(demands[name], max(0, amount) // (len(demands) - len(shares)))
        amount -= shares[name]
    return shares


def _is_content(tenant: Tenant, target: int, tolerance: int) -> bool:
    return tenant.allowance >= max(target - tolerance, min(target, tenant.wanted))
