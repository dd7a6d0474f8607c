"""The steps of a reply that its transport has yet to take. Both ends run on the event loop."""

import asyncio

from inference.events import Step


class UnreadSteps:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._news: asyncio.Future[None] | None = None  # For which the reader waits.
        self._is_eager = True
        self._is_closed = False
        self._timer: asyncio.TimerHandle | None = None

    def add(self, step: Step) -> None:
        self._steps.append(step)
        if self._is_eager:
            self._wake()

    def close(self) -> None:
        """The reply has ended, so no read waits from now on."""
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        self._wake()

    async def read(self, patience: float, *, eagerly: bool) -> list[Step]:
        """The steps since the last read. Waits for the end or `patience` seconds, or `eagerly` for a step."""
        if not (self._is_closed or (eagerly and self._steps)):
            self._is_eager = eagerly
            loop = asyncio.get_running_loop()
            if self._timer is None:  # An earlier read's will do, which saves a timer for each token.
                self._timer = loop.call_later(patience, self._time_out)
            self._news = loop.create_future()
            await self._news
        steps, self._steps = self._steps, []
        return steps

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _time_out(self) -> None:
        self._timer = None
        self._wake()
