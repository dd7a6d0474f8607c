"""The queue of a model's work, whether replies or texts to embed: whoever has been served least goes next.

- Tokens count only while somebody waits.
- An owner who starts to wait is raised to the level of whoever went last, so idle time earns no credit.
- An owner who leaves keeps any lead, so asking for one thing at a time earns none either.
- Within one owner, such as a web app, its cache scopes take turns.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from inference.jobs import Job


class Work(Protocol):
    @property
    def owner(self) -> str: ...

    @property
    def scope(self) -> str: ...


@dataclass(eq=False)
class JobWork:
    """A job that waits for its turns as a whole, and not as one sequence for each choice."""

    job: Job

    def __post_init__(self) -> None:
        self.owner, self.scope, self.ticket = self.job.owner, self.job.cache_scope, self.job.ticket


WorkT = TypeVar("WorkT", bound=Work)


@dataclass(slots=True)
class Account(Generic[WorkT]):
    served: int = 0
    unfinished: int = 0  # Waiting or running.
    waiting: dict[str, deque[WorkT]] = field(default_factory=dict)  # By scope, in order of turns.


class FairQueue(Generic[WorkT]):
    def __init__(self) -> None:
        self.arrivals: dict[WorkT, None] = {}  # Waiting, and new since the scheduler last looked.
        self._accounts: dict[str, Account[WorkT]] = {}
        self._backlog: dict[str, Account[WorkT]] = {}  # Those with something waiting, in order of arrival.
        self._level = 0  # What the owner who went last had been served by then.

    def __bool__(self) -> bool:
        return bool(self._backlog)

    def add(self, work: WorkT) -> None:
        if not self._backlog:
            self._start_afresh()
        account = self._accounts.setdefault(work.owner, Account())
        account.unfinished += 1
        if not account.waiting:
            account.served = max(account.served, self._level)
        account.waiting.setdefault(work.scope, deque()).append(work)
        self._backlog[work.owner] = account
        self.arrivals[work] = None

    def put_back(self, work: WorkT) -> None:
        account = self._backlog[work.owner] = self._accounts[work.owner]
        line = account.waiting.pop(work.scope, deque())
        line.appendleft(work)
        account.waiting = {work.scope: line} | account.waiting

    def contenders(self, paused: Iterable[WorkT]) -> list[WorkT]:
        """Each owner's next work, in order. Then those that may have a claim out of turn."""
        firsts = [next(iter(account.waiting.values()))[0] for account in self._in_order()]
        scopes = dict.fromkeys((each.owner, each.scope) for each in self.arrivals)
        firsts += [self._backlog[owner].waiting[scope][0] for owner, scope in scopes]
        return list(dict.fromkeys([*firsts, *paused]))

    def lines(self) -> Iterator[deque[WorkT]]:
        """What each scope has waiting, oldest first, in the order in which the scopes should be served."""
        return (line for account in self._in_order() for line in account.waiting.values())

    def serve(self, work: WorkT, tokens: int) -> None:
        """Charges for a turn, and sends the work's scope to the back. The work keeps its place in line."""
        account = self._accounts[work.owner]
        account.waiting[work.scope] = account.waiting.pop(work.scope)
        self._level = max(self._level, account.served)
        account.served += tokens

    def take(self, work: WorkT, prompt_tokens: int) -> None:
        """Charges for the prompt at once, so that one owner cannot take every slot that is free."""
        self.serve(work, prompt_tokens)
        self._leave_queue(work)

    def remove(self, work: WorkT, *, waiting: bool) -> None:
        if waiting:
            self._leave_queue(work)
        self._accounts[work.owner].unfinished -= 1

    def charge(self, owner: str, tokens: int) -> None:
        self._accounts[owner].served += tokens

    def served(self, owner: str) -> int:
        return self._accounts[owner].served

    def _in_order(self) -> list[Account[WorkT]]:
        return sorted(self._backlog.values(), key=lambda account: account.served)

    def _start_afresh(self) -> None:
        self._accounts = {owner: account for owner, account in self._accounts.items() if account.unfinished}
        self._level = 0
        for account in self._accounts.values():
            account.served = 0

    def _leave_queue(self, work: WorkT) -> None:
        self.arrivals.pop(work, None)
        waiting = self._accounts[work.owner].waiting
        line = waiting.pop(work.scope)
        line.remove(work)
        if line:
            waiting[work.scope] = line
        if not waiting:
            del self._backlog[work.owner]
