"""One model name on a host. It outlives its runners, and holds the jobs that none can take yet.

- It has at most one runner, and starts the next only when the last one's process is gone.
- A runner that the desired state no longer wants is never stopped under its jobs. It goes once it has none.
- A job that needs another runner, because it names a changed spec, is never overtaken. A job that waits as
  the suspect of a crash holds up nobody.
- After a failed load, the same spec is not tried again until a pause has passed, or an admin asks.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

from msgspec.structs import replace

from inference.backend import Deliver
from inference.desired import DesiredModel
from inference.eligibility import MISSING_FOLDER
from inference.events import Declined, LossCause
from inference.host.folders import Folders
from inference.host.job_limits import JobOwner
from inference.host.runner import Runner
from inference.host.usage import RunnerUsage
from inference.jobs import Job, ModelSpec
from inference.pipe import Launch
from inference.problems import Problem
from inference.settings import HostSettings
from inference.status import CRASH_MEMORY_SECONDS, ModelStatus

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 5
LONGEST_RETRY_SECONDS = 300


@dataclass(frozen=True)
class FailedLoad:
    spec: ModelSpec
    error: str
    pause: float
    retry_at: float

    @property
    def message(self) -> str:
        return f"The model {self.spec.name!r} failed to load. {self.error}"


class HostedModel:
    def __init__(
        self,
        name: str,
        settings: HostSettings,
        folders: Folders,
        deliver: Deliver,
        on_change: Callable[[], None],
    ) -> None:
        self.name = name
        self.runner: Runner | None = None
        self.leaving: Runner | None = None  # Stopped, but its memory is not free yet.
        self.held: dict[str, tuple[Job, bytes]] = {}
        self._settings = settings
        self._folders = folders
        self._deliver = deliver
        self._on_change = on_change
        self._desired: DesiredModel | None = None  # None: not registered, as far as this host has heard.
        self._launched_in = 0  # The generation in which the runner was started.
        self._warmed_in: int | None = None  # The latest generation in which a load succeeded or failed.
        self._outdated = False  # A desired state has come that does not list the runner's spec.
        self._relaunch: ModelSpec | None = None  # Of a runner that crashed, until its successor is ready.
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
            or self.next_spec()
            or self.recent_crashes
        )

    @property
    def _generation(self) -> int:
        desired = self._desired
        return desired.generation if desired else 0

    @property
    def _is_pinned(self) -> bool:
        return self._desired is not None and self._desired.residency == "pinned"

    @property
    def _is_unloading(self) -> bool:
        desired = self._desired
        return desired is not None and desired.unload_older and self._launched_in < desired.generation

    def status(self) -> ModelStatus | None:
        """Safe to call from any thread."""
        runner, failure = self.runner, self._failure
        if runner:
            return replace(
                runner.heartbeat.status,
                waiting=runner.heartbeat.status.waiting + len(self.held),
                unloading=self._is_unloading,
                outdated=self._outdated,
            )
        if failure:
            return ModelStatus(name=self.name, state="failed", error=failure.error)
        if self.held or self._relaunch:
            return ModelStatus(name=self.name, state="starting", waiting=len(self.held))
        return None

    def usage(self) -> RunnerUsage | None:
        if not self.runner:
            return None
        flex = {owner.flex for owner in self.owners} == {True}
        return self.runner.usage(pinned=self._is_pinned, expected=bool(self.next_spec()), flex=flex)

    def has_loaded(self, spec: ModelSpec) -> bool:
        runner = self.runner
        return runner is not None and runner.ready and runner.spec == spec

    def backing_off(self, spec: ModelSpec) -> FailedLoad | None:
        failure = self._failure
        if failure and failure.spec == spec and time.monotonic() < failure.retry_at:
            return failure
        return None

    def set_desired(self, desired: DesiredModel | None) -> None:
        generation, self._desired = self._generation, desired
        spec = desired.spec if desired else None
        # A job can bring a new spec before any desired state does, so this is judged only when one comes.
        self._outdated = self.runner is not None and self.runner.spec != spec
        if self._relaunch != spec or self._is_unloading:
            self._relaunch = None
        if self._failure and (self._failure.spec != spec or self._generation > generation):
            self._failure = None

    def cancel(self, ticket: str) -> None:
        if not self.held.pop(ticket, None) and self.runner:
            self.runner.cancel(ticket)

    def advance(self, budget: int, *, draining: bool, held_back: bool) -> None:
        """Take whichever step is due: stop the runner, start one, or hand it jobs unless it is held back."""
        if self.leaving and self.leaving.process.lifetime.done():
            self.leaving = None
        if self.runner:
            self._review(self.runner)
        elif spec := self.next_spec():
            if self._folders.is_missing(spec):
                self._decline(spec, f"The host {MISSING_FOLDER.reason}. {MISSING_FOLDER.hint}")
            elif self._may_launch(spec, draining):
                self._launch(Launch(spec, self._settings, budget))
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
        is_wanted = not (self._outdated or self._is_unloading)
        relaunch = is_wanted and (self.runner.ever_used or not self._crashed)
        runner = self._retire()
        logger.warning("%s Jobs lost: %d.", reason, len(runner.jobs))
        if relaunch:
            self._relaunch = runner.spec
        self._crashed = runner
        self._crash_times = [*self.recent_crashes, time.monotonic()]
        self._deliver(runner.lose_jobs(reason, "crashed"))

    def _fail(self, error: str) -> None:
        """The load has failed: tell those who wait for it, and pause before the next try."""
        runner = self._retire()
        pause = min(2 * self._failure.pause, LONGEST_RETRY_SECONDS) if self._failure else FIRST_RETRY_SECONDS
        self._failure = FailedLoad(runner.spec, error, pause, time.monotonic() + pause)
        self._note_load_ended(runner.spec)
        logger.error("Failed to load %s, and will not try again for %d s: %s", self.name, pause, error)
        self._decline(runner.spec, self._failure.message, *runner.jobs)

    def _decline(self, spec: ModelSpec, message: str, *tickets: str) -> None:
        """Ends these jobs, and all that are held for the spec."""
        doomed = [ticket for ticket, (job, _) in self.held.items() if job.model == spec]
        for ticket in doomed:
            del self.held[ticket]
        self._deliver([Declined(ticket, Problem("unavailable", message)) for ticket in (*tickets, *doomed)])

    def _note_load_ended(self, spec: ModelSpec) -> None:
        self._relaunch = None
        if self._desired and self._desired.spec == spec:
            self._warmed_in = self._desired.generation

    def next_spec(self) -> ModelSpec | None:
        """What a runner should be started for, if there is none."""
        return self._awaited_spec() or (self._desired.spec if self._desired and self._is_pinned else None)

    def _awaited_spec(self) -> ModelSpec | None:
        """What a job or an admin is waiting for."""
        if self.held:
            return self._next_job().model
        desired = self._desired
        if desired and desired.residency == "warm" and self._warmed_in != desired.generation:
            return desired.spec
        return self._relaunch

    def _next_job(self) -> Job:
        return next(iter(self.held.values()))[0]

    def _may_launch(self, spec: ModelSpec, draining: bool) -> bool:
        if self.leaving or self.backing_off(spec):
            return False
        return self._folders.is_present(spec) and (bool(self.held) or not draining)

    def _launch(self, launch: Launch) -> None:
        self.runner = Runner(launch, self._deliver, self._on_change, self.handle_crash)
        self._launched_in, self._outdated = self._generation, False
        if self._place_in_line is not None:
            self.runner.waiting_since, self._place_in_line = self._place_in_line, None

    def _review(self, runner: Runner) -> None:
        if runner.heartbeat.status.state == "failed":
            self._fail(runner.heartbeat.status.error)
            return
        if runner.ready:
            self._failure = None
            self._note_load_ended(runner.spec)
        if not runner.jobs and (why := self._reason_to_unload(runner)):
            self.stop(why)

    def _reason_to_unload(self, runner: Runner) -> str | None:
        if awaited := self._awaited_spec():
            return None if awaited == runner.spec else "its registration changed"
        if self._is_unloading:
            return "on request"
        if self._outdated:
            return "its registration changed or was removed"
        limit = self._settings.idle_unload_seconds
        settled = runner.heartbeat.status.state in ("waiting", "ready")
        if limit and settled and not self._is_pinned and time.monotonic() - runner.used_at >= limit:
            return f"idle for {limit:g} s"
        return None

    def _feed(self, runner: Runner) -> None:
        # After a death the runner loads undisturbed, so that a poison prompt cannot pass for a failed load.
        if not runner.process.listening or (self._crashed and not runner.ready):
            return
        due = takewhile(lambda held: held[0].model == runner.spec, self.held.values())
        # Of the suspects, short prompts go first, since the others wait while one is read.
        for job, _ in sorted(due, key=lambda held: len(held[1]) if held[0].crashes else 0):
            if runner.suspects.may_enter(job):
                runner.submit(*self.held.pop(job.ticket))

    def _retire(self, *, saving: bool = False) -> Runner:
        assert self.runner
        self.leaving, self.runner = self.runner, None
        self._crashed = None
        self.leaving.process.stop(saving=saving)
        self.leaving.process.lifetime.add_done_callback(lambda _: self._on_change())
        return self.leaving
