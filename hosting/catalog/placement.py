"""What each host should hold, as the database says it. Every gateway hands the same down to its backend."""

from collections.abc import Iterable, Sequence

from django.db.models import F, Value
from django.db.models.functions import Greatest
from django.utils import timezone
from msgspec.structs import replace

from hosting.catalog.models import ServedModel
from inference.desired import DesiredModel, DesiredState, Placement, Residency
from inference.eligibility import eligible_hosts
from inference.fleet.routing import host_to_load_on
from inference.status import HostStatus


def placement_of(models: Iterable[ServedModel], ended_caches: tuple[str, ...] = ()) -> Placement:
    rows = [(_desired(model), model.warm_on) for model in models]

    def desired_state(host: HostStatus) -> DesiredState:
        return DesiredState(
            tuple(
                replace(each, residency="warm")
                if warm_on == host.instance and each.residency == "on_demand"
                else each
                for each, warm_on in rows
            ),
            ended_caches,
        )

    return desired_state


def request_load(model: ServedModel, hosts: Sequence[HostStatus]) -> None:
    """On the host that its first job would go to. Raises JobError if none can serve it."""
    _begin_generation(model, warm_on=host_to_load_on(model.spec, eligible_hosts(model.spec, hosts)).instance)


def request_unload(model: ServedModel) -> None:
    """On every host. A pinned model then loads again, so this restarts it."""
    _begin_generation(model, warm_on=None)


def _desired(model: ServedModel) -> DesiredModel:
    residency: Residency = "pinned" if model.pinned else "on_demand"
    return DesiredModel(model.spec, residency, model.generation, unload_older=model.warm_on is None)


def _begin_generation(model: ServedModel, warm_on: str | None) -> None:
    # The time keeps it rising when a model is removed and added again, or a backup is restored.
    generation = Greatest(F("generation") + 1, Value(int(timezone.now().timestamp())))
    ServedModel.objects.filter(pk=model.pk).update(generation=generation, warm_on=warm_on)
