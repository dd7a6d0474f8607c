"""Every worker, connected or not: what is heard now, joined to what the database remembers."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import msgspec
from django.db.models import QuerySet
from django.db.models.functions import Now

from hosting.core.environment import fleet_settings
from hosting.records.leases import LEASE
from hosting.records.models import storable
from hosting.workers.models import Worker
from inference.status import HostStatus
from inference.version import MISMATCH_HINT, PROTOCOL_VERSION, describe_mismatch

State = Literal[
    "serving", "draining", "drained", "stopping", "incompatible", "down", "unknown",
    "uninvited", "invited", "expired", "revoked",
]  # fmt: skip

# What one gateway has just written, the others need not.
JUST_SEEN = timedelta(seconds=1.5)


class ListedWorker(NamedTuple):
    name: str
    state: State
    status: HostStatus | None  # None unless it is connected.
    version: str  # Of Russet, as last heard. Empty if the worker has not said.
    last_seen_at: datetime | None = None
    drained_at: datetime | None = None
    allowed_models: tuple[str, ...] = ()
    join_by: datetime | None = None
    revoked_at: datetime | None = None
    has_token: bool = False  # It has been invited, and not revoked since.

    @property
    def is_missed(self) -> bool:
        """Whether it has been in the fleet, is meant to be, and is not connected."""
        return self.state in ("down", "unknown")

    @property
    def mismatch(self) -> str | None:
        """Why it is incompatible, if it is."""
        if not self.status or self.state != "incompatible":
            return None
        mismatch = describe_mismatch(self.status.protocol, self.version)
        return f"It {mismatch}, so they cannot work together. {MISMATCH_HINT}"


def roster(live: Sequence[HostStatus] | None, rows: Iterable[Worker] | None = None) -> list[ListedWorker]:
    """By name. `live` is None if there is no telling who is connected, as when Redis is away."""
    heard = {status.name: status for status in live or ()}
    listed = {
        name: ListedWorker(name, _state(status, drained=False), status, status.version)
        for name, status in heard.items()
    }
    for row in Worker.objects.all() if rows is None else rows:
        state = _absent_state(row) or ("unknown" if live is None else "down")
        if status := None if row.revoked_at else heard.get(row.name):
            status = msgspec.structs.replace(status, drained=row.drained_at is not None)
            state = _state(status, drained=status.drained)
        if status or row.drained_at or not row.is_embedded:
            version = (status or row.status).version
            listed[row.name] = ListedWorker(
                row.name,
                state,
                status,
                version,
                row.last_seen_at,
                None if row.revoked_at else row.drained_at,
                tuple(row.allowed_models or ()),
                row.join_by,
                row.revoked_at,
                has_token=bool(row.salt) and not row.revoked_at,
            )
    return [listed[name] for name in sorted(listed)]


def remember(live: Sequence[HostStatus]) -> list[Worker]:
    """Notes that these are connected, and returns all rows."""
    just_seen = set(seen_within(JUST_SEEN).values_list("name", flat=True))
    rows = [
        Worker(
            name=status.name,
            last_seen_at=Now(),
            last_status=msgspec.to_builtins(storable_status(status)),
            is_embedded=not fleet_settings.redis_url,
        )
        for status in sorted(live, key=lambda status: status.name)  # One order of locks for all gateways.
        if status.name not in just_seen
    ]
    fields = ["last_seen_at", "last_status", "is_embedded"]
    Worker.objects.bulk_create(rows, update_conflicts=True, unique_fields=["name"], update_fields=fields)
    return list(Worker.objects.all())


def seen_within(time: timedelta = LEASE) -> QuerySet[Worker]:
    return Worker.objects.filter(last_seen_at__gt=Now() - time)


def drained_names() -> frozenset[str]:
    return frozenset(Worker.objects.exclude(drained_at=None).values_list("name", flat=True))


def _absent_state(row: Worker) -> State | None:
    if row.revoked_at:
        return "revoked"
    if row.join_by:
        return "expired" if row.has_expired else "invited"
    return None if row.last_seen_at or row.salt else "uninvited"


def _state(status: HostStatus, *, drained: bool) -> State:
    if status.protocol != PROTOCOL_VERSION:
        return "incompatible"
    if drained:
        return "draining" if status.jobs else "drained"
    return "stopping" if status.draining else "serving"


def storable_status(status: HostStatus) -> HostStatus:
    """A load's error may quote any file."""
    replace = msgspec.structs.replace
    texts = ("error", "tool_warning", "revision", "share")
    models = (replace(m, **{name: storable(getattr(m, name)) for name in texts}) for m in status.models)
    files = {
        version: replace(
            x, revision=storable(x.revision), build=replace(x.build, family=storable(x.build.family))
        )
        for version, x in status.files.items()
    }
    addresses = {name: storable(getattr(status, name)) for name in ("peer_address", "link_address")}
    rdma_workers = tuple(map(storable, status.rdma_workers))
    return replace(status, models=tuple(models), files=files, rdma_workers=rdma_workers, **addresses)
