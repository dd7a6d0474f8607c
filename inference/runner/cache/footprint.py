"""The arithmetic of memory: what a sequence's cache takes as it grows."""

from bisect import bisect_right
from dataclasses import dataclass

KV_BLOCK = 256  # mlx-lm grows a cache by this many tokens at a time.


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
