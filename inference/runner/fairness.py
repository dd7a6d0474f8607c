"""The queue: whoever has been served the fewest tokens goes next."""

from collections import deque
from dataclasses import dataclass, field

from inference.runner.sequence import Sequence


@dataclass(slots=True)
class Account:
    served: int = 0
    sequences: int = 0  # Waiting or running. The account is closed at zero.
    waiting: deque[Sequence] = field(default_factory=deque)


class FairQueue:
    def __init__(self) -> None:
        self._accounts: dict[str, Account] = {}
        self._backlog: dict[str, Account] = {}  # Those with something waiting, in order of arrival.
        self._level = 0  # What the owner who went last had been served by then.

    def add(self, sequence: Sequence) -> None:
        account = self._accounts.setdefault(sequence.owner, Account())
        account.sequences += 1
        if not account.waiting:
            # Time spent asking for nothing earns no credit.
            level = min((other.served for other in self._backlog.values()), default=self._level)
            account.served = max(account.served, level - 1)
        account.waiting.append(sequence)
        self._backlog[sequence.owner] = account

    def put_back(self, sequence: Sequence) -> None:
        account = self._backlog[sequence.owner] = self._accounts[sequence.owner]
        account.waiting.appendleft(sequence)

    def peek(self) -> Sequence | None:
        if not self._backlog:
            return None
        return min(self._backlog.values(), key=lambda account: account.served).waiting[0]

    def take(self, sequence: Sequence) -> None:
        """Charges for the prompt at once, so that one owner cannot take every slot that is free."""
        self._leave_queue(sequence)
        self._level = self.served(sequence.owner)
        self.charge(sequence.owner, sequence.length)

    def remove(self, sequence: Sequence, *, waiting: bool) -> None:
        if waiting:
            self._leave_queue(sequence)
        account = self._accounts[sequence.owner]
        account.sequences -= 1
        if not account.sequences:
            del self._accounts[sequence.owner]

    def charge(self, owner: str, tokens: int) -> None:
        self._accounts[owner].served += tokens

    def served(self, owner: str) -> int:
        return self._accounts[owner].served

    def _leave_queue(self, sequence: Sequence) -> None:
        waiting = self._accounts[sequence.owner].waiting
        waiting.remove(sequence)
        if not waiting:
            del self._backlog[sequence.owner]
