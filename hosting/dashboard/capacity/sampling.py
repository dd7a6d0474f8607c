"""Keeps the history of load. These hold:

- A request costs no query here. Samples and waits are added up in memory, and saved every few seconds.
- Storage is bounded: a row an hour for the fleet, each worker and each registered model, for as long as the
  longest period, and a row a minute for the last hour.
- Time in which no gateway ran, or none could hear the workers, has no samples and counts for nothing.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from statistics import fmean

from django.db import connection, transaction
from django.utils import timezone

from hosting.catalog.models import ServedModel
from hosting.core.database import record_thread
from hosting.dashboard.models import Load
from hosting.dashboard.overview.periods import PERIODS, Grain, step_start
from hosting.gateway.service import gateway
from hosting.gateway.upkeep import repeat
from hosting.records.models import Request
from inference.status import HostStatus, ModelStatus

SAMPLE_SECONDS = 1
SAVE_SECONDS = 10
KEPT = {Grain.MINUTE: PERIODS["1h"], Grain.HOUR: max(PERIODS.values(), key=lambda period: period.length)}

# The phases of a request that each column counts.
WAITS = {"loading_ms": ("download", "loading"), "slot_ms": ("slot", "paused"), "memory_ms": ("memory",)}
BYTES = ("weights_bytes", "kv_bytes", "cache_bytes")
SUMS = ("samples", "busy", "flex_only", *BYTES, "budget_bytes", "requests", *WAITS)
PEAKS = ("peak_bytes", "longest_wait_ms")

Kind = Load.Kind
Amounts = Mapping[str, float]
Rows = defaultdict[tuple[datetime, str, str], defaultdict[str, float]]  # By minute, kind and name.

_TABLE = Load._meta.db_table
_UPSERT = f"""
    INSERT INTO {_TABLE} (grain, kind, name, start, {", ".join(SUMS + PEAKS)})
    VALUES ({", ".join(["%s"] * (4 + len(SUMS + PEAKS)))})
    ON CONFLICT (grain, kind, name, start) DO UPDATE SET
    {", ".join(f"{x} = {_TABLE}.{x} + excluded.{x}" for x in SUMS)},
    {", ".join(f"{x} = {{greatest}}({_TABLE}.{x}, excluded.{x})" for x in PEAKS)}
"""


class Sampler:
    def __init__(self) -> None:
        self._unsaved = _no_rows()
        self._lock = threading.Lock()  # Records are closed on other threads.

    async def run(self) -> None:
        async def look() -> None:
            if (hosts := gateway.live_hosts()) is not None:
                self.add_sample(hosts, timezone.now())

        await asyncio.gather(
            repeat(look, SAMPLE_SECONDS), repeat(lambda: record_thread.run(self.save), SAVE_SECONDS)
        )

    def add_sample(self, hosts: Sequence[HostStatus], moment: datetime) -> None:
        copies: defaultdict[str, list[tuple[HostStatus, ModelStatus]]] = defaultdict(list)
        workers = []
        for host in hosts:
            for model in host.models:
                copies[model.name].append((host, model))
            workers.append(_sample([(host, model) for model in host.models]))
            self._add(moment, Kind.WORKER, host.name, workers[-1] | _one_sample([host]))
        for name, some in copies.items():
            self._add(moment, Kind.MODEL, name, _sample(some))
        fleet = _sample([copy for some in copies.values() for copy in some])
        shares = {x: fmean(worker[x] for worker in workers) for x in ("busy", "flex_only") if workers}
        self._add(moment, Kind.FLEET, "", fleet | shares | _one_sample(hosts))

    def add_requests(self, requests: Sequence[Request], **_: object) -> None:
        for request in requests:
            phases: dict[str, float] | None = request.phases_ms
            if not phases or "flex" in phases or request.in_batch or request.api == "count_tokens":
                continue
            waits = {column: sum(phases.get(name, 0) for name in names) for column, names in WAITS.items()}
            amounts = waits | {"requests": 1, "longest_wait_ms": sum(waits.values())}
            for kind, name in ((Kind.FLEET, ""), (Kind.WORKER, request.worker), (Kind.MODEL, request.model)):
                self._add(request.created_at, kind, name, amounts)

    def save(self) -> None:
        """What cannot be saved is dropped, which leaves a gap and skews nothing."""
        with self._lock:
            rows, self._unsaved = self._unsaved, _no_rows()
        registered = set(ServedModel.objects.values_list("name", flat=True))
        for minute in {minute for minute, kind, _ in rows if kind == Kind.FLEET}:
            for name in registered:  # A model that is not loaded is idle.
                rows[minute, Kind.MODEL, name]["samples"] = rows[minute, Kind.FLEET, ""]["samples"]
        adapt = connection.ops.adapt_datetimefield_value
        values = [
            (grain.value, str(kind), name, adapt(step_start(minute, grain)), *(row[x] for x in SUMS + PEAKS))
            for (minute, kind, name), row in rows.items()
            if kind != Kind.MODEL or name in registered
            for grain in KEPT
        ]
        statement = _UPSERT.format(greatest="MAX" if connection.vendor == "sqlite" else "GREATEST")
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.executemany(statement, sorted(values))  # One order of locks for all gateways.

    def _add(self, moment: datetime, kind: str, name: str, amounts: Amounts) -> None:
        with self._lock:
            row = self._unsaved[moment.replace(second=0, microsecond=0), kind, name]
            for column, amount in amounts.items():
                row[column] = max(row[column], amount) if column in PEAKS else row[column] + amount


def expire(**_: object) -> None:
    for grain, period in KEPT.items():
        Load.objects.filter(grain=grain, start__lt=period.starts()[0]).delete()


def _no_rows() -> Rows:
    return defaultdict(lambda: defaultdict(float))


def _one_sample(hosts: Sequence[HostStatus]) -> dict[str, float]:
    return {"samples": 1, "budget_bytes": sum(host.memory_budget for host in hosts)}


def _sample(copies: Sequence[tuple[HostStatus, ModelStatus]]) -> dict[str, float]:
    running = [host for host, model in copies if model.running]
    busy = any(not 0 < host.jobs == host.flex_jobs for host in running)
    resident = [model for _, model in copies if model.state in ("loading", "ready")]
    memory = {column: float(sum(getattr(model, column) for model in resident)) for column in BYTES}
    peak = memory["weights_bytes"] + memory["kv_bytes"]
    return memory | {"busy": busy, "flex_only": bool(running) and not busy, "peak_bytes": peak}
