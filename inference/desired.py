"""What a host should hold. A gateway says all of it in one message, and the host works towards that.

A desired state replaces the one before, so it may be sent twice, or lost and sent again, with no harm. It is
derived from the database, so every gateway sends a host the same.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from inference.jobs import ModelSpec
from inference.status import HostStatus

Residency = Literal["on_demand", "warm", "pinned", "spare", "trial"]


class DesiredModel(Struct, frozen=True, omit_defaults=True):
    """One version of a registered model. Its residency says when it is loaded:

    on_demand: by its first job. It is unloaded when it has long been idle, or another model needs the memory.
    warm:      as on demand, but once in each generation it is loaded without waiting for a job.
    pinned:    always.
    spare:     as on demand, but it is unloaded soon, since other hosts keep the model's replicas.
    trial:     at once, and it must then answer a short request. It is the successor of another version.
    """

    spec: ModelSpec
    residency: Residency = "on_demand"
    # Rises whenever an admin asks for a load or an unload. A new one forgets that an earlier load failed.
    generation: int = 0
    unload_older: bool = False  # A runner from an earlier generation goes, once it has no jobs.
    # While it gives way to its successor here, its jobs are declined, since another host has it loaded.
    is_elsewhere: bool = False


class DesiredState(Struct, frozen=True, array_like=True, tag=True):
    """A runner whose spec is not listed goes once it has no jobs.

    While a model is being changed it is listed twice: first as it is served, and then as it is to be.
    """

    models: tuple[DesiredModel, ...] = ()
    ended_caches: tuple[str, ...] = ()  # Holders of prefix scopes. Nothing of theirs is kept, ever again.


# Gives each host its desired state. A backend keeps it, so that a worker that joins need not wait to be told.
Placement = Callable[[HostStatus], DesiredState]
