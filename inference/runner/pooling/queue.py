"""Chooses the rows of the next round, and sorts them into passes.

Rows are taken one at a time from whoever has been served the fewest tokens, so a query joins the next round
however much indexing waits. An owner who starts to wait is raised to the level of whoever went last, so idle
time earns no credit. Within an owner, cache scopes take turns. Within a scope, the smallest job and the
oldest do, so that one's own indexing neither holds up one's queries nor is starved by them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from inference.runner.pooling.request import PoolingRequest, TokenRow


class Taken(NamedTuple):
    request: PoolingRequest
    row: TokenRow


@dataclass
class Line:
    """A scope's requests, oldest first."""

    requests: list[PoolingRequest] = field(default_factory=list)
    turns: int = 0

    def next(self, longest: int) -> PoolingRequest | None:
        able = [request for request in self.requests if request.rows[-1].length <= longest]
        if not able:
            return None
        return able[0] if self.turns % 2 else min(able, key=lambda request: request.tokens)


@dataclass
class Account:
    served: int
    lines: dict[str, Line] = field(default_factory=dict)  # By scope, in order of turns.


class RowQueue:
    def __init__(self) -> None:
        self._accounts: dict[str, Account] = {}
        self._level = 0

    def __bool__(self) -> bool:
        return any(account.lines for account in self._accounts.values())

    def add(self, request: PoolingRequest) -> None:
        account = self._accounts.setdefault(request.job.owner, Account(self._level))
        if not account.lines:
            account.served = max(account.served, self._level)
        account.lines.setdefault(request.job.cache_scope, Line()).requests.append(request)

    def remove(self, request: PoolingRequest) -> None:
        lines = self._accounts[request.job.owner].lines
        lines[request.job.cache_scope].requests.remove(request)
        if not lines[request.job.cache_scope].requests:
            del lines[request.job.cache_scope]
        if not self:
            self._accounts, self._level = {}, 0

    def take(self, tokens: int, longest: int) -> list[Taken]:
        """About this many tokens, and at least one row. A job with a row beyond `longest` waits."""
        taken: list[Taken] = []
        while request := next(self._contenders(longest), None):
            if taken and request.rows[-1].length > tokens:
                break
            row = request.rows.pop()
            taken.append(Taken(request, row))
            tokens -= row.length
            self._charge(request, row)
        return taken

    def _contenders(self, longest: int) -> Iterator[PoolingRequest]:
        for account in sorted(self._accounts.values(), key=lambda account: account.served):
            yield from filter(None, (line.next(longest) for line in account.lines.values()))

    def _charge(self, request: PoolingRequest, row: TokenRow) -> None:
        account, scope = self._accounts[request.job.owner], request.job.cache_scope
        self._level = max(self._level, account.served)
        account.served += row.length
        account.lines[scope] = account.lines.pop(scope)
        account.lines[scope].turns += 1
        request.tokens -= row.length
        if not request.rows:
            self.remove(request)


def into_passes(taken: list[Taken], padding: int, fits: Callable[[int, int], bool]) -> list[list[Taken]]:
    """Rows of similar length, shortest first. `padding` is what a further pass would cost, in tokens."""
    passes: list[list[Taken]] = []
    padded = 0
    for each in sorted(taken, key=lambda each: each.row.length):
        last, length = passes[-1] if passes else [], each.row.length
        padded += len(last) * (length - last[-1].row.length) if last else 0
        if last and padded <= padding and fits(len(last) + 1, length):
            last.append(each)
        else:
            passes.append([each])
            padded = 0
    return passes
