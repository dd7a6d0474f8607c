"""A few threads that owners share fairly."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue


class Lane:
    """An owner's tickets are handled in order, on one thread at a time, so no owner can occupy them all."""

    def __init__(self, threads: int, handle: Callable[[str], None]) -> None:
        self._handle = handle
        self._tickets: dict[str, deque[str]] = {}  # By owner; the first is being handled or is next.
        self._turns: SimpleQueue[str] = SimpleQueue()
        self._lock = threading.Lock()
        for _ in range(threads):
            threading.Thread(target=self._work, name="lane", daemon=True).start()

    def submit(self, owner: str, ticket: str) -> None:
        with self._lock:
            tickets = self._tickets.setdefault(owner, deque())
            tickets.append(ticket)
            if len(tickets) == 1:
                self._turns.put(owner)

    def _work(self) -> None:
        while True:
            owner = self._turns.get()
            tickets = self._tickets[owner]
            self._handle(tickets[0])
            with self._lock:
                tickets.popleft()
                if tickets:
                    self._turns.put(owner)
                else:
                    del self._tickets[owner]
