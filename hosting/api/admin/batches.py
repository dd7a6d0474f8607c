"""`/v1/admin/batches`: everybody's batches, without their contents."""

from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, NamedPageQuery, Page, found, page_of, reply
from hosting.batches import oversight
from hosting.batches.oversight import BatchSummary
from hosting.records.models import storable
from hosting.transport.operations import Operation


class AllBatchesView(AdminView):
    operations = {
        "get": Operation(
            "listAllBatches", "List everybody's batches", Page[BatchSummary], query=NamedPageQuery
        )
    }

    def get(self, request: Request) -> Response:
        query, batches = self.query(NamedPageQuery), oversight.overseen_by()
        if query.after:
            batches = batches.filter(pk__lt=query.after)
        return page_of([oversight.summary(batch) for batch in batches[: query.limit + 1]], query.limit)


class CancelAnyBatchView(AdminView):
    operations = {"post": Operation("cancelAnyBatch", "Stop anybody's batch", BatchSummary)}

    def post(self, request: Request, batch_id: str) -> Response:
        batch = found(oversight.overseen_by().filter(pk=storable(batch_id)).first(), "batch", batch_id)
        oversight.cancel(batch)
        return reply(oversight.summary(batch))
