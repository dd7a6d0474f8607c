"""What the memory policy knows of a runner. The policy itself is pure: no clock, no process, no state."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class RunnerUsage:
    """Sizes are in bytes."""

    name: str  # The version of one of its models, which no other runner of the host has.
    weights: int = 0  # Held, or set aside for a load that has been allowed.
    kv: int = 0
    cache: int = 0
    wanted: int = 0  # The whole allowance that it asks for, or 0.
    allowance: int = 0  # The latest one sent.
    applied: int = 0  # The latest one that it has confirmed.

    ready: bool = True
    pinned: bool = False
    busy: bool = False  # It has jobs, or somebody asked for it to be loaded.
    running: bool = False
    in_time_slice: bool = False  # It has only just loaded, so evicting it now would be thrashing.
    flex: bool = False  # It has jobs, and all of them are flex.
    lately_in_demand: bool = False  # A job that was not flex has just ended.

    loaded_at: float = 0
    used_at: float = 0
    waiting_since: float = 0  # When a job last started. Loading does not count, or it could be all it does.

    @property
    def reserved(self) -> int:
        """The most that it may hold now. A smaller allowance frees nothing until it has been obeyed."""
        return max(self.allowance, self.applied, self.weights + self.kv + self.cache)

    @property
    def blocked(self) -> bool:
        """It can do nothing until it gets more memory."""
        return self.wanted > 0 and not self.running

    @property
    def in_demand(self) -> bool:
        """Flex work must leave it alone."""
        return self.lately_in_demand or (self.busy and not self.flex)

    @property
    def extra_needed(self) -> int:
        """What it asks for beyond the weights that it has."""
        return max(0, self.wanted - self.weights)


def ceiling(budget: int, runner: RunnerUsage, runners: Iterable[RunnerUsage]) -> int:
    """The most that the runner could get: everything but the weights of other pinned models."""
    return budget - sum(other.weights for other in runners if other.pinned and other.name != runner.name)
