"""The running gateway: its backend, its open generations, and how it starts and stops.

There is one for each process. A request crosses it in two steps: `admit` on a database thread, which saves
the record, and `generate` on the event loop, which owns all state here. The backend delivers every request's
events to one callback, which routes them by ticket. An ended generation passes to the recorder, and counts as
unrecorded until that has saved it.
"""

import asyncio
import contextlib
import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from django.conf import settings

from hosting.accounts.callers import Caller
from hosting.core.database import record_thread
from hosting.core.environment import fleet_settings, gateway_settings, host_settings
from hosting.core.errors import DATABASE_AWAY, ApiError, as_api_error
from hosting.gateway.admission import Admitted, prepare, save_records
from hosting.gateway.conversations import Conversation
from hosting.gateway.dialect import Dialect, Json
from hosting.gateway.generation import Generation, Status
from hosting.gateway.limits import open_limits
from hosting.gateway.lookup import Found, find_model
from hosting.gateway.recorder import Recorder
from hosting.gateway.refusals import Refusals
from hosting.gateway.upkeep import Upkeep
from hosting.records import leases
from hosting.workers import invitations
from hosting.workers.models import Worker
from inference.backend import Backend
from inference.events import Event
from inference.jobs import job_id_of
from inference.status import HostStatus
from inference.upstream.backend import Upstreams

LAST_RECORDS_SECONDS = 10
# Once a successor serves, nobody is waiting for this process to exit, so replies get this many drains.
DRAINS_BESIDE_SUCCESSOR = 20


class Gateway:
    """Methods run on the event loop, unless they say otherwise."""

    _loop: asyncio.AbstractEventLoop
    _backend: Backend
    _upkeep: Upkeep

    def __init__(self) -> None:
        self.machine = socket.gethostname().partition(".")[0]
        self.id = f"{self.machine}-{secrets.token_hex(4)}"
        self.started = False
        self.draining = False
        self.refusals = Refusals()
        # What the layers above want run for as long as the gateway does.
        self.chores: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self.idle_closers: set[Callable[[], Coroutine[Any, Any, None]]] = set()  # Run when a drain begins.
        self._hand_over: Callable[[], None] = lambda: None
        self._starting = asyncio.Lock()
        self._recorder = Recorder()
        self._upstreams = Upstreams(self._deliver, gateway_settings.upstream_seconds, [settings.SECRET_KEY])
        self._generations: dict[str, Generation] = {}
        self._open: Counter[str] = Counter()  # By owner, and by cache scope.
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        async with self._starting:
            if self.started:
                return
            self._loop = asyncio.get_running_loop()
            self._backend = self._choose_backend()
            await record_thread.run(leases.renew_lease, self.id)
            await self._backend.start(self._deliver)
            self.spawn(self._recorder.run())
            self.spawn(self.refusals.run())
            self._upkeep = Upkeep(self.id, self._backend, self._unrecorded_ids, self._generations)
            self.spawn(self._upkeep.run())
            self.started = True
            for chore in self.chores:
                self.spawn(chore())

    async def drain(
        self, hurry: Callable[[], bool] = lambda: False, has_successor: Callable[[], bool] = lambda: False
    ) -> None:
        """Take nothing new, give running replies time to finish, and end the rest with an error."""
        self.draining = True
        self._hand_over()
        for close in self.idle_closers:
            self.spawn(close())
        for _ in range(DRAINS_BESIDE_SUCCESSOR):
            await _wait_until(lambda: not self._generations or hurry(), fleet_settings.drain_seconds)
            if not self._generations or hurry() or self._crowds_successor() or not has_successor():
                break
        for generation in list(self._generations.values()):
            generation.fail(_shutting_down(), Status.INTERRUPTED)
        await asyncio.sleep(0.1)  # For the last frames, since a server that stops closes websockets at once.

    async def stop(self) -> None:
        if not self.started:
            return
        await self.drain()
        await _wait_until(
            lambda: self.refusals.all_saved and not self._recorder.unsaved_ids, LAST_RECORDS_SECONDS
        )
        for task in self._tasks:
            task.cancel()
        await self._backend.close()
        await self._upstreams.close()
        with contextlib.suppress(*DATABASE_AWAY):
            await record_thread.run(leases.give_up_lease, self.id)

    def admit(self, dialect: Dialect, body: Json, caller: Caller, *, websocket: bool = False) -> Admitted:
        """On a database thread. The result must be passed to `generate`, which will close its record."""
        admitted = self.prepare(dialect, body, caller, websocket=websocket)
        self.confirm(caller, admitted)
        return admitted

    def prepare(self, dialect: Dialect, body: Json, caller: Caller, *, websocket: bool = False) -> Admitted:
        """The first half of `admit`, which validates the request and writes nothing."""
        return prepare(dialect, body, caller, self.id, self._find_model, self.hosts, websocket=websocket)

    def prepare_together(self, dialect: Dialect, bodies: Sequence[Json], caller: Caller) -> list[Admitted]:
        """Their replies are merged into one, which names one model. So that is found once, and stays."""
        if len(bodies) == 1:
            return [self.prepare(dialect, bodies[0], caller)]
        found: Found | None = None

        def find_once(*asked: Any) -> Found:
            nonlocal found
            found = found or self._find_model(*asked)
            found.model.fallbacks = []
            return found

        return [prepare(dialect, body, caller, self.id, find_once, self.hosts) for body in bodies]

    def confirm(self, caller: Caller, *prepared: Admitted) -> None:
        """The second half of `admit`, which holds the caller to their limits and saves the records."""
        self._check_room(caller, len(prepared))
        # A batch waits for a worker here, where trying again leaves no failed record.
        if caller.in_batch and not (prepared[0].is_outside or any(x.takes_work for x in self.hosts())):
            raise ApiError(503, "unavailable", "No worker is taking requests.")
        save_records(caller, *prepared)

    def generate(self, admitted: Admitted) -> Generation:
        generation = Generation(admitted, self._backend, self._upstreams, self._retire)
        self._generations[admitted.job.id] = generation
        self._open.update(_holders(admitted))
        generation.start()
        return generation

    def note_recorded(self, generations: Sequence[Generation]) -> None:
        """For a batch, which closes the records of its lines itself."""
        for generation in generations:
            self._recorder.note_saved(generation)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something that belongs to no connection, until it ends or the gateway stops."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    # These may be used from any thread.

    @property
    def open_requests(self) -> int:
        return len(self._generations)

    def hosts(self) -> list[HostStatus]:
        return self._backend.hosts() if self.started else []

    def live_hosts(self) -> list[HostStatus] | None:
        """None if there is no telling."""
        return None if self.trouble() else self.hosts()

    def remembered_workers(self) -> list[Worker]:
        return self._upkeep.workers if self.started else []

    def trouble(self) -> str | None:
        return self._backend.trouble() if self.started else None

    def refresh_placement(self) -> None:
        """Tells the hosts of a change in the catalog at once. Otherwise they hear within two seconds."""
        if self.started:
            self._loop.call_soon_threadsafe(self.spawn, self._upkeep.hand_down_placement())

    def _choose_backend(self) -> Backend:
        # Imported here so that an embedded gateway, and every command, starts without Celery.
        if fleet_settings.redis_url:
            from inference.fleet.backend import Fleet

            return Fleet(self.id, fleet_settings, settings.SECRET_KEY, invitations.look_up)
        from inference.host import Host

        host = Host(self.machine, host_settings)
        self._hand_over = host.hand_over
        return host

    def _crowds_successor(self) -> bool:
        """Whether the models that it runs would not fit on this machine a second time."""
        own = [] if fleet_settings.redis_url else self.hosts()
        return any(2 * host.memory_used > host.memory_budget for host in own)

    def _find_model(self, name: str, caller: Caller, conversation: Conversation, flex: bool) -> Found:
        found = find_model(name, caller, conversation, flex)
        if self.started:
            self._backend.set_drained(found.drained_workers)
        return found

    def _check_room(self, caller: Caller, wanted: int) -> None:
        if self.draining:
            raise _shutting_down()
        if not self.started:
            raise ApiError(503, "unavailable", "Only an ASGI server can generate. Start `russet serve`.")
        for holder, limit in open_limits(caller).items():
            if self._open[holder] + wanted > limit:
                message = f"You may have {limit} requests open at a time. Try again when one ends."
                raise ApiError(429, "rate_limit_exceeded", message)

    def _deliver(self, events: Sequence[Event]) -> None:
        for event in events:
            if generation := self._generations.get(job_id_of(event.ticket)):
                try:
                    generation.handle(event)
                except Exception as error:
                    generation.fail(as_api_error(error))

    def _retire(self, generation: Generation) -> None:
        del self._generations[generation.admitted.job.id]
        self._open.subtract(holders := _holders(generation.admitted))
        for holder in holders:
            if not self._open[holder]:
                del self._open[holder]
        self._recorder.add(generation)

    def _unrecorded_ids(self) -> set[str]:
        return {*self._generations, *self._recorder.unsaved_ids}


def _holders(admitted: Admitted) -> tuple[str, ...]:
    """Whose open requests it counts among."""
    return () if admitted.record.in_batch else (admitted.job.owner, admitted.job.cache_scope)


def _shutting_down() -> ApiError:
    """The client's next try must come on a new connection, which leads to the successor."""
    message = "This gateway is shutting down. Try again."
    return ApiError(503, "unavailable", message, headers={"connection": "close"}, retry_after=1)


async def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110 (only while stopping)
        await asyncio.sleep(0.05)


gateway = Gateway()
