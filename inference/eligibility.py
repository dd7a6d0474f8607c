"""Which hosts can serve a model, and why the others cannot.

This is judged from statuses alone. So routing, a host's own admission, the dashboard and `russet doctor` all
ask here, and give the same reasons.
"""

import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

from inference.addresses import is_loopback
from inference.capabilities import BY_KIND
from inference.jobs import ModelSpec
from inference.problems import JobError
from inference.status import Files, HostStatus
from inference.version import MISMATCH_HINT, PROTOCOL_VERSION, describe_mismatch

MAX_NAMED_HOSTS = 8


class Obstacle(NamedTuple):
    reason: str  # It follows the host's name.
    hint: str = ""


MISSING_FOLDER = Obstacle(
    "lacks the model's folder", "An admin must restore the folder, or correct the source."
)
NOT_CONNECTED = Obstacle("is not connected", "Start it, or let the model use other workers.")
NO_LINK = Obstacle(
    "has no link address",
    "Workers on different machines each need RUSSET_LINK_ADDRESS, on a network that only they can reach.",
)


def eligible_hosts(
    model: ModelSpec,
    hosts: Sequence[HostStatus],
    capability: str | None = None,
    *,
    workers: Collection[str] = (),
    revision: str | None = None,
    declined: Collection[str] = (),
    silent: Collection[str] = (),
) -> list[HostStatus]:
    """Raises JobError, with each host's reason, if there is none.

    Given `workers`, only those count. Given a `revision`, so do only hosts that may have those files.
    `declined` and `silent` name the hosts that the caller has already found wanting.
    A split model's group counts as its leader, and only if none of its workers has an obstacle.
    """
    if not hosts:
        raise JobError(
            "unavailable", "No worker is connected. Start one, or invite one with `russet workers invite`."
        )
    workers = model.group or workers
    hosts = [host for host in hosts if not workers or host.name in workers]
    obstacles = obstacles_for(model, hosts, capability, revision=revision)
    for host in (each for each in hosts if each.name not in obstacles):
        if host.name in silent:
            obstacles[host.name] = Obstacle("has stopped answering")
        elif host.name in declined:
            obstacles[host.name] = Obstacle("has declined this request")
    eligible = [host for host in hosts if host.name not in obstacles]
    if model.group and len(eligible) == len(model.group):
        return [host for host in eligible if host.name == model.group[0]]
    if eligible and not model.group:
        return eligible
    obstacles |= dict.fromkeys(sorted({*workers} - {host.name for host in hosts}), NOT_CONNECTED)
    named = sorted(obstacles.items())[:MAX_NAMED_HOSTS]
    reasons = "; ".join(f"{name} {obstacle.reason}" for name, obstacle in named)
    hints = dict.fromkeys(obstacle.hint for _, obstacle in named if obstacle.hint)
    opening = (
        f"The model {model.name} needs every worker of its group"
        if model.group
        else f"No worker can serve {model.name} now"
    )
    raise JobError("unavailable", " ".join([f"{opening}: {reasons}.", *hints]))


def obstacles_for(
    model: ModelSpec, hosts: Sequence[HostStatus], capability: str | None = None, *, revision: str | None
) -> dict[str, Obstacle]:
    """By the name of each host that cannot serve it."""
    weights, capability = weights_of(model, hosts), capability or needed_to_load(model, hosts)
    found = ((host.name, _obstacle(host, model, capability, revision, weights)) for host in hosts)
    obstacles = {name: obstacle for name, obstacle in found if obstacle}
    return dict.fromkeys(_unlinked(model, hosts), NO_LINK) | obstacles if model.group else obstacles


def split_hint(model: ModelSpec, workers: Sequence[str] = ()) -> str:
    """The cure for a model that fits no single host."""
    names = ",".join(workers) if len(workers) > 1 else "A,B"
    command = ["russet", "models", "add", model.name, model.source, "--workers", names, "--split", "pipeline"]
    return f"In a fleet, several workers can serve it together: `{shlex.join(command)}`."


def weights_of(model: ModelSpec, hosts: Sequence[HostStatus]) -> int:
    """In bytes, or 0 until some host has begun to load it."""
    return max((copy.all_weights_bytes for host in hosts if (copy := host.copy_of(model))), default=0)


def needed_to_load(model: ModelSpec, hosts: Sequence[HostStatus]) -> str | None:
    """The capability that its kind needs, once any host has seen its files."""
    kinds = (files.kind for host in hosts if (files := host.files.get(model.version)) and files.kind)
    return BY_KIND.get(next(kinds, ""))


def _unlinked(model: ModelSpec, hosts: Sequence[HostStatus]) -> list[str]:
    """The workers of its group that would listen on loopback, although others are on another machine."""
    members = [host for host in hosts if host.name in model.group and host.peer_address]
    if len({is_loopback(host.peer_address) or host.peer_address for host in members}) < 2:
        return []
    return [host.name for host in members if not host.link_address or is_loopback(host.link_address)]


def _obstacle(
    host: HostStatus, model: ModelSpec, capability: str | None, revision: str | None, weights: int
) -> Obstacle | None:
    if host.protocol != PROTOCOL_VERSION:
        return Obstacle(describe_mismatch(host.protocol, host.version), MISMATCH_HINT)
    if not host.is_invited_for(model.name):
        return Obstacle("serves other models", "`russet workers set` changes what a worker may serve.")
    # The list of names may be about another version. One that it has yet to look for is worth a try.
    if host.files.get(model.version, Files()).missing if host.files else model.name in host.missing_models:
        return MISSING_FOLDER
    if revision and host.revision_of(model) not in ("", revision):
        hint = f"An admin must make the folders alike, or run `russet models update {model.name}`."
        return Obstacle("has another revision of the model's files", hint)
    if capability and capability not in host.capabilities:
        return Obstacle(f"needs the extra russet[full] for {capability}", "Run `make install` there.")
    if host.drained:
        return Obstacle("is drained for maintenance", "Try again later.")
    if host.draining:
        return Obstacle("is shutting down", "Try again shortly.")
    # A host that has tried the model knows better than an estimate from another machine.
    if weights > host.memory_budget and not (host.copy_of(model) or model.group):
        return Obstacle("has too little memory", split_hint(model))
    return None
