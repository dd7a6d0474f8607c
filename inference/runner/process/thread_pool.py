"""A few threads that owners share fairly."""

import threading
from collections import Counter, deque
from collections.abc import Callable

THREADS_AN_OWNER = 2  # So that one visitor of an app does not hold up the others.


class FairThreadPool:
    """A scope's tickets are handled in order, one at a time. No owner can occupy all the threads."""

    def __init__(self, threads: int, handle: Callable[[str], None]) -> None:
        self._handle = handle
        self._share = min(THREADS_AN_OWNER, threads - 1)
        self._tickets: dict[tuple[str, str], deque[str]] = {}  # The first is being handled or is next.
        self._ready: dict[str, deque[str]] = {}  # By owner, in turn: the scopes that wait for a thread.
        self._busy: Counter[str] = Counter()  # Threads, by owner.
        self._changed = threading.Condition()
        for _ in range(threads):
            threading.Thread(target=self._work, name="intake", daemon=True).start()

    def submit(self, owner: str, ticket: str, scope: str = "") -> None:
        with self._changed:
            tickets = self._tickets.setdefault((owner, scope), deque())
            tickets.append(ticket)
            if len(tickets) == 1:
                self._ready.setdefault(owner, deque()).append(scope)
                self._changed.notify()

    def _work(self) -> None:
        while True:
            owner, scope = self._take_turn()
            tickets = self._tickets[owner, scope]
            self._handle(tickets[0])
            with self._changed:
                tickets.popleft()
                self._busy -= Counter([owner])
                if tickets:
                    self._ready.setdefault(owner, deque()).append(scope)
                else:
                    del self._tickets[owner, scope]
                self._changed.notify()

    def _take_turn(self) -> tuple[str, str]:
        with self._changed:
            while not (owners := [owner for owner in self._ready if self._busy[owner] < self._share]):
                self._changed.wait()
            owner = owners[0]
            scopes = self._ready.pop(owner)
            scope = scopes.popleft()
            if scopes:
                self._ready[owner] = scopes
            self._busy[owner] += 1
            return owner, scope
