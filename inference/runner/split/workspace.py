"""Holds the memory that a chunk of prompt needs on its way through a layer to a small part of a share.

That memory grows with the chunk, and where attention is not fused also with the context. How much depends on
the architecture and the device, so the leader measures each chunk, and takes the other ranks to be alike.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import mlx.core as mx

SHARE = 1 / 20  # Of the smallest share's bytes.
LEAST_BYTES = 8 * 2**20
FEWEST_TOKENS = 16  # A shorter chunk's memory is mostly that of the step around it.
CHEAP_CONTEXT = 256  # Attention over so many tokens takes at most the memory that the rest of a layer does.


class Workspace:
    def __init__(self, share_bytes: int) -> None:
        self._allowed = max(share_bytes * SHARE, LEAST_BYTES)
        self._token_bytes = 0.0
        self._context = 0  # At which that was measured.

    def longest_chunk(self, context: int) -> int:
        growth = max((context + CHEAP_CONTEXT) / (self._context + CHEAP_CONTEXT), 1)
        return int(self._allowed / (self._token_bytes * growth)) if self._token_bytes else sys.maxsize

    @contextmanager
    def measuring(self, tokens: int, context: int) -> Iterator[None]:
        """Around a pass that is also evaluated. What it leaves in memory is KV, which the budget counts."""
        if tokens < FEWEST_TOKENS:
            yield
            return
        before = mx.get_active_memory()
        mx.reset_peak_memory()
        yield
        mx.synchronize()  # Metal frees a pass's last arrays only after its result is known.
        spent = mx.get_peak_memory() - max(before, mx.get_active_memory())
        self._token_bytes, self._context = max(spent, 0) / tokens, context
