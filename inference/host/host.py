"""Takes jobs for any model, and keeps the runners that they need alive and within the memory budget.

Calls and runners' reports only record what is wanted or has happened. `_reconcile` then does whatever follows
from the whole picture, in a callback of its own, and again on every tick. So no event is delivered from
within a call, and a step that was missed is taken at the next tick.
"""

import asyncio
import logging
import math
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

from msgspec.structs import replace

from inference.backend import Deliver
from inference.cache_folder import CacheFolder
from inference.capabilities import offered
from inference.desired import DesiredState, Placement
from inference.disks import Disk, fullest_disk, host_folders
from inference.eligibility import eligible_hosts
from inference.events import Event, Lost
from inference.host.adapters import NO_ROOM, plan_adapters
from inference.host.allowances import plan_allowances
from inference.host.budget import GIB, memory_budget
from inference.host.folders import Folders
from inference.host.handover import Handover
from inference.host.job_limits import JobOwner, why_full
from inference.host.model import HostedModel
from inference.host.ranks import Follower, Leader
from inference.host.residency import plan_residency
from inference.host.residents import Resident, residents_of
from inference.host.runner import Runner
from inference.host.usage import RunnerUsage, ceiling
from inference.host.watchdog import TICK_SECONDS
from inference.jobs import Job, ModelSpec
from inference.pipe import Allowance, Room
from inference.problems import JobError
from inference.settings import HostSettings
from inference.status import Files, HostStatus
from inference.version import VERSION

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 3600
DISK_SECONDS = 5


class Host:
    """A Backend that generates on this machine."""

    def __init__(self, name: str, settings: HostSettings, *, in_worker: bool = False) -> None:
        self.name = name
        self._in_worker = in_worker
        self.gather: Callable[[Leader], None] | None = None  # Only a worker can reach others, and sets it.
        self._settings = settings
        self._instance = secrets.token_hex(6)
        self._registered: tuple[ModelSpec, ...] = ()  # Of the desired state.
        self._models: dict[str, HostedModel] = {}  # By version.
        self._shared: dict[Hashable, Runner] = {}  # The runners that more models may join, by their base.
        self._held_back: set[str] = set()  # These must fall idle, to make room for another model.
        self._folders = Folders(self._wake)
        self._capabilities = offered()  # Once, since finding out reads the disk.
        self._ended_caches: frozenset[str] = frozenset()
        self._budget = 0
        self._handover = Handover(settings.home)
        self.stopping = False
        self._drained = False
        self._disk = Disk(0, 0)
        self._next_disk_check = 0.0
        self._listener: Deliver | None = None
        self._next_tick: asyncio.TimerHandle | None = None  # None unless it is running.
        self._reconcile_due = False
        self._next_sweep = 0.0

    async def start(self, deliver: Deliver) -> None:
        self._budget = await asyncio.to_thread(memory_budget, self._settings)
        await self._handover.watch_predecessors()
        self._listener = deliver
        logger.info("Host %s has %.2f GiB for models", self.name, self._budget / GIB)
        self._tick()

    def submit(self, job: Job, avoid: Collection[str] = ()) -> str:
        status = self._availability([job.model])
        if job.attempt > 1:  # A reply that has lost its runner has nowhere else to go.
            status = replace(status, drained=False)
        # The gateway has judged the other workers of a group.
        eligible_hosts(
            replace(job.model, group=job.model.group[:1]), [status], workers=job.workers, declined=avoid
        )
        model = self._models.get(job.model.version)
        if model and (failure := model.backing_off):
            raise JobError("unavailable", failure.message)
        if why := why_full(JobOwner(job.owner, job.flex), self._owners(), self._settings.max_jobs):
            raise JobError("overloaded", f"{self.name} {why}. Try again shortly.")
        self._model(job.model).hold(job)
        self._wake()
        return self.name

    def cancel(self, ticket: str) -> None:
        for model in self._models.values():
            model.cancel(ticket)
        self._wake()

    def set_placement(self, placement: Placement) -> None:
        self.set_desired(placement(self.status()))

    def set_desired(self, state: DesiredState) -> None:
        if ended := set(state.ended_caches) - self._ended_caches:
            self._ended_caches |= ended
            asyncio.get_running_loop().run_in_executor(None, CacheFolder(self._settings).discard, ended)
        desired = {each.spec.version: each for each in state.models}
        self._registered = tuple(each.spec for each in desired.values())
        for spec in self._registered:
            self._model(spec)
        for version, model in self._models.items():
            model.set_desired(desired.get(version))
        self._wake()

    def set_drained(self, names: frozenset[str]) -> None:
        self._drained = self.name in names

    def drain(self) -> None:
        """Take nothing new. The jobs that it has carry on."""
        self.stopping = True

    def hand_over(self) -> None:
        """Unload each model as it falls idle, and tell a successor on this machine what is still held."""

        def held() -> int:
            runners = {each for model in self._models.values() for each in (model.runner, model.leaving)}
            usages = (runner.usage() for runner in runners if runner)
            return sum(usage.weights + usage.kv + usage.cache for usage in usages)

        self._handover.begin(held)

    def follower(self, version: str) -> Follower | None:
        """Its part in this version of a split model, if the desired state has that and another leads it."""
        model = self._models.get(version)
        return model if isinstance(model, Follower) and model.spec in self._registered else None

    def room_for(self, model: HostedModel) -> Room:
        """Other versions of the model do not count, since they give way."""
        others = [each.usage for each in self._residents() if {x.name for x in each.models} != {model.name}]
        pinned = sum(usage.weights for usage in others if usage.pinned)
        return Room(self._budget - sum(usage.weights for usage in others), self._budget - pinned)

    def hosts(self) -> list[HostStatus]:
        return [self.status()] if self._next_tick else []

    def trouble(self) -> str | None:
        return None

    def status(self) -> HostStatus:
        """Safe to call from any thread."""
        models = tuple(status for model in list(self._models.values()) if (status := model.status()))
        resident = (model for model in models if model.state in ("loading", "ready"))
        owners = self._owners()
        registered = self._registered
        served = {spec.name: spec for spec in reversed(registered)}  # The first version of each model.
        crashes = Counter(model.name for model in list(self._models.values()) for _ in model.recent_crashes)
        return replace(
            self._availability([*reversed(served.values())]),
            files={spec.version: files for spec in registered if (files := self._files_of(spec))},
            version=VERSION,
            instance=self._instance,
            memory_budget=self._budget,
            memory_used=sum(model.weights_bytes + model.kv_bytes + model.cache_bytes for model in resident),
            jobs=len(owners),
            flex_jobs=sum(owner.flex for owner in owners),
            max_jobs=self._settings.max_jobs,
            models=models,
            capabilities=self._capabilities,
            crashes=dict(crashes),
            disk_bytes=self._disk.size,
            disk_free_bytes=self._disk.free,
        )

    async def close(self) -> None:
        self.drain()
        if self._next_tick:
            self._next_tick.cancel()
            self._next_tick = None
        models, self._models = list(self._models.values()), {}
        for model in models:
            model.stop(f"{self.name} is stopping")
            self._deliver([Lost(ticket, "dropped", f"{self.name} is stopping.") for ticket in model.held])
        if lifetimes := [model.leaving.process.lifetime for model in models if model.leaving]:
            await asyncio.wait(lifetimes)
        self._handover.end()

    def _availability(self, specs: Sequence[ModelSpec]) -> HostStatus:
        """The part of the status that says whether it can serve these. It is cheap enough for every job."""
        return HostStatus(
            name=self.name,
            draining=self.stopping,
            drained=self._drained,
            missing_models=tuple(spec.name for spec in specs if self._is_missing(spec)),
        )

    def _is_missing(self, spec: ModelSpec) -> bool:
        model = self._models.get(spec.version)
        return not (model and model.has_loaded) and self._folders.is_missing(spec)

    def _files_of(self, spec: ModelSpec) -> Files | None:
        """A model that is loaded can do without its folder."""
        files = self._folders.files_of(spec)
        return Files() if files and files.missing and not self._is_missing(spec) else files

    def _other_versions(self, model: HostedModel) -> list[HostedModel]:
        return [each for each in self._models.values() if each.name == model.name and each is not model]

    def _owners(self) -> list[JobOwner]:
        return [owner for model in list(self._models.values()) for owner in model.owners]

    def _model(self, spec: ModelSpec) -> HostedModel:
        if spec.version not in self._models:
            parts = spec, self._settings, self._folders, self._shared, self._deliver, self._wake
            if not spec.group:
                self._models[spec.version] = HostedModel(*parts, in_worker=self._in_worker)
            elif spec.group[0] == self.name and self.gather:
                self._models[spec.version] = Leader(self.gather, *parts)
            else:
                self._models[spec.version] = Follower(*parts)
        return self._models[spec.version]

    def _deliver(self, events: Sequence[Event]) -> None:
        if not events or not self._listener:
            return
        try:
            self._listener(events)
        except Exception:  # Left to the loop, it would close the runner's socket on everyone.
            logger.exception("Delivering events failed")

    def _tick(self) -> None:
        self._next_tick = asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        if time.time() >= self._next_sweep:  # Files must expire even while no runner writes any.
            self._next_sweep = time.time() + SWEEP_SECONDS
            asyncio.get_running_loop().run_in_executor(None, CacheFolder(self._settings).sweep)
        if time.monotonic() >= self._next_disk_check:
            self._next_disk_check = math.inf
            asyncio.get_running_loop().run_in_executor(None, self._check_disk)
        for runner in {model.runner for model in self._models.values() if model.runner}:
            if fault := runner.fault():
                runner.crash(fault)
        self._wake()

    def _check_disk(self) -> None:
        """On a thread, and one at a time, since a network disk may hang."""
        self._disk = fullest_disk(host_folders(self._settings))
        self._next_disk_check = time.monotonic() + DISK_SECONDS

    def _wake(self) -> None:
        if self._next_tick and not self._reconcile_due:
            self._reconcile_due = True
            asyncio.get_running_loop().call_soon(self._reconcile)

    def _reconcile(self) -> None:
        self._reconcile_due = False
        awaited = (model.spec for model in self._models.values() if model.is_wanted)
        self._folders.watch([*self._registered, *awaited])
        for version, model in list(self._models.items()):
            if self._handover.has_begun and not model.owners:
                model.stop(f"{self.name} is stopping")
            draining = self.stopping or self._handover.has_begun
            others = self._other_versions(model)
            model.advance(self._budget, others, draining=draining, held_back=version in self._held_back)
            for runner in filter(None, (model.runner, model.leaving)):
                runner.end_caches(self._ended_caches)
            if model.forgettable:
                del self._models[version]
        self._share_memory()

    def _residents(self) -> list[Resident]:
        return residents_of(self._models.values(), self._other_versions)

    def _share_memory(self) -> None:
        held_back = self._make_room_among_adapters()
        residents = {each.usage.name: each for each in self._residents()}
        plan = plan_residency(self._budget, [each.usage for each in residents.values()])
        held_back |= {model.spec.version for each in plan.hold_back for model in residents[each.name].models}
        before, self._held_back = self._held_back, held_back
        if before - self._held_back:
            self._wake()
        for model in (model for usage in plan.evict for model in residents[usage.name].models):
            model.stop("another model needs its memory", "evicted")
        if plan.evict:
            self._wake()
        else:
            self._send_allowances(list(residents.values()), plan.promised)

    def _make_room_among_adapters(self) -> set[str]:
        """Returns the versions that are to get no new jobs."""
        held_back, seated = set(), defaultdict(list)
        for model in self._models.values():
            if model.runner and (usage := model.adapter_usage()):
                seated[model.runner].append(usage)
        for runner, adapters in seated.items():
            plan = plan_adapters(runner.ceiling, adapters)
            held_back |= {each.name for each in plan.hold_back}
            for each in plan.evict:
                self._models[each.name].stop("other adapters need its memory", "evicted")
            for each in plan.fail:
                self._models[each.name].fail(NO_ROOM)
            if plan.evict or plan.fail:
                self._wake()
        return held_back

    def _send_allowances(self, residents: Sequence[Resident], promised: Sequence[RunnerUsage]) -> None:
        leaving = sum(model.leaving.usage().reserved for model in self._models.values() if model.leaving)
        leaving += self._handover.held_by_predecessors
        changes = plan_allowances(self._budget, [each.usage for each in residents], promised, leaving)
        for runner, models, usage, _ in residents:
            # Another version of the same model gives way, even if it is pinned.
            rivals = [each.usage for each in residents if each.pinned - {model.name for model in models}]
            size = changes.get(usage.name, usage.allowance)
            runner.allow(Allowance(size, ceiling(self._budget, usage, rivals)))
