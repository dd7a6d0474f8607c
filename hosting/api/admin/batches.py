"""`/v1/admin/batches`: everybody's batches, without their contents."""

from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, Limit, Name, Page, page_of, reply
from hosting.batches import oversight
from hosting.batches.oversight import BatchSummary
from hosting.core.errors import ApiError, quoted
from hosting.records.models import storable
from hosting.transport.operations import Operation


class AllBatchesQuery(Struct, forbid_unknown_fields=True):
    limit: Limit = 100
    after: Name = ""


class AllBatchesView(AdminView):
    operations = {
        "get": Operation(
            "listAllBatches", "List everybody's batches", Page[BatchSummary], query=AllBatchesQuery
        )
    }

    def get(self, request: Request) -> Response:
        query, batches = self.query(AllBatchesQuery), oversight.overseen_by()
        if query.after:
            batches = batches.filter(pk__lt=query.after)
        return page_of([oversight.summary(batch) for batch in batches[: query.limit + 1]], query.limit)


class CancelAnyBatchView(AdminView):
    operations = {"post": Operation("cancelAnyBatch", "Stop anybody's batch", BatchSummary)}

    def post(self, request: Request, batch_id: str) -> Response:
        if not (batch := oversight.overseen_by().filter(pk=storable(batch_id)).first()):
            message = f"There is no batch {quoted(batch_id)}. `GET /v1/admin/batches` lists them."
            raise ApiError(404, "not_found", message)
        oversight.cancel(batch)
        return reply(oversight.summary(batch))
