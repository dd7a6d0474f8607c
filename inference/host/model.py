"""One version of a model on a host. It outlives its runners, and holds the jobs that none can take yet.

- It has a seat in at most one runner: in one that holds its base already, or else in one that it starts. A
  runner stops when its last seat is given up, and that model starts the next only when the process is gone.
- A runner that the desired state no longer wants is never stopped under its jobs. It goes once it has none.
- A job that waits as the suspect of a crash holds up nobody.
- Two versions of a model run side by side if they fit. If not, the old one gives way once the new one has
  checked its files. Its jobs then go to another host that has it loaded. If there is none they wait, and
  go to the new version if that answers, and else to the old one again.
- After a failed load, it is not tried again until a pause has passed, or an admin asks.
"""

import logging
import time
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from inference.backend import Deliver
from inference.bases import CHANGES_WEIGHTS, base_of
from inference.desired import DesiredModel
from inference.eligibility import MISSING_FOLDER
from inference.events import Declined, Event, LossCause
from inference.host.adapters import AdapterUsage
from inference.host.backoff import FailedLoad
from inference.host.folders import Folders
from inference.host.job_limits import JobOwner
from inference.host.orders import Orders
from inference.host.runner import Runner
from inference.host.seat import Seat
from inference.host.trial import Trial
from inference.host.usage import RunnerUsage
from inference.host.waits import Waits
from inference.jobs import Job, ModelSpec
from inference.pipe import Launch, frame_job
from inference.problems import Problem
from inference.settings import HostSettings
from inference.status import CRASH_MEMORY_SECONDS, Files, ModelState, ModelStatus

logger = logging.getLogger(__name__)

SPARE_SECONDS = 20  # How long a copy that the desired state has no use for may be idle.


class HostedModel:
    def __init__(
        self,
        spec: ModelSpec,
        settings: HostSettings,
        folders: Folders,
        shared: dict[Hashable, Runner],
        deliver: Deliver,
        on_change: Callable[[], None],
        *,
        in_worker: bool,
    ) -> None:
        """`shared` has the host's runners that other models may join, by their base."""
        self.spec = spec
        self.name = spec.name
        self.runner: Runner | None = None
        self._seat = Seat(spec, self._sift, self.handle_crash)  # In that runner, or in the last one.
        self.leaving: Runner | None = None  # Stopped, but its memory is not free yet.
        self.held: dict[str, tuple[Job, bytearray]] = {}
        self._waits = Waits()
        self._settings = settings
        self._in_worker = in_worker
        self._folders = folders
        self._shared = shared
        self._may_share = not spec.group
        self._listener = deliver
        self._on_change = on_change
        self._orders = Orders()
        self._trial: Trial | None = None
        self._relaunch = False  # A runner has crashed, and the next is not ready yet.
        self._failure: FailedLoad | None = None
        self._crashed: Seat | None = None  # Its seat in the runner before this one, if that died.
        self._crash_times: list[float] = []
        self._place_in_line: float | None = None  # Kept for the next runner, when one is evicted with jobs.

    @property
    def owners(self) -> list[JobOwner]:
        """One for each job. Safe to read from any thread."""
        runner = self.runner
        held = [JobOwner(job.owner, job.flex) for job, _ in list(self.held.values())]
        return held + list(self._seat.owners.values() if runner else ())

    @property
    def recent_crashes(self) -> list[float]:
        return [at for at in self._crash_times if time.monotonic() - at < CRASH_MEMORY_SECONDS]

    @property
    def forgettable(self) -> bool:
        return not (
            self.runner
            or self.leaving
            or self._failure
            or self._orders.desired
            or self.is_wanted
            or self.recent_crashes
        )

    @property
    def is_wanted(self) -> bool:
        """Whether a runner should be started, if there is none."""
        is_on_trial = bool(self._trial and not self._failure)
        return self._is_awaited or self._orders.residency == "pinned" or is_on_trial

    @property
    def _is_awaited(self) -> bool:
        """Whether a job or an admin is waiting for it."""
        return bool(self.held) or self._orders.is_warming or self._relaunch

    @property
    def _state(self) -> ModelState:
        return self._seat.status(self.runner.heartbeat).state if self.runner else "starting"

    @property
    def _is_displacing(self) -> bool:
        """Whether it is on trial, and will answer as soon as a new runner of the old version could."""
        if not (self._trial and self.runner):
            return False
        state, files = self._state, self._folders.files_of(self.spec) or Files()
        return state in ("waiting", "loading", "ready") or (state == "starting" and files.weights_bytes > 0)

    def status(self) -> ModelStatus | None:
        """Safe to call from any thread."""
        runner, failure, trial = self.runner, self._failure, self._trial
        if runner:
            status = runner.status_of(self._seat)
        elif failure or self.held or self._relaunch:
            status = ModelStatus(name=self.name, state="failed" if failure else "starting")
        else:
            return None
        return replace(
            status,
            version=self.spec.version,
            base=base_of(self.spec) if runner and self._may_share else "",
            error=status.error or (failure.error if failure else ""),
            waiting=status.waiting + len(self.held),
            unloading=bool(runner) and self._orders.is_unloading,
            outdated=self._orders.is_outdated,
            spare=self._orders.residency == "spare",
            on_trial=bool(trial),
            answered=bool(trial and trial.passed),
        )

    def usage(self, others: Sequence["HostedModel"]) -> RunnerUsage | None:
        """`others` are the model's other versions on this host, to which even a pinned one gives way."""
        if not self.runner:
            return None
        flex = {owner.flex for owner in self.owners} == {True}
        rivals = (each.runner for each in others if each.runner and each.runner is not self.runner)
        is_in_the_way = any(each.heartbeat.wanted_bytes for each in rivals)
        pinned = self._orders.residency == "pinned" and not is_in_the_way
        return self.runner.usage(pinned=pinned, expected=self.is_wanted and not self._seat.ready, flex=flex)

    def adapter_usage(self) -> AdapterUsage | None:
        """None unless it has an adapter in a shared runner, or one that waits for room there."""
        seat = self._seat
        status = seat.report(self.runner.heartbeat).status if self.runner else None
        if not (status and status.weights_bytes):
            return None
        return AdapterUsage(
            name=self.spec.version,
            bytes=status.weights_bytes,
            base_bytes=status.shared_bytes,
            ready=status.state != "waiting",
            pinned=self._orders.residency == "pinned",
            wanted=self.is_wanted,
            running=bool(seat.owners),
            ever_used=seat.ever_used,
            used_at=seat.used_at,
        )

    @property
    def has_loaded(self) -> bool:
        return self.runner is not None and self._seat.ready

    @property
    def backing_off(self) -> FailedLoad | None:
        failure = self._failure
        return failure if failure and failure.is_pausing else None

    def set_desired(self, desired: DesiredModel | None) -> None:
        is_asked_anew = self._orders.take(desired)
        if self._orders.is_dismissed:
            self._relaunch = False
        if self._orders.is_outdated or is_asked_anew:
            self._failure = None
        if self._orders.residency != "trial":
            self._trial = None  # If its job is under way, no gateway knows the ticket, so that does no harm.
        elif not self._trial or (self._trial.error and is_asked_anew):
            self._trial, self._failure = Trial(), None

    def hold(self, job: Job) -> None:
        self.held[job.ticket] = job, frame_job(job)

    def cancel(self, ticket: str) -> None:
        if not self.held.pop(ticket, None) and self.runner and ticket in self._seat.owners:
            self.runner.cancel(ticket)

    def advance(
        self, budget: int, others: Sequence["HostedModel"], *, draining: bool, held_back: bool
    ) -> None:
        """Take whichever step is due: stop the runner, start one, or hand it jobs unless it is held back."""
        if self.leaving and self.leaving.process.lifetime.done():
            self.leaving = None
        is_giving_way = (held_back or not self.runner) and any(each._is_displacing for each in others)
        desired = self._orders.desired
        if self.held and is_giving_way and desired and desired.is_elsewhere:
            self._decline(f"The host is loading a new version of {self.name}.", temporary=True)
        if self.runner:
            self._review(self.runner, is_stray=not desired and any(each._orders.desired for each in others))
        elif not any(map(self._leave_to, others)) and self.is_wanted:
            if self._folders.is_missing(self.spec):
                self._decline(f"The host {MISSING_FOLDER.reason}. {MISSING_FOLDER.hint}")
            elif self._may_launch(draining):
                self._launch(Launch(self.spec, self._settings, budget, in_worker=self._in_worker))
                # A job may bring a version before its desired state, and earlier unloads are not for it.
                self._orders.launched_in = max(each._orders.generation for each in (self, *others))
        if self.runner and not held_back:
            self._feed(self.runner)
        fed = self._seat.owners if self.runner else {}
        self._listener(self._waits.changes(self.held, fed, self._state, held_back=held_back))

    def stop(self, why: str, cause: LossCause = "dropped") -> None:
        """Unload now. The jobs that the runner has are lost, to be replayed."""
        if self.runner:
            logger.info("Unloaded %s: %s", self.name, why)
            self._place_in_line = self.runner.waiting_since if self._seat.owners else None
            lost = self.runner.losses(self._seat, f"{self.name} was unloaded: {why}.", cause)
            self._retire(saving=self.runner.ready and self._settings.disk_cache_gb > 0)
            self._deliver(lost)

    def handle_crash(self, fault: str) -> None:
        """The runner died, or must be killed. A second death in a row before it is ready fails the load."""
        assert self.runner
        seat, reason = self._seat, f"The runner of {self.name} {fault}."
        lost = self.runner.losses(seat, reason, "crashed")
        if self._ends_failed_load(self.runner):
            return
        if self._crashed and not (self._crashed.ready or seat.ready):
            self.fail(reason)
            return
        # One that dies again without having been used is left for the next job to start.
        relaunch = not self._orders.is_dismissed and (seat.ever_used or not self._crashed)
        self._retire()
        logger.warning("%s Jobs lost: %d.", reason, len(lost))
        self._relaunch |= relaunch
        self._crashed = seat
        self._crash_times = [*self.recent_crashes, time.monotonic()]
        self._deliver(lost)

    def _ends_failed_load(self, runner: Runner) -> bool:
        """If the runner has given up on this model, it fails or else is left to start another."""
        status, report = self._seat.status(runner.heartbeat), self._seat.report(runner.heartbeat)
        if status.state != "failed":
            return False
        # A runner reads the template and the limit of the registration that it was launched with.
        theirs = replace(self.spec, name=runner.spec.name, adapter=None, edition=runner.spec.edition)
        if report.is_unshareable:
            self._stop_sharing(status.error)
        elif report.status.state == "failed" or runner.spec in (self.spec, theirs):
            self.fail(status.error)
            return True
        self._retire()
        self._on_change()
        return True

    def _stop_sharing(self, why: str) -> None:
        logger.info("%s gets a runner of its own. %s", self.name, why)
        self._may_share = False

    def fail(self, error: str) -> None:
        """The load has failed: tell those who wait for it, and pause before the next try."""
        self._retire()
        self._failure = FailedLoad.after(self._failure, self.name, error)
        pause = self._failure.pause
        self._note_load_ended()
        logger.error("Failed to load %s, and will not try again for %d s: %s", self.name, pause, error)
        self._decline(self._failure.message, *self._seat.owners)

    def _decline(self, message: str, *tickets: str, temporary: bool = False) -> None:
        """Ends these jobs, and all that are held."""
        held, self.held = self.held, {}
        problem = Problem("unavailable", message)
        self._deliver([Declined(ticket, problem, temporary) for ticket in (*tickets, *held)])

    def _deliver(self, events: Sequence[Event]) -> None:
        self._listener(self._sift(events))

    def _sift(self, events: Sequence[Event]) -> Sequence[Event]:
        self._waits.note(events)
        return self._trial.sift(events) if self._trial and not self._trial.passed else events

    def _note_load_ended(self) -> None:
        self._relaunch = False
        self._orders.note_load_ended()

    def _leave_to(self, other: "HostedModel") -> bool:
        """Passes jobs on if the other version is this one's successor. True if no runner should start now.

        A reply that has begun needs the weights that began it, so it stays.
        """
        is_replaced = self._orders.was_listed and not self._orders.desired and other._orders.desired
        if not (is_replaced or other._is_displacing):
            return False
        new = [job for job, _ in self.held.values() if not (job.delivered or job.answered or job.scored)]
        may_wait = len(new) == len(self.held)
        if new and (is_replaced or (other._trial and other._trial.passed)):
            for job in new:
                del self.held[job.ticket]
                other.hold(replace(job, model=other.spec, revision=None))
            self._on_change()
        return may_wait

    def _may_launch(self, draining: bool) -> bool:
        if self.leaving or self.backing_off:
            return False
        return self._folders.is_present(self.spec) and (bool(self.held) or not draining)

    def _launch(self, launch: Launch) -> None:
        """Or takes a seat in the runner that holds its base, unless those files have changed since."""
        files = self._folders.base_files(self.spec)
        if files.are_changed_by_adapter and self._may_share:
            self._stop_sharing(CHANGES_WEIGHTS)
        base = base_of(self.spec), files.stamp
        runner = self._shared.get(base) if self._may_share else None
        if not runner:
            spec = replace(self.spec, adapter=None) if self._may_share else self.spec
            runner = Runner(replace(launch, model=spec), self._listener, self._on_change)
            runner.waiting_since = self._place_in_line or runner.waiting_since
            if self._may_share:
                self._shared[base] = runner
        self._seat = Seat(self.spec, self._sift, self.handle_crash)
        runner.add(self._seat)
        self.runner, self._place_in_line = runner, None
        self._orders.note_launch()
        if self._seat.ready:
            self._on_change()  # No heartbeat will say so.

    def _review(self, runner: Runner, *, is_stray: bool) -> None:
        """A stray is a version that a late job has brought, although the desired state lists another."""
        if self._ends_failed_load(runner):
            return
        if self._trial and self._trial.error:
            self.fail(self._trial.error)
            return
        if self._seat.ready:
            self._failure = None
            self._note_load_ended()
            if self._trial and self._trial.is_due:
                self.hold(self._trial.begin(self.spec, runner.heartbeat.status.kind))
        if not self._seat.owners and (why := self._reason_to_unload(is_stray)):
            self.stop(why)

    def _reason_to_unload(self, is_stray: bool) -> str | None:
        if self._is_awaited:
            return None
        if self._orders.is_unloading:
            return "on request"
        if self._orders.is_outdated:
            return "its registration changed or was removed"
        limit = self._settings.idle_unload_seconds
        if is_stray or self._orders.residency == "spare":
            limit = min(limit or SPARE_SECONDS, SPARE_SECONDS)
        settled = self._state in ("waiting", "ready")
        if limit and settled and not self.is_wanted and time.monotonic() - self._seat.used_at >= limit:
            return f"idle for {limit:g} s"
        return None

    def _feed(self, runner: Runner) -> None:
        seat = self._seat
        # After a death the runner loads undisturbed, so that a poison prompt cannot pass for a failed load.
        if not runner.process.listening or ((self._crashed or seat.has_joined) and not seat.ready):
            return
        # Of the suspects, short prompts go first, since the others wait while one is read.
        for job, _ in sorted(self.held.values(), key=lambda held: len(held[1]) if held[0].crashes else 0):
            if runner.suspects.may_enter(job):
                runner.submit(seat, *self.held.pop(job.ticket))

    def _retire(self, *, saving: bool = False) -> None:
        """Gives up its seat, and stops the runner if that was the last."""
        assert self.runner
        runner, self.runner, self._crashed = self.runner, None, None
        runner.remove(self._seat)
        if not runner.seats:
            for base in [base for base, each in self._shared.items() if each is runner]:
                del self._shared[base]
            self.leaving = runner
            runner.process.stop(saving=saving)
            runner.process.lifetime.add_done_callback(lambda _: self._on_change())
