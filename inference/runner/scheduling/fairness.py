"""The queue: whoever has been served the fewest tokens goes next.

Tokens count only while somebody waits. An owner who starts to wait is raised to the level of whoever went
last, so idle time earns no credit. An owner who leaves keeps any lead, so asking one at a time earns none.
Within one owner, such as a web app, its cache scopes take turns.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from inference.runner.decoding.sequence import Sequence


@dataclass(slots=True)
class Account:
    served: int = 0
    sequences: int = 0  # Waiting or running.
    waiting: dict[str, deque[Sequence]] = field(default_factory=dict)  # By scope, in order of turns.


class FairQueue:
    def __init__(self) -> None:
        self.arrivals: dict[Sequence, None] = {}  # Waiting, and new since the scheduler last looked.
        self._accounts: dict[str, Account] = {}
        self._backlog: dict[str, Account] = {}  # Those with something waiting, in order of arrival.
        self._level = 0  # What the owner who went last had been served by then.

    def __bool__(self) -> bool:
        return bool(self._backlog)

    def add(self, sequence: Sequence) -> None:
        if not self._backlog:
            self._start_afresh()
        account = self._accounts.setdefault(sequence.owner, Account())
        account.sequences += 1
        if not account.waiting:
            account.served = max(account.served, self._level)
        account.waiting.setdefault(sequence.scope, deque()).append(sequence)
        self._backlog[sequence.owner] = account
        self.arrivals[sequence] = None

    def put_back(self, sequence: Sequence) -> None:
        account = self._backlog[sequence.owner] = self._accounts[sequence.owner]
        line = account.waiting.pop(sequence.scope, deque())
        line.appendleft(sequence)
        account.waiting = {sequence.scope: line} | account.waiting

    def contenders(self, paused: Iterable[Sequence]) -> list[Sequence]:
        """Each owner's next sequence, in order. Then those that may have a claim out of turn."""
        accounts = sorted(self._backlog.values(), key=lambda account: account.served)
        firsts = [next(iter(account.waiting.values()))[0] for account in accounts]
        scopes = dict.fromkeys((each.owner, each.scope) for each in self.arrivals)
        firsts += [self._backlog[owner].waiting[scope][0] for owner, scope in scopes]
        return list(dict.fromkeys([*firsts, *paused]))

    def take(self, sequence: Sequence, prompt_tokens: int) -> None:
        """Charges for the prompt at once, so that one owner cannot take every slot that is free."""
        self._leave_queue(sequence)
        self._level = max(self._level, self.served(sequence.owner))
        self.charge(sequence.owner, prompt_tokens)

    def remove(self, sequence: Sequence, *, waiting: bool) -> None:
        if waiting:
            self._leave_queue(sequence)
        self._accounts[sequence.owner].sequences -= 1

    def charge(self, owner: str, tokens: int) -> None:
        self._accounts[owner].served += tokens

    def served(self, owner: str) -> int:
        return self._accounts[owner].served

    def _start_afresh(self) -> None:
        self._accounts = {owner: account for owner, account in self._accounts.items() if account.sequences}
        self._level = 0
        for account in self._accounts.values():
            account.served = 0

    def _leave_queue(self, sequence: Sequence) -> None:
        self.arrivals.pop(sequence, None)
        waiting = self._accounts[sequence.owner].waiting
        line = waiting.pop(sequence.scope)
        line.remove(sequence)
        if line:
            waiting[sequence.scope] = line
        if not waiting:
            del self._backlog[sequence.owner]
