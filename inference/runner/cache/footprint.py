"""The arithmetic of memory: what a sequence's cache takes as it grows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

KV_BLOCK = 256  # mlx-lm grows a cache by this many tokens at a time.


def capacity(length: int) -> int:
    """The slots that a cache of this many tokens has: whole blocks."""
    return -(-length // KV_BLOCK) * KV_BLOCK


@dataclass(frozen=True)
class Footprint:
    """The memory that one sequence takes, as a function of its length."""

    fixed_bytes: int  # Recurrent state.
    token_bytes: dict[int | None, int]  # Per token, by attention window; None stands for full attention.
    is_padded: bool = False  # The model's batch pads every row to the longest.

    def bytes(self, length: int) -> int:
        # A padded batch's blocks start wherever its longest sequence joined, so it may hold one more.
        held = capacity(length) + self.is_padded * KV_BLOCK
        # Past its width, a window holds the tokens that it was last fed, or padding.
        return self.fixed_bytes + sum(
            size * (held if window is None else min(held, window + KV_BLOCK))
            for window, size in self.token_bytes.items()
        )

    def batch_bytes(self, lengths: Collection[int]) -> int:
        """What sequences of these lengths take when they run together."""
        if self.is_padded and lengths:
            return len(lengths) * self.bytes(max(lengths))
        if len(lengths) <= 1:
            return sum(map(self.bytes, lengths))
        # The scheduler asks at every step, and most rows have the same few sizes.
        blocks = Counter([(length - 1) // KV_BLOCK + 1 for length in lengths])
        return sum([rows * self.bytes(count * KV_BLOCK) for count, rows in blocks.items()])

    def longest(self, room: int, limit: int) -> int:
        """The greatest length up to `limit` that fits in `room` bytes, or 0."""
        return bisect_right(range(1, limit + 1), room, key=self.bytes)


def amount(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.2f} MiB"
