"""Which hosts can serve a model, and why the others cannot.

This is judged from statuses alone. So routing, a host's own admission, the dashboard and `russet doctor` all
ask here, and give the same reasons.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from inference.problems import JobError
from inference.status import HostStatus
from inference.version import MISMATCH_HINT, PROTOCOL_VERSION, describe_mismatch

MAX_NAMED_HOSTS = 8


class Obstacle(NamedTuple):
    reason: str  # It follows the host's name.
    hint: str = ""


MISSING_FOLDER = Obstacle(
    "lacks the model's folder", "An admin must restore the folder, or correct the source."
)


def eligible_hosts(
    model: str,
    hosts: Sequence[HostStatus],
    capability: str | None = None,
    *,
    declined: Collection[str] = (),
    silent: Collection[str] = (),
) -> list[HostStatus]:
    """Raises JobError, with each host's reason, if there is none.

    `declined` and `silent` name the hosts that the caller has already found wanting.
    """
    if not hosts:
        raise JobError("unavailable", "No worker is connected. Start one with `russet worker`.")
    weights = weights_of(model, hosts)
    obstacles: dict[str, Obstacle] = {}
    for host in hosts:
        if obstacle := _obstacle(host, model, capability, weights):
            obstacles[host.name] = obstacle
        elif host.name in silent:
            obstacles[host.name] = Obstacle("has stopped answering")
        elif host.name in declined:
            obstacles[host.name] = Obstacle("has declined this request")
    if eligible := [host for host in hosts if host.name not in obstacles]:
        return eligible
    named = list(obstacles.items())[:MAX_NAMED_HOSTS]
    reasons = "; ".join(f"{name} {obstacle.reason}" for name, obstacle in named)
    hints = dict.fromkeys(obstacle.hint for _, obstacle in named if obstacle.hint)
    raise JobError("unavailable", " ".join([f"No worker can serve {model} now: {reasons}.", *hints]))


def weights_of(model: str, hosts: Sequence[HostStatus]) -> int:
    """In bytes, or 0 until some host has begun to load it."""
    return max(
        (each.weights_bytes for host in hosts for each in host.models if each.name == model), default=0
    )


def _obstacle(host: HostStatus, model: str, capability: str | None, weights: int) -> Obstacle | None:
    if host.protocol != PROTOCOL_VERSION:
        return Obstacle(describe_mismatch(host.protocol, host.version), MISMATCH_HINT)
    if host.only_models and model not in host.only_models:
        return Obstacle("serves other models", "Start a worker that serves it.")
    if model in host.missing_models:
        return MISSING_FOLDER
    if capability and capability not in host.capabilities:
        return Obstacle(f"needs the extra russet[full] for {capability}", "Run `make install` there.")
    if host.drained:
        return Obstacle("is drained for maintenance", "Try again later.")
    if host.draining:
        return Obstacle("is shutting down", "Try again shortly.")
    # A host that has tried the model knows better than an estimate from another machine.
    if weights > host.memory_budget and all(each.name != model for each in host.models):
        return Obstacle("has too little memory")
    return None
