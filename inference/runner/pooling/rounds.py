"""Chooses the rows of the next round, and sorts them into passes.

Rows are taken one at a time in the fair queue's order, so a query joins the next round however much indexing
waits. Within a scope, the smallest job and the oldest take turns, so that one's own indexing neither holds up
one's queries nor is starved by them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from inference.runner.pooling.request import PoolingRequest, TokenRow
from inference.runner.scheduling.fairness import FairQueue


class Taken(NamedTuple):
    request: PoolingRequest
    row: TokenRow


def take_round(queue: FairQueue[PoolingRequest], tokens: int, longest: int) -> list[Taken]:
    """About this many tokens, and at least one row. A job with a row beyond `longest` waits."""
    taken: list[Taken] = []
    while able := next(filter(None, (_able(line, longest) for line in queue.lines())), None):
        oldest = able[0]
        request = oldest if oldest.was_passed else min(able, key=lambda request: request.tokens)
        if taken and request.rows[-1].length > tokens:
            break
        oldest.was_passed = request is not oldest
        row = request.rows.pop()
        taken.append(Taken(request, row))
        tokens -= row.length
        request.tokens -= row.length
        queue.serve(request, row.length)
        if not request.rows:
            queue.remove(request, waiting=True)
    return taken


def _able(line: Iterable[PoolingRequest], longest: int) -> list[PoolingRequest]:
    return [request for request in line if request.rows[-1].length <= longest]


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
