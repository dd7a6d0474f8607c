"""The arithmetic of memory: what weights and sequences take, against what the host allows."""

from bisect import bisect_right
from dataclasses import dataclass

from inference.runner.inbox import Inbox
from inference.runner.vitals import Vitals

KV_BLOCK = 256  # mlx-lm grows a cache by this many tokens at a time.


class LoadError(Exception):
    """Says in one line why a model cannot be loaded, and what to do."""


@dataclass(frozen=True)
class Footprint:
    """The memory that one sequence takes, as a function of its length."""

    fixed_bytes: int  # Recurrent state.
    token_bytes: dict[int | None, int]  # Per token, by attention window; None stands for full attention.

    def bytes(self, length: int) -> int:
        # Whole blocks and a spare one: a batch's blocks start wherever its longest sequence joined.
        held = (length // KV_BLOCK + 2) * KV_BLOCK
        # A window may also keep a block of padding from a longer sequence that has left.
        return self.fixed_bytes + sum(
            size * (held if window is None else min(held, window) + KV_BLOCK)
            for window, size in self.token_bytes.items()
        )

    def longest(self, room: int, limit: int) -> int:
        """The greatest length up to `limit` that fits in `room` bytes, or 0."""
        return bisect_right(range(1, limit + 1), room, key=self.bytes)


def amount(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.2f} MiB"


def wait_for_room(weights_bytes: int, budget: int, inbox: Inbox, vitals: Vitals) -> None:
    """Returns once the allowance covers the weights."""
    if weights_bytes > budget:
        raise LoadError(
            f"The weights need {amount(weights_bytes)}, and this host's memory budget is {amount(budget)}. "
            "Choose a smaller or quantized model, or raise RUSSET_MEMORY_GB."
        )
    vitals.update(state="waiting", weights_bytes=weights_bytes)
    vitals.report_memory(0, weights_bytes)
    allowance = inbox.next_allowance(None)
    while allowance.bytes < weights_bytes:
        if allowance.ceiling < weights_bytes:
            raise LoadError(
                f"The weights need {amount(weights_bytes)}, and pinned models leave "
                f"{amount(allowance.ceiling)} of this host's {amount(budget)}. "
                "Unpin one, or raise RUSSET_MEMORY_GB."
            )
        vitals.report_memory(allowance.bytes, weights_bytes)
        allowance = inbox.next_allowance(allowance)
    vitals.report_memory(allowance.bytes, 0)
