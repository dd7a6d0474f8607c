"""Brings each model's stored plan up to date with what the hosts say. Every gateway does this, in turn.

Plans follow from the stored ones and the hosts' statuses alone. They are first worked out with no lock, and
nearly always come out as they were. Only if one differs are they worked out again under the lock, and saved.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

import msgspec
from django.db import transaction
from msgspec.structs import replace

from hosting.audit.models import Entry
from hosting.catalog.commits import is_on_hub
from hosting.catalog.models import ServedModel
from hosting.catalog.models.changes import version_values
from hosting.catalog.plan import Change, Plan
from hosting.catalog.replicas import place_copies
from hosting.catalog.rollout import advance_change
from hosting.core.editing import values_of
from hosting.core.environment import fleet_settings
from hosting.core.rows import lock_edits
from hosting.workers.models import Worker
from hosting.workers.roster import seen_within, storable_status
from inference.checkpoints import COMMIT, named_commit
from inference.eligibility import eligible_hosts
from inference.kinds import KINDS
from inference.problems import JobError
from inference.status import Files, HostStatus
from inference.traits import Traits

# A host that another gateway has seen this lately still counts, or the two would undo each other's plans.
GRACE = timedelta(seconds=3)
PLANNED_FIELDS = ("stored_plan", "commits", "kind", "reported")


def replan(live: Sequence[HostStatus] | None) -> list[ServedModel]:
    """Returns the local models. If `live` is None, nobody knows who is connected, and the plans stand."""
    catalog = list(ServedModel.local())
    if live is None:
        return catalog
    others = seen_within(GRACE).exclude(name__in=[host.name for host in live])
    hosts = sorted([*map(storable_status, live), *(row.status for row in others)], key=lambda host: host.name)
    known = set(Worker.objects.filter(revoked_at=None).values_list("name", flat=True))
    if not _plan_all(catalog, hosts, known):
        return catalog
    with transaction.atomic():
        lock_edits()
        catalog = list(ServedModel.local())
        for model, before in _plan_all(catalog, hosts, known):
            ServedModel.objects.filter(pk=model.pk).update(**values_of(model, PLANNED_FIELDS))
            _record_outcome(model, before)
    return catalog


def outline(hosts: Sequence[HostStatus]) -> object:
    """The part of their statuses that makes it worth planning again at once."""
    return [
        (host.instance, host.takes_work, host.files, [(x.version, x.state, x.answered) for x in host.models])
        for host in hosts
    ]


def _plan_all(
    catalog: Sequence[ServedModel], hosts: Sequence[HostStatus], known: Collection[str]
) -> list[tuple[ServedModel, Plan]]:
    """Changes the models in memory. Returns those that now differ, each with the plan that it had."""
    changed = []
    # The largest first, since the small ones fit into what is left.
    for model in sorted(catalog, key=lambda model: -model.plan.weights_bytes):
        plan, facts = model.plan, _facts(model)
        # What a worker says counts only for the models that it may serve.
        named = (host for host in hosts if model.may_be_on(host.name) or model.served.may_be_on(host.name))
        heard = [host for host in named if host.is_invited_for(model.name)]
        _pin_commits(model, heard)
        _note_traits(model, heard)
        model.plan = advance_change(model, hosts)
        away = set(known).difference(host.name for host in hosts)
        model.plan = _with_facts(model, heard, away)
        model.plan = place_copies(model, hosts, catalog)
        if (model.plan, _facts(model)) != (plan, facts):
            changed.append((model, plan))
    return changed


def _facts(model: ServedModel) -> tuple[Any, ...]:
    return model.commits, model.kind, model.reported


def _pin_commits(model: ServedModel, hosts: Sequence[HostStatus]) -> None:
    """A source that could not be resolved when it was registered takes the commit that most hosts have."""
    spec = model.spec
    unresolved = [source for source in spec.sources if is_on_hub(source) and not named_commit(source)]
    if spec.trust_remote_code and fleet_settings.redis_url:  # No worker may choose the code that others run.
        unresolved = [source for source in unresolved if source != spec.source]
    found = Counter(
        (source, commit)
        for host in hosts
        for source, commit in host.files.get(spec.version, Files()).commits.items()
        if source in unresolved and COMMIT.fullmatch(commit)
    )
    if not found:
        return
    is_loaded = any((copy := host.copy_of(spec)) and copy.state == "ready" for host in hosts)
    if is_loaded and not model.plan.change:
        model.plan = replace(model.plan, change=Change(version_values(model)))
    elif change := model.plan.change:  # The hosts that were trying it must begin again.
        model.plan = replace(model.plan, change=replace(change, hosts=()))
    model.commits = model.commits | dict(pair for pair, _ in reversed(found.most_common()))


def _note_traits(model: ServedModel, hosts: Sequence[HostStatus]) -> None:
    """A gateway may never see a model's files."""
    copies = [copy for host in hosts if (copy := host.copy_of(model.spec)) and copy.kind in KINDS]
    if copy := max(copies, key=lambda copy: copy.state == "ready", default=None):
        model.kind = copy.kind if copy.on_trial else model.kind or copy.kind
        if copy.context_length:
            traits = Traits(copy.context_length, copy.reasons, copy.fills_gaps, bool(copy.tool_warning))
            model.reported = msgspec.to_builtins(traits)


def _with_facts(model: ServedModel, hosts: Sequence[HostStatus], away: Collection[str]) -> Plan:
    spec = model.served.spec
    plan = replace(model.plan.of_version(spec.version), cannot_be_served=_cannot_be_served(model, hosts))
    if ready := [copy for host in hosts if (copy := host.copy_of(spec)) and copy.state == "ready"]:
        sizes = [copy.all_weights_bytes for copy in ready]
        if len(ready) >= len(spec.group):
            plan = replace(plan, has_loaded=True, weights_bytes=sum(sizes) if spec.group else min(sizes))
    if not (spec.folders and fleet_settings.redis_url):
        return replace(plan, revision="", revisions={})
    # A worker that is away still counts, so that its absence does not change a model's weights.
    unheard = {*away, *(host.name for host in hosts if spec.version not in host.files)}
    revisions = {name: each for name, each in plan.revisions.items() if name in unheard}
    revisions |= {host.name: revision for host in hosts if (revision := host.revision_of(spec))}
    revisions = {name: each for name, each in revisions.items() if model.served.may_be_on(name)}
    if plan.revision not in revisions.values():
        loaded = [copy.revision for copy in ready if copy.revision]
        candidates = Counter(loaded or sorted(revisions.values()))
        plan = replace(plan, revision=max(candidates, key=candidates.__getitem__, default=""))
    return replace(plan, revisions=revisions)


def _cannot_be_served(model: ServedModel, hosts: Sequence[HostStatus]) -> bool:
    spec = model.served.spec
    try:
        able = eligible_hosts(spec, hosts, workers=model.served.workers, revision=model.served_revision)
    except JobError:
        return any(host.takes_work for host in hosts)
    return all((copy := host.copy_of(spec)) and copy.error and copy.state != "ready" for host in able)


def _record_outcome(model: ServedModel, before: Plan) -> None:
    change = model.plan.change
    if before.change and not change:
        Entry.objects.record("switch", "model", model, note=f"It is now served {model.origin}.")
    elif before.change and change and change.failed and not before.change.failed:
        Entry.objects.record("switch_failed", "model", model, note=change.error)
