"""A split model on one of its hosts. The first worker of its group leads, and the others follow.

A worker's `Groups` carries what these say to each other. These hold:

- The leader alone gets jobs, and alone decides when the group starts and when it has been idle too long.
- A rank's runner belongs to one start of the group. When any rank ends they all do, and all are started anew,
  since MLX cannot mend a ring.
- Each rank's share is an ordinary runner to its host's memory. A follower is as busy as its leader, and a
  host that needs its memory back holds up the leader's jobs as it would its own.
- A follower whose worker is stopping stays until the leader has heard that, and has no jobs. The leader's
  last word would not do, since it may have begun a reply since.
"""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from inference.events import LossCause
from inference.host.job_limits import JobOwner
from inference.host.model import HostedModel
from inference.host.usage import RunnerUsage
from inference.pipe import Launch, Membership
from inference.status import ModelStatus

logger = logging.getLogger(__name__)

LEAST_STALL_SECONDS = (
    4  # An ordinary step must never pass for a dead link, however short the fleet's silence.
)

Count = Annotated[int, Meta(ge=0, le=100_000)]


class Pulse(Struct, frozen=True, tag=True):
    """What a rank's host tells another, several times a second."""

    jobs: Count = 0
    flex_jobs: Count = 0  # Among those.
    held_back: bool = False
    link_seconds: float = 0
    stopping: bool = False  # A follower's worker is. The leader repeats it, once it has heard.


class Ending(Struct, frozen=True, tag=True):
    """Why a group ends. A `broken` one has lost touch with a worker, and a `failed` one could not load."""

    cause: LossCause | Literal["broken", "failed"]
    reason: Annotated[str, Meta(max_length=2000)]


class Rank(HostedModel):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, in_worker=True)
        self._budget = 0
        self._is_held_back = False
        self._ending: asyncio.Future[Ending] | None = None

    def start(self, member: Membership) -> asyncio.Future[Ending]:
        """Launches this rank's runner. The result says why it has ended."""
        self._ending = asyncio.get_running_loop().create_future()
        super()._launch(Launch(self.spec, self._settings, self._budget, member, in_worker=True))
        self._on_change()
        return self._ending

    def end(self, ending: Ending) -> None:
        """Follows the end of another rank. Caches are saved only if every rank is still there to do so."""
        self._tell(ending)
        if self.runner and ending.cause in ("dropped", "evicted"):
            self.stop(ending.reason, "evicted" if ending.cause == "evicted" else "dropped")
        elif self.runner:
            self._break_off(ending)
        self._on_change()

    def pulse(self, *, stopping: bool = False) -> Pulse:
        owners = list(self.runner.owners.values()) if self.runner else []
        waited = self.runner.heartbeat.link_seconds if self.runner else 0
        return Pulse(len(owners), sum(owner.flex for owner in owners), self._is_held_back, waited, stopping)

    def hear(self, worker: str, pulse: Pulse) -> None:
        raise NotImplementedError

    def advance(self, budget: int, others: Sequence[HostedModel], *, draining: bool, held_back: bool) -> None:
        self._budget = budget
        super().advance(budget, others, draining=draining, held_back=held_back)

    def stop(self, why: str, cause: LossCause = "dropped") -> None:
        self._tell(Ending(cause, why))
        super().stop(why, cause)

    def handle_crash(self, fault: str) -> None:
        if self.runner and self.runner.heartbeat.status.state != "failed":
            self._tell(Ending("crashed", f"its runner {fault}"))
        super().handle_crash(fault)

    def fail(self, error: str) -> None:
        self._tell(Ending("failed", error))
        super().fail(error)

    def _break_off(self, ending: Ending) -> None:
        logger.warning("The group of %s has ended: %s", self.name, ending.reason)
        assert self.runner
        lost = self.runner.losses(
            self._seat, f"The group of {self.name} has ended: {ending.reason}.", "dropped"
        )
        self._retire()
        self._deliver(lost)

    def _tell(self, ending: Ending) -> None:
        """The first cause is the one that the other ranks hear."""
        if self._ending and not self._ending.done():
            self._ending.set_result(ending)


class Leader(Rank):
    def __init__(self, gather: Callable[["Leader"], None], *arguments: Any) -> None:
        """`gather` brings the followers together, and calls `start` or `give_up`, and at last `disband`."""
        super().__init__(*arguments)
        self._gather = gather
        self._has_group = False
        self._pulses: dict[str, Pulse] = {}
        self._why_incomplete = ""
        self._patience = 0.0

    @property
    def forgettable(self) -> bool:
        return super().forgettable and not self._has_group

    def status(self) -> ModelStatus | None:
        status = super().status()
        return status and replace(status, error=status.error or self._why_incomplete)

    def start(self, member: Membership) -> asyncio.Future[Ending]:
        self._why_incomplete, self._patience = "", max(member.patience, LEAST_STALL_SECONDS)
        return super().start(member)

    def give_up(self, reason: str) -> None:
        """A worker cannot be had. That is no failed load: the group starts as soon as the worker is back."""
        message = f"The group of {self.name} cannot start: {reason}."
        if message != self._why_incomplete:
            logger.warning("%s", message)
        self._why_incomplete = message
        self._decline(message, temporary=True)

    def disband(self) -> None:
        self._has_group, self._pulses = False, {}
        self._on_change()

    def pulse(self, *, stopping: bool = False) -> Pulse:
        return super().pulse(stopping=any(each.stopping for each in self._pulses.values()))

    def hear(self, worker: str, pulse: Pulse) -> None:
        before, self._pulses[worker] = self._pulses.get(worker, Pulse()), pulse
        # A rank that computes is not waiting. If all wait, a cable is out or they are out of step.
        waits = [each.link_seconds for each in (self.pulse(), *self._pulses.values())]
        if self.runner and len(waits) == len(self.spec.group) and min(waits) > self._patience:
            self.handle_crash(f"stalled: every rank has waited {min(waits):.0f} s for the link")
            self._on_change()
        elif pulse.held_back != before.held_back:
            self._on_change()

    def advance(self, budget: int, others: Sequence[HostedModel], *, draining: bool, held_back: bool) -> None:
        held_back |= any(each.held_back for each in self._pulses.values())
        super().advance(budget, others, draining=draining, held_back=held_back)

    def _launch(self, launch: Launch) -> None:
        if not self._has_group:
            self._has_group = True
            self._gather(self)

    def _break_off(self, ending: Ending) -> None:
        if ending.cause == "failed":
            self.fail(ending.reason)
        elif ending.cause == "crashed":
            self.handle_crash(f"lost its group ({ending.reason})")
        else:
            self._relaunch |= not self._orders.is_dismissed
            super()._break_off(ending)


class Follower(Rank):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._leaders = Pulse()

    @property
    def owners(self) -> list[JobOwner]:
        """They stand for the leader's jobs. Whose those are is none of this host's business."""
        pulse = self._leaders if self.runner else Pulse()
        return [JobOwner("", index < pulse.flex_jobs) for index in range(pulse.jobs)]

    @property
    def is_needed(self) -> bool:
        """Whether a reply may depend on it, although its worker is stopping."""
        return bool(self.runner and (self._leaders.jobs or not self._leaders.stopping))

    @property
    def is_wanted(self) -> bool:
        return False  # Only the leader starts it.

    def status(self) -> ModelStatus | None:
        """The leader speaks for the model and its requests, which must not be counted twice."""
        status = super().status()
        return status and replace(status, kind="", running=0)

    def start(self, member: Membership) -> asyncio.Future[Ending]:
        self._failure, self._leaders = None, Pulse()
        return super().start(member)

    def hear(self, worker: str, pulse: Pulse) -> None:
        before, self._leaders = self._leaders, pulse
        if self.runner and (pulse.jobs or before.jobs):
            self.runner.note_use(flex=pulse.flex_jobs == pulse.jobs)
        if bool(pulse.jobs) != bool(before.jobs):
            self._on_change()

    def usage(self, others: Sequence[HostedModel]) -> RunnerUsage | None:
        usage = super().usage(others)
        is_busy = bool(usage and (self.owners or usage.running or not usage.ready))
        return usage and dataclasses.replace(usage, busy=is_busy)

    def advance(self, budget: int, others: Sequence[HostedModel], *, draining: bool, held_back: bool) -> None:
        self._is_held_back, self._relaunch = held_back, False
        super().advance(budget, others, draining=draining, held_back=held_back)

    def _reason_to_unload(self, is_stray: bool) -> str | None:
        is_over = self._orders.is_outdated and not self.owners
        return "its registration changed or was removed" if is_over else None
