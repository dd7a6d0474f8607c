"""Takes a model from the version that serves to the one that an admin has asked for. No I/O.

- Requests go to the old version until the switch, and to the new one from then on.
- One host tries the new version first. If it does not load and answer there, the change fails, and the old
  version stays.
- Then it loads on the other hosts that hold the model: at once where both versions fit, and otherwise on one
  host at a time. The last of those keeps the old version until the switch, so that one always serves it.
- A move to other workers keeps the version and its files. It is done once any of them has the model loaded.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from hosting.catalog.models import ServedModel
from hosting.catalog.plan import Change, Plan
from inference.eligibility import eligible_hosts
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus


def advance_change(model: ServedModel, hosts: Sequence[HostStatus]) -> Plan:
    plan, change, new = model.plan, model.plan.change, model.spec
    if change is None or change.failed:
        return plan
    revision = model.served_revision if model.is_moving else None
    try:
        able = eligible_hosts(new, hosts, workers=model.workers, revision=revision)
    except JobError as error:
        return replace(plan, change=Change(change.old, error=str(error)))
    if model.is_moving and any(_serves(model, host) for host in able):
        return replace(plan, change=None)
    trials = {host.name: host.copy_of(new) for host in able if host.name in change.hosts}
    answered = [copy for copy in trials.values() if copy and copy.answered]
    errors = [f"On {name}: {copy.error}" for name, copy in trials.items() if copy and copy.error]
    if errors and not answered:
        return replace(plan, change=Change(change.old, error=errors[0], failed=True))
    further = []
    if answered:
        waiting = [host for host in able if host.name not in trials and _is_due(model, host, answered[0])]
        further = [host for host in waiting if _fits_beside(answered[0], host)]
        if not further and len(answered) + len(errors) >= len(trials):
            if len(waiting) <= 1:
                return _switched(model, answered[0])
            further = waiting[:1]
    elif not trials and all(new.version in host.files for host in able):  # Each has looked at its disk.
        further = [_first_host(model, able)]
    names = sorted([*trials, *(host.name for host in further)])
    old_hosts = (host.name for host in hosts if _serves(model.served, host))
    return replace(plan, change=Change(change.old, tuple(names), tuple(old_hosts)))


def _serves(model: ServedModel, host: HostStatus) -> bool:
    copy = host.copy_of(model.spec)
    is_allowed = host.takes_work and model.may_be_on(host.name) and host.is_invited_for(model.name)
    has_files = model.served_revision in (None, host.revision_of(model.spec))
    return bool(copy and copy.state == "ready" and is_allowed and has_files)


def _first_host(model: ServedModel, able: Sequence[HostStatus]) -> HostStatus:
    """One that is sure to need the model, and has the most room. Its files become those that are served."""
    files = {host.name: host.files[model.spec.version] for host in able}
    holders = Counter(each.revision for each in files.values() if model.spec.folders)
    # An update is for the files that are not yet served, and any other edit is for those that are.
    is_update = model.edition != model.served.edition

    def rank(host: HostStatus) -> tuple[bool, int, bool, bool, int]:
        own = files[host.name]
        has_wanted_files = not model.served_revision or (own.revision != model.served_revision) == is_update
        is_large_enough = (own.weights_bytes or model.plan.weights_bytes) < host.memory_budget
        return (
            has_wanted_files,
            holders[own.revision],
            is_large_enough,
            _holds(model, host),
            _free_bytes(host),
        )

    return max(sorted(able, key=lambda host: host.name), key=rank)


def _is_due(model: ServedModel, host: HostStatus, proven: ModelStatus) -> bool:
    files = host.files.get(model.spec.version)
    has_other_files = model.spec.folders and files and files.revision != proven.revision
    return _holds(model, host) and not has_other_files


def _holds(model: ServedModel, host: HostStatus) -> bool:
    copy = host.copy_of(model.served.spec)
    return model.is_kept_on(host.name) or bool(copy and not (copy.error or copy.spare))


def _fits_beside(proven: ModelStatus, host: HostStatus) -> bool:
    """Where the base is loaded already, the new version needs room only for its adapter."""
    has_base = proven.shared_with and any(each.base == proven.base for each in host.models)
    return (proven.weights_bytes if has_base else proven.all_weights_bytes) <= _free_bytes(host)


def _free_bytes(host: HostStatus) -> int:
    """Prefix caches give way."""
    return host.memory_budget - host.memory_used + sum(each.cache_bytes for each in host.models)


def _switched(model: ServedModel, proven: ModelStatus) -> Plan:
    return Plan(
        copies=model.plan.copies, version=model.spec.version, has_loaded=True, revision=proven.revision
    )
