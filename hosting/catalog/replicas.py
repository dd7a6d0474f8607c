"""Chooses the hosts that keep a model loaded. No I/O.

- A copy stays where it is for as long as its host can serve it, since moving one costs a load and its caches.
- A new copy goes where the model is loaded already, or else its base, or else where the most memory is left.
- A host that failed to load the model is chosen last. It is still chosen, so that it tries again.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hosting.catalog.models import ServedModel
from hosting.catalog.plan import Plan
from inference.bases import base_of, holds_base
from inference.eligibility import eligible_hosts, obstacles_for
from inference.problems import JobError
from inference.status import Files, HostStatus


def place_copies(model: ServedModel, hosts: Sequence[HostStatus], catalog: Sequence[ServedModel]) -> Plan:
    plan, served = model.plan, model.served
    spec = served.spec
    if not served.replicas:
        return replace(plan, copies=(), complete=False, shortfall=_missing_from_group(model, hosts))
    allowed = [host for host in hosts if served.may_be_on(host.name)]
    reasons = {name: "is not connected" for name in served.workers if all(h.name != name for h in allowed)}
    obstacles = obstacles_for(spec, allowed, revision=model.served_revision)
    reasons |= {name: obstacle.reason for name, obstacle in obstacles.items()}
    ranks = {}
    for host in (each for each in allowed if each.name not in reasons):
        copy, kept = host.copy_of(spec), _kept_on(host, catalog, besides=model)
        room = host.memory_budget - sum(kept.values())
        is_loaded = copy is not None and not copy.error
        if plan.weights_bytes > room and not is_loaded:
            reasons[host.name] = _too_small(plan.weights_bytes, room, kept)
            continue
        if copy and copy.error:
            reasons[host.name] = f"cannot load it ({copy.error.rstrip('.')})"
        visitors = sum(each.weights_bytes for each in host.models if each.name not in (model.name, *kept))
        ranks[host.name] = (
            host.name in reasons,
            host.name not in plan.copies,
            not is_loaded,
            not holds_base(host, spec),
            visitors - room,
        )
    copies = sorted(ranks, key=lambda name: (ranks[name], name))[: served.replicas]
    working = [name for name in copies if name not in reasons]
    ready = [h for h in allowed if h.name in working and (copy := h.copy_of(spec)) and copy.state == "ready"]
    return replace(
        plan,
        copies=tuple(sorted(copies)),
        complete=len(ready) == served.replicas,
        shortfall=_shortfall(len(working), served.replicas, reasons),
    )


def _missing_from_group(model: ServedModel, hosts: Sequence[HostStatus]) -> str:
    try:
        if (spec := model.served.spec).group:
            eligible_hosts(spec, hosts, revision=model.served_revision)
    except JobError as error:
        return str(error)
    return ""


def _kept_on(host: HostStatus, catalog: Sequence[ServedModel], besides: ServedModel) -> dict[str, int]:
    """The weights of the other models that stay loaded there. One of unknown size still counts.

    A base counts once, and not at all if it is that of the model which is being placed.
    """
    kept, bases = {}, {base_of(besides.served.spec)}
    for other in catalog:
        if other is not besides and other.served.is_kept_on(host.name):
            spec = other.served.spec
            copy, files = host.copy_of(spec), host.files.get(spec.version, Files())
            if host.is_invited_for(other.name) and not files.missing and not (copy and copy.error):
                whole = other.plan.weights_bytes or files.weights_bytes
                share = spec.group and ((copy and copy.weights_bytes) or whole // len(spec.group))
                base = copy.base if copy and copy.state == "ready" else base_of(spec)
                if base and base in bases:
                    whole = copy.weights_bytes if copy and copy.shared_with else 0
                bases.add(base)
                kept[other.name] = share or whole or 1
    return kept


def _too_small(weights: int, room: int, kept: Mapping[str, int]) -> str:
    beside = f" beside {', '.join(kept)}" if kept else ""
    return f"has too little memory ({max(room, 0) / 2**30:.3g} GiB{beside}, for {weights / 2**30:.3g} GiB)"


def _shortfall(working: int, wanted: int, reasons: Mapping[str, str]) -> str:
    if working == wanted:
        return ""
    why = "; ".join(f"{name} {reason}" for name, reason in sorted(reasons.items()))
    return f"Only {working} of {wanted} copies can be kept loaded: {why or 'no other worker is connected'}."
