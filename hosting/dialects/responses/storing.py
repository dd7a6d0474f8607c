"""The writers of responses that are stored."""

import contextlib
from collections.abc import Callable
from functools import partial

from msgspec import Struct, to_builtins

from hosting.accounts.callers import Caller
from hosting.core.database import request_threads
from hosting.core.database_space import has_room
from hosting.core.errors import DATABASE_AWAY, ApiError
from hosting.dialects.responses import inputs, journal, quota, store
from hosting.dialects.responses.replies import ResponseObject
from hosting.dialects.responses.writer import Exchange, ResponsesWriter
from hosting.gateway.reply import Reply
from hosting.gateway.service import gateway


class _KeptWriter(ResponsesWriter):
    def __init__(self, reply: Reply, exchange: Exchange, caller: Caller) -> None:
        super().__init__(reply, exchange)
        if not has_room(share_of_reserve=0.5):  # Half, so that nobody's files can cause this.
            message = (
                "The service's disk has no room for stored responses. Send `store: false`, or ask an admin."
            )
            raise ApiError(507, "insufficient_storage", message, "store", headers={"x-should-retry": "false"})
        quota.check(caller)
        self._caller = caller
        previous_id = exchange.settings["previous_response_id"]
        self._input = inputs.pack(exchange.items, reply.id, caller.scope, previous_id)

    def create(self, response: ResponseObject) -> None:
        store.create(self._caller, to_builtins(response), self._input)


class StoringWriter(_KeptWriter):
    """Stores a response just before its client learns its id, and again before the client sees its end.

    Not at admission, since a runner may yet refuse the request, and nothing is stored for a refusal.
    """

    _is_stored = False

    async def opening(self) -> None:
        with contextlib.suppress(*DATABASE_AWAY):  # Its end will store it.
            await request_threads.run(self.create, self.response("in_progress"))
            self._is_stored = True

    async def settle(self, error: ApiError | None, *, cancelled: bool) -> None:
        if error and not self.reply.completion_tokens and not (self._is_stored and error.status >= 500):
            if self._is_stored:  # A keep-alive opened the stream before the refusal came.
                await _write(partial(store.delete, self.reply.id))
            return
        ending = self.ended("cancelled") if cancelled else self.failed(error) if error else self.whole()
        await _write(
            partial(store.update, to_builtins(ending)) if self._is_stored else partial(self.create, ending)
        )


async def _write(work: Callable[[], None]) -> None:
    try:
        await request_threads.run(work)
    except DATABASE_AWAY:
        # The reply is whole, and no request can name it until the database is back.
        gateway.spawn(request_threads.run_with_retries(work))


class BackgroundWriter(_KeptWriter):
    """Its frames go to the journal, whose last event also stores the response."""

    def store_at_admission(self) -> None:
        self.create(response := self.response("queued"))
        journal.append(self.reply.id, [self.announce("created", response), self.announce("queued", response)])

    def streams_error(self, error: ApiError) -> bool:
        return True

    def start(self) -> list[Struct]:
        return self.keep_alive()
