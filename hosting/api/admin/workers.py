"""`/v1/admin/workers`: the remembered workers, and their maintenance. An embedded gateway lists itself."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, structs
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, Limit, Page, page_of, reply
from hosting.gateway.service import gateway
from hosting.transport.operations import Operation
from hosting.workers import maintenance
from hosting.workers.roster import ListedWorker, State, roster
from inference.status import HostStatus
from inference.version import VERSION


class AdminWorker(HostStatus, frozen=True, kw_only=True):
    id: str
    state: State
    gateway_version: str  # Of the gateway that answers.
    last_seen_at: datetime | None
    drained_at: datetime | None


class Forgotten(Struct):
    id: str
    deleted: bool = True


class WorkerQuery(Struct, forbid_unknown_fields=True):
    limit: Limit = 100
    after: Annotated[str, Meta(description="The `last_id` of the page before.")] = ""


class WorkersView(AdminView):
    operations = {"get": Operation("listWorkers", "List workers", Page[AdminWorker], query=WorkerQuery)}

    def get(self, request: Request) -> Response:
        query = self.query(WorkerQuery)
        workers = [_described(each) for each in roster(gateway.live_hosts()) if each.name > query.after]
        return page_of(workers, query.limit)


class WorkerView(AdminView):
    operations = {
        "get": Operation("getWorker", "Get a worker", AdminWorker),
        "delete": Operation("forgetWorker", "Forget a worker that is down", Forgotten),
    }

    def get(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.find(name, gateway.live_hosts())))

    def delete(self, request: Request, name: str) -> Response:
        return reply(Forgotten(maintenance.forget(name, gateway.live_hosts()).name))


class DrainView(AdminView):
    operations = {"post": Operation("drainWorker", "Drain a worker", AdminWorker)}

    def post(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.drain(name, gateway.live_hosts())))


class ResumeView(AdminView):
    operations = {"post": Operation("resumeWorker", "Resume a drained worker", AdminWorker)}

    def post(self, request: Request, name: str) -> Response:
        return reply(_described(maintenance.resume(name, gateway.live_hosts())))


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
        **structs.asdict(status),
    )
