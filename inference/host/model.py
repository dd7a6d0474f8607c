"""One version of a model on a host. It outlives its runners, and holds the jobs that none can take yet.

- It has at most one runner, and starts the next only when the last one's process is gone.
- A runner that the desired state no longer wants is never stopped under its jobs. It goes once it has none.
- A job that waits as the suspect of a crash holds up nobody.
- Two versions of a model run side by side if they fit. If not, the old one gives way once the new one has
  checked its files. Its jobs then go to another host that has it loaded. If there is none they wait, and
  go to the new version if that answers, and else to the old one again.
- After a failed load, it is not tried again until a pause has passed, or an admin asks.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inference.backend import Deliver
from inference.desired import DesiredModel, Residency
from inference.eligibility import MISSING_FOLDER
from inference.events import Declined, Event, LossCause
from inference.host.folders import Folders
from inference.host.job_limits import JobOwner
from inference.host.runner import Runner
from inference.host.trial import Trial
from inference.host.usage import RunnerUsage
from inference.jobs import Job, ModelSpec, encode_job
from inference.pipe import Launch, frame
from inference.problems import Problem
from inference.settings import HostSettings
from inference.status import CRASH_MEMORY_SECONDS, Files, ModelStatus

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 5
LONGEST_RETRY_SECONDS = 300
SPARE_SECONDS = 20  # How long a copy that the desired state has no use for may be idle.


@dataclass(frozen=True)
class FailedLoad:
    name: str
    error: str
    pause: float
    retry_at: float

    @property
    def message(self) -> str:
        return f"The model {self.name!r} failed to load. {self.error}"


class HostedModel:
    def __init__(
        self,
        spec: ModelSpec,
        settings: HostSettings,
        folders: Folders,
        deliver: Deliver,
        on_change: Callable[[], None],
    ) -> None:
        self.spec = spec
        self.name = spec.name
        self.runner: Runner | None = None
        self.leaving: Runner | None = None  # Stopped, but its memory is not free yet.
        self.held: dict[str, tuple[Job, bytes]] = {}
        self._settings = settings
        self._folders = folders
        self._listener = deliver
        self._on_change = on_change
        self._desired: DesiredModel | None = None  # None: not registered, as far as this host has heard.
        self._launched_in = 0  # The generation in which the runner was started.
        self._warmed_in: int | None = None  # The latest generation in which a load succeeded or failed.
        self._outdated = False  # A desired state has come that does not list it.
        self._was_listed = False
        self._trial: Trial | None = None
        self._relaunch = False  # A runner has crashed, and the next is not ready yet.
        self._failure: FailedLoad | None = None
        self._crashed: Runner | None = None  # The runner before this one, if it died.
        self._crash_times: list[float] = []
        self._place_in_line: float | None = None  # Kept for the next runner, when one is evicted with jobs.

    @property
    def owners(self) -> list[JobOwner]:
        """One for each job. Safe to read from any thread."""
        runner = self.runner
        held = [JobOwner(job.owner, job.flex) for job, _ in list(self.held.values())]
        return held + list(runner.owners.values() if runner else ())

    @property
    def recent_crashes(self) -> list[float]:
        return [at for at in self._crash_times if time.monotonic() - at < CRASH_MEMORY_SECONDS]

    @property
    def forgettable(self) -> bool:
        return not (
            self.runner
            or self.leaving
            or self._failure
            or self._desired
            or self.is_wanted
            or self.recent_crashes
        )

    @property
    def _generation(self) -> int:
        desired = self._desired
        return desired.generation if desired else 0

    @property
    def _residency(self) -> Residency | None:
        return self._desired.residency if self._desired else None

    @property
    def is_wanted(self) -> bool:
        """Whether a runner should be started, if there is none."""
        return self._is_awaited or self._residency == "pinned" or bool(self._trial and not self._failure)

    @property
    def _is_awaited(self) -> bool:
        """Whether a job or an admin is waiting for it."""
        is_warming = self._residency == "warm" and self._warmed_in != self._generation
        return bool(self.held) or is_warming or self._relaunch

    @property
    def _is_unloading(self) -> bool:
        desired = self._desired
        return desired is not None and desired.unload_older and self._launched_in < desired.generation

    @property
    def _is_displacing(self) -> bool:
        """Whether it is on trial, and will answer as soon as a new runner of the old version could."""
        if not (self._trial and self.runner):
            return False
        state, files = self.runner.heartbeat.status.state, self._folders.files_of(self.spec) or Files()
        return state in ("waiting", "loading", "ready") or (state == "starting" and files.weights_bytes > 0)

    def status(self) -> ModelStatus | None:
        """Safe to call from any thread."""
        runner, failure, trial = self.runner, self._failure, self._trial
        if runner:
            status = runner.heartbeat.status
        elif failure or self.held or self._relaunch:
            status = ModelStatus(name=self.name, state="failed" if failure else "starting")
        else:
            return None
        return replace(
            status,
            version=self.spec.version,
            error=status.error or (failure.error if failure else ""),
            waiting=status.waiting + len(self.held),
            unloading=bool(runner) and self._is_unloading,
            outdated=self._outdated,
            spare=self._residency == "spare",
            on_trial=bool(trial),
            answered=bool(trial and trial.passed),
        )

    def usage(self, others: Sequence["HostedModel"]) -> RunnerUsage | None:
        """`others` are the model's other versions on this host, to which even a pinned one gives way."""
        if not self.runner:
            return None
        flex = {owner.flex for owner in self.owners} == {True}
        is_in_the_way = any(each.runner and each.runner.heartbeat.wanted_bytes for each in others)
        pinned = self._residency == "pinned" and not is_in_the_way
        return self.runner.usage(pinned=pinned, expected=self.is_wanted, flex=flex)

    @property
    def has_loaded(self) -> bool:
        runner = self.runner
        return runner is not None and runner.ready

    @property
    def backing_off(self) -> FailedLoad | None:
        failure = self._failure
        return failure if failure and time.monotonic() < failure.retry_at else None

    def set_desired(self, desired: DesiredModel | None) -> None:
        generation, self._desired = self._generation, desired
        # A job can bring a new spec before any desired state does, so this is judged only when one comes.
        self._outdated = desired is None
        self._was_listed |= desired is not None
        if self._outdated or self._is_unloading:
            self._relaunch = False
        if self._outdated or self._generation > generation:
            self._failure = None
        if self._residency != "trial":
            self._trial = None  # If its job is under way, no gateway knows the ticket, so that does no harm.
        elif not self._trial or (self._trial.error and self._generation > generation):
            self._trial, self._failure = Trial(), None

    def hold(self, job: Job) -> None:
        self.held[job.ticket] = job, frame(encode_job(job))

    def cancel(self, ticket: str) -> None:
        if not self.held.pop(ticket, None) and self.runner:
            self.runner.cancel(ticket)

    def advance(
        self, budget: int, others: Sequence["HostedModel"], *, draining: bool, held_back: bool
    ) -> None:
        """Take whichever step is due: stop the runner, start one, or hand it jobs unless it is held back."""
        if self.leaving and self.leaving.process.lifetime.done():
            self.leaving = None
        is_giving_way = (held_back or not self.runner) and any(each._is_displacing for each in others)
        if self.held and is_giving_way and self._desired and self._desired.is_elsewhere:
            self._decline(f"The host is loading a new version of {self.name}.", temporary=True)
        if self.runner:
            self._review(self.runner, is_stray=not self._desired and any(each._desired for each in others))
        elif not any(map(self._leave_to, others)) and self.is_wanted:
            if self._folders.is_missing(self.spec):
                self._decline(f"The host {MISSING_FOLDER.reason}. {MISSING_FOLDER.hint}")
            elif self._may_launch(draining):
                self._launch(Launch(self.spec, self._settings, budget))
        if self.runner and not held_back:
            self._feed(self.runner)

    def stop(self, why: str, cause: LossCause = "dropped") -> None:
        """Unload now. The jobs that the runner has are lost, to be replayed."""
        if self.runner:
            logger.info("Unloaded %s: %s", self.name, why)
            self._place_in_line = self.runner.waiting_since if self.runner.jobs else None
            runner = self._retire(saving=self.runner.ready and self._settings.disk_cache_gb > 0)
            self._deliver(runner.lose_jobs(f"{self.name} was unloaded: {why}.", cause))

    def handle_crash(self, fault: str) -> None:
        """The runner died, or must be killed. A second death in a row before it is ready fails the load."""
        assert self.runner
        reason = f"The runner of {self.name} {fault}."
        if self.runner.heartbeat.status.state == "failed":
            self._fail(self.runner.heartbeat.status.error)
            return
        if self._crashed and not (self._crashed.ready or self.runner.ready):
            self._fail(reason)
            return
        # One that dies again without having been used is left for the next job to start.
        is_listed = not (self._outdated or self._is_unloading)
        relaunch = is_listed and (self.runner.ever_used or not self._crashed)
        runner = self._retire()
        logger.warning("%s Jobs lost: %d.", reason, len(runner.jobs))
        self._relaunch |= relaunch
        self._crashed = runner
        self._crash_times = [*self.recent_crashes, time.monotonic()]
        self._deliver(runner.lose_jobs(reason, "crashed"))

    def _fail(self, error: str) -> None:
        """The load has failed: tell those who wait for it, and pause before the next try."""
        runner = self._retire()
        pause = min(2 * self._failure.pause, LONGEST_RETRY_SECONDS) if self._failure else FIRST_RETRY_SECONDS
        self._failure = FailedLoad(self.name, error, pause, time.monotonic() + pause)
        self._note_load_ended()
        logger.error("Failed to load %s, and will not try again for %d s: %s", self.name, pause, error)
        self._decline(self._failure.message, *runner.jobs)

    def _decline(self, message: str, *tickets: str, temporary: bool = False) -> None:
        """Ends these jobs, and all that are held."""
        held, self.held = self.held, {}
        problem = Problem("unavailable", message)
        self._deliver([Declined(ticket, problem, temporary) for ticket in (*tickets, *held)])

    def _deliver(self, events: Sequence[Event]) -> None:
        if self._trial and not self._trial.passed:
            events = self._trial.sift(events)
        self._listener(events)

    def _note_load_ended(self) -> None:
        self._relaunch = False
        if self._desired:
            self._warmed_in = self._desired.generation

    def _leave_to(self, other: "HostedModel") -> bool:
        """Passes jobs on if the other version is this one's successor. True if no runner should start now.

        A reply that has begun needs the weights that began it, so it stays.
        """
        is_replaced = self._was_listed and not self._desired and other._desired is not None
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
        self.runner = Runner(launch, self._deliver, self._on_change, self.handle_crash)
        self._launched_in, self._outdated = self._generation, False
        if self._place_in_line is not None:
            self.runner.waiting_since, self._place_in_line = self._place_in_line, None

    def _review(self, runner: Runner, *, is_stray: bool) -> None:
        """A stray is a version that a late job has brought, although the desired state lists another."""
        if runner.heartbeat.status.state == "failed":
            self._fail(runner.heartbeat.status.error)
            return
        if self._trial and self._trial.error:
            self._fail(self._trial.error)
            return
        if runner.ready:
            self._failure = None
            self._note_load_ended()
            if self._trial and self._trial.is_due:
                self.hold(self._trial.begin(self.spec, runner.heartbeat.status.kind))
        if not runner.jobs and (why := self._reason_to_unload(runner, is_stray)):
            self.stop(why)

    def _reason_to_unload(self, runner: Runner, is_stray: bool) -> str | None:
        if self._is_awaited:
            return None
        if self._is_unloading:
            return "on request"
        if self._outdated:
            return "its registration changed or was removed"
        limit = self._settings.idle_unload_seconds
        if is_stray or self._residency == "spare":
            limit = min(limit or SPARE_SECONDS, SPARE_SECONDS)
        settled = runner.heartbeat.status.state in ("waiting", "ready")
        if limit and settled and not self.is_wanted and time.monotonic() - runner.used_at >= limit:
            return f"idle for {limit:g} s"
        return None

    def _feed(self, runner: Runner) -> None:
        # After a death the runner loads undisturbed, so that a poison prompt cannot pass for a failed load.
        if not runner.process.listening or (self._crashed and not runner.ready):
            return
        # Of the suspects, short prompts go first, since the others wait while one is read.
        for job, _ in sorted(self.held.values(), key=lambda held: len(held[1]) if held[0].crashes else 0):
            if runner.suspects.may_enter(job):
                runner.submit(*self.held.pop(job.ticket))

    def _retire(self, *, saving: bool = False) -> Runner:
        assert self.runner
        self.leaving, self.runner = self.runner, None
        self._crashed = None
        self.leaving.process.stop(saving=saving)
        self.leaving.process.lifetime.add_done_callback(lambda _: self._on_change())
        return self.leaving
