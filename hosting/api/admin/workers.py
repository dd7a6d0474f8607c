"""`/v1/admin/workers`: invitations, maintenance and disks. An embedded gateway lists itself."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, structs
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, Deleted, Name, NamedPageQuery, Page, body_shape, page_of, reply
from hosting.core.editing import check_names
from hosting.gateway.service import gateway
from hosting.transport.bodies import validate
from hosting.transport.operations import Operation
from hosting.workers import disks, invitations, maintenance
from hosting.workers.models import Worker
from hosting.workers.roster import ListedWorker, State, roster
from inference.status import HostStatus
from inference.version import VERSION


class AdminWorker(HostStatus, frozen=True, kw_only=True):
    id: str
    state: State
    gateway_version: str  # Of the gateway that answers.
    last_seen_at: datetime | None
    drained_at: datetime | None
    allowed_models: tuple[str, ...] | None  # None: every model.
    join_by: datetime | None  # When its token expires, if that has not been used yet.
    revoked_at: datetime | None


class InvitedWorker(AdminWorker, frozen=True, kw_only=True):
    token: str
    warnings: list[str]


class Invitee(Struct):
    name: Name
    allowed_models: list[str] | UnsetType | None = UNSET  # Unset: as before, or at first every model.
    days: Annotated[int, Meta(ge=1, le=invitations.MOST_DAYS_TO_JOIN)] = invitations.DAYS_TO_JOIN


WorkerFields = body_shape("WorkerFields", Worker, invitations.WORKER_FIELDS)


class Disks(Struct):
    data: list[disks.MachineDisk]


class WorkersView(AdminView):
    operations = {
        "get": Operation("listWorkers", "List workers", Page[AdminWorker], query=NamedPageQuery),
        "post": Operation(
            "inviteWorker", "Invite a worker, in place of any earlier token", InvitedWorker, Invitee
        ),
    }

    def get(self, request: Request) -> Response:
        query = self.query(NamedPageQuery)
        workers = [_described(each) for each in roster(gateway.live_hosts()) if each.name > query.after]
        return page_of(workers, query.limit)

    def post(self, request: Request) -> Response:
        body = self.body()
        check_names(body, Invitee.__struct_fields__)
        invitee = validate(body, Invitee)
        values = {field: body[field] for field in invitations.WORKER_FIELDS if field in body}
        worker, token, warnings = invitations.invite(invitee.name, values, invitee.days)
        described = structs.asdict(_described(maintenance.find(worker.name, [])))
        return reply(InvitedWorker(**described, token=token, warnings=warnings))


class WorkerView(AdminView):
    operations = {
        "get": Operation("getWorker", "Get a worker", AdminWorker),
        "patch": Operation("updateWorker", "Change what a worker may serve", AdminWorker, WorkerFields),
        "delete": Operation("forgetWorker", "Forget a worker that is down", Deleted),
    }

    def get(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.find(name, gateway.live_hosts())))

    def patch(self, request: Request, name: str) -> Response:
        name = maintenance.find(name, gateway.live_hosts()).name
        invitations.edit_worker(invitations.named(name), self.body())
        return self.get(request, name)

    def delete(self, request: Request, name: str) -> Response:
        return reply(Deleted(maintenance.forget(name, gateway.live_hosts()).name))


class DrainView(AdminView):
    operations = {"post": Operation("drainWorker", "Drain a worker", AdminWorker)}

    def post(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.drain(name, gateway.live_hosts())))


class ResumeView(AdminView):
    operations = {"post": Operation("resumeWorker", "Resume a drained worker", AdminWorker)}

    def post(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.resume(name, gateway.live_hosts())))


class RevokeView(AdminView):
    operations = {"post": Operation("revokeWorker", "End a worker's token", AdminWorker)}

    def post(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.revoke(name, gateway.live_hosts())))


class DisksView(AdminView):
    operations = {"get": Operation("listDisks", "Show what disks hold, and what pruning would free", Disks)}

    def get(self, request: Request) -> Response:
        return reply(Disks(disks.prune(dry_run=True)))


class PruneView(AdminView):
    operations = {"post": Operation("pruneDisks", "Delete what Russet downloaded and no model uses", Disks)}

    def post(self, request: Request) -> Response:
        return reply(Disks(disks.prune(dry_run=False)))


def _described(worker: ListedWorker) -> AdminWorker:
    status = worker.status or HostStatus(
        name=worker.name, version=worker.version, drained=worker.drained_at is not None
    )
    return AdminWorker(
        id=worker.name,
        state=worker.state,
        gateway_version=VERSION,
        last_seen_at=worker.last_seen_at,
        drained_at=worker.drained_at,
        allowed_models=worker.allowed_models or None,
        join_by=worker.join_by,
        revoked_at=worker.revoked_at,
        **structs.asdict(status),
    )
