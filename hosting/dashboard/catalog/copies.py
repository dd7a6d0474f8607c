"""Where each model is loaded, as its pages show it."""

from typing import NamedTuple

from django.conf import settings
from msgspec.structs import replace

from hosting.catalog.models import ServedModel
from hosting.catalog.problems import ModelProblem, problems_of
from hosting.gateway.service import gateway
from inference.eligibility import NOT_CONNECTED, obstacles_for
from inference.status import HostStatus, ModelStatus
from inference.upstream.service import Service, ServiceError


class GroupMember(NamedTuple):
    name: str
    host: HostStatus | None
    copy: ModelStatus | None
    obstacle: str


class ModelCopies(NamedTuple):
    """Where a model is."""

    model: ServedModel
    copies: list[tuple[str, ModelStatus]]  # By host.
    missing_on: list[str]  # Hosts without its folder.
    members: list[GroupMember]  # If it is split.
    other_copies: list[tuple[str, ModelStatus]]  # Those that are no share of that group.

    @property
    def is_loaded(self) -> bool:
        return any(status.state != "failed" and not status.unloading for _, status in self.copies)

    @property
    def problems(self) -> list[ModelProblem]:
        return list(problems_of(self.model))

    @property
    def key_problem(self) -> str:
        """Of an outside model. Only a gateway can tell, since the key is in its environment."""
        try:
            Service(self.model.upstream, self.model.key_env).read_key([settings.SECRET_KEY])
        except ServiceError as error:
            return str(error)
        return ""

    @property
    def open_requests(self) -> int:
        return sum(status.running + status.waiting for _, status in self.copies)


def placement(model: ServedModel, hosts: list[HostStatus]) -> ModelCopies:
    versions = ("", model.spec.version, model.served.spec.version)
    copies = [
        # A host hears of an edit a moment after it is saved.
        (host.name, replace(status, outdated=status.outdated or status.version not in versions))
        for host in hosts
        for status in host.models
        if status.name == model.name
    ]
    missing_on = [host.name for host in hosts if model.name in host.missing_models]
    members = _members(model, hosts)
    others = [each for each in copies if each[1].version != model.served.spec.version]
    return ModelCopies(model, copies, missing_on, members, others if members else copies)


def _members(model: ServedModel, hosts: list[HostStatus]) -> list[GroupMember]:
    spec = model.served.spec
    connected = {host.name: host for host in hosts if host.name in spec.group}
    obstacles = obstacles_for(spec, [*connected.values()], revision=model.served_revision)
    return [
        GroupMember(name, host, host.copy_of(spec), obstacles[name].reason if name in obstacles else "")
        if (host := connected.get(name))
        else GroupMember(name, None, None, NOT_CONNECTED.reason)
        for name in spec.group
    ]


def placements() -> list[ModelCopies]:
    hosts = gateway.hosts()
    return [placement(model, hosts) for model in ServedModel.objects.prefetch_related("aliases")]
