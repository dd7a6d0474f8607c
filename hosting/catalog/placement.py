"""What each host should hold, as the database says it. Every gateway hands the same down to its backend."""

from collections.abc import Iterable, Sequence

from django.db.models import F, Value
from django.db.models.functions import Greatest
from django.utils import timezone
from msgspec.structs import replace

from hosting.catalog.models import ServedModel
from inference.capabilities import BY_KIND
from inference.desired import DesiredModel, DesiredState, Placement, Residency
from inference.eligibility import eligible_hosts, needed_to_load
from inference.fleet.routing import host_to_load_on
from inference.status import HostStatus


def placement_of(models: Iterable[ServedModel], ended_caches: tuple[str, ...] = ()) -> Placement:
    rows = [(model, model.plan, model.served) for model in models]

    def desired_state(host: HostStatus) -> DesiredState:
        desired = []
        for model, plan, served in rows:
            each = DesiredModel(
                served.spec, _residency(served, host), model.generation, model.warm_on is None
            )
            change = plan.change if plan.change and not plan.change.failed else None
            if served.may_be_on(host.name):
                desired.append(replace(each, is_elsewhere=bool(change and {*change.old_hosts} - {host.name})))
            if change and host.name in change.hosts:
                desired.append(replace(each, spec=model.spec, residency="trial"))
            elif (
                change
                and model.may_be_on(host.name)
                and not (model.is_moving and served.may_be_on(host.name))
            ):
                desired.append(replace(each, spec=model.spec, residency="on_demand"))
        return DesiredState(tuple(desired), ended_caches)

    return desired_state


def request_load(model: ServedModel, hosts: Sequence[HostStatus]) -> None:
    """On the host that its first job would go to. Raises JobError if none can serve it."""
    served = model.served
    able = eligible_hosts(served.spec, hosts, workers=served.workers, revision=served.served_revision)
    keepers = [host for host in able if served.is_kept_on(host.name)]
    _begin_generation(model, warm_on=host_to_load_on(served.spec, keepers or able).instance)


def request_unload(model: ServedModel) -> None:
    """On every host. A model that is kept loaded then loads again, so this restarts it."""
    _begin_generation(model, warm_on=None)


def _residency(model: ServedModel, host: HostStatus) -> Residency:
    needed = BY_KIND.get(model.kind) or needed_to_load(model.spec, [host])
    if needed and needed not in host.capabilities:
        return "on_demand"  # And no job is sent there.
    if model.is_kept_on(host.name):
        return "pinned"
    if model.replicas:
        return "spare" if model.plan.complete else "on_demand"
    return "warm" if model.warm_on == host.instance else "on_demand"


def _begin_generation(model: ServedModel, warm_on: str | None) -> None:
    # The time keeps it rising when a model is removed and added again, or a backup is restored.
    generation = Greatest(F("generation") + 1, Value(int(timezone.now().timestamp())))
    ServedModel.objects.filter(pk=model.pk).update(generation=generation, warm_on=warm_on)
