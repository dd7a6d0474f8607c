"""`/v1/admin/workers`: the hosts that this gateway has heard from. An embedded gateway lists itself."""

from typing import Annotated

from msgspec import Meta, Struct, structs
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, Limit, Page, page_of
from hosting.gateway.service import gateway
from hosting.transport.operations import Operation
from inference.status import HostStatus


class AdminWorker(HostStatus, frozen=True, kw_only=True):
    id: str


class WorkerQuery(Struct, forbid_unknown_fields=True):
    limit: Limit = 100
    after: Annotated[str, Meta(description="The `last_id` of the page before.")] = ""


class WorkersView(AdminView):
    operations = {"get": Operation("listWorkers", "List workers", Page[AdminWorker], query=WorkerQuery)}

    def get(self, request: Request) -> Response:
        query = self.query(WorkerQuery)
        hosts = sorted((host for host in gateway.hosts() if host.name > query.after), key=lambda h: h.name)
        return page_of([AdminWorker(id=host.name, **structs.asdict(host)) for host in hosts], query.limit)
