"""The writers of responses that are stored."""

from msgspec import Struct, to_builtins

from hosting.accounts.callers import Caller
from hosting.core.database import request_threads
from hosting.core.errors import DATABASE_AWAY, ApiError
from hosting.dialects.responses import journal, store
from hosting.dialects.responses.replies import ResponseObject, ResponseStatus
from hosting.dialects.responses.writer import Exchange, ResponsesWriter
from hosting.gateway.reply import Reply
from hosting.gateway.service import gateway


class _KeptWriter(ResponsesWriter):
    def __init__(self, reply: Reply, exchange: Exchange, caller: Caller) -> None:
        super().__init__(reply, exchange)
        self._caller = caller
        self._packed_items = store.pack_items(exchange.items, reply.id)  # Before any transaction begins.

    def create(self, status: ResponseStatus) -> ResponseObject:
        response = self.response(status)
        store.create(self._caller, to_builtins(response), self._packed_items)
        return response


class StoringWriter(_KeptWriter):
    """The client may name this response in its next request the moment that it sees the end."""

    def admitted(self) -> None:
        self.create("in_progress")

    async def settle(self, error: ApiError | None, *, cancelled: bool) -> None:
        ending = self.ended("cancelled") if cancelled else self.failed(error) if error else self.whole()
        response = to_builtins(ending)
        try:
            await request_threads.run(store.update, response)
        except DATABASE_AWAY:
            # The reply is whole, and no request can name it until the database is back.
            gateway.spawn(request_threads.run_with_retries(store.update, response))


class BackgroundWriter(_KeptWriter):
    """Its frames go to the journal, whose last event also stores the response."""

    def admitted(self) -> None:
        response = self.create("queued")
        journal.append(self.reply.id, [self.announce("created", response), self.announce("queued", response)])

    def streams_error(self, error: ApiError) -> bool:
        return True

    def start(self) -> list[Struct]:
        return self.keep_alive()
