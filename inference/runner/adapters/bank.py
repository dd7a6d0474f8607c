"""All that adapters add to one product, stored so that `mx.gather_mm` picks each token's part.

A *block* is what one adapter adds to one member of a joined product, such as Q. A bank holds its blocks end
to end, in one array for A and one for B, with a row for each unit of rank. It has no padding, and is the only
copy of its adapters' weights.

- `gather_mm` needs matrices of one shape. It gets a view in which a *window* of rows starts at every row, and
  a token takes the window that starts at its block. Windows are as high as the pass's highest rank. For a
  lower rank, or none, the window also covers other blocks, whose part is zeroed between the two products.
- Blocks are in order of rank, so no window runs past the end.
- Members differ in width, so B is cut into *tiles* of a width that divides them all. The tiles' results lie
  side by side as the joined product's do.
- So any mix of adapters, ranks and targets costs two products and a sum, and at most one operation more.

Metal reads such views in place. With rows along the rank, it uses its row kernel for the long sums of A and
its column kernel for the short ones of B, and each keeps most of its lanes busy.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from inference.runner.fusion.selection import Adapters, Form, Picks
from inference.runner.models.lora.deltas import Delta


class Block(NamedTuple):
    rank: int
    adapter: str
    member: int
    shares_a: bool  # With the block before it, as members do that were trained as one matrix.


class Layout(NamedTuple):
    """Banks with equal layouts, such as those of one product in every layer, share their `Picks`."""

    blocks: tuple[Block, ...]
    tiles: tuple[int, ...]  # The member that each belongs to.
    experts: int

    def height(self, highest: int) -> int:
        """That of the windows, in a pass that has no higher rank. Zero if no token can have a block here."""
        return max((block.rank for block in self.blocks if block.rank <= highest), default=0)

    def find(self, adapters: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each adapter: its rank and its first row of A by member, and its first row of B by tile."""
        rows, tiles = {adapter: row for row, adapter in enumerate(adapters)}, np.array(self.tiles)
        ranks, a = np.zeros((2, len(rows), tiles[-1] + 1), np.uint32)
        b, a_start, b_start = np.zeros((len(rows), len(tiles)), np.uint32), 0, 0
        for rank, adapter, member, shares_a in self.blocks:
            height, count = rank * self.experts, self.tiles.count(member)
            a_start -= height * shares_a
            if (row := rows.get(adapter)) is not None:
                ranks[row, member], a[row, member] = rank, a_start
                b[row, tiles == member] = b_start + height * np.arange(count)
            a_start, b_start = a_start + height, b_start + height * count
        return ranks, a, b


def pick(layouts: Sequence[Layout], adapters: Adapters) -> tuple[Form, list[Picks]]:
    """Each array has a row for each of these adapters. A layout that the pass can skip gets none."""
    distinct, order = np.unique(adapters, return_inverse=True)
    found = [layout.find(distinct.tolist()) for layout in layouts]
    highest = max((int(ranks.max()) for ranks, _, _ in found), default=0)
    heights = [layout.height(highest) for layout in layouts]
    is_masked = any(ranks.min() < height for (ranks, _, _), height in zip(found, heights, strict=True))
    picks = []
    for layout, (ranks, a, b), height in zip(layouts, found, heights, strict=True):
        arrays = {"a": a, "b": b} | ({"ranks": ranks} if layout.experts > 1 else {})
        if is_masked:
            arrays["mask"] = np.arange(height) < ranks[..., None, None]
        # Without an axis for a lone member, a step's result has the product's shape already.
        rows = (order, 0) if len(layout.tiles) == 1 else order
        picks.append({name: mx.array(each[rows]) for name, each in arrays.items() if height})
    return Form(highest, len(adapters) > 1, is_masked), picks


class Bank:
    def __init__(self, deltas: Mapping[tuple[str, int], Delta], widths: list[int], dtype: mx.Dtype) -> None:
        """`deltas` are by adapter and member, and `widths` are the members' outputs."""
        keys = sorted(deltas, key=lambda key: (deltas[key].a.shape[-1], key))
        ordered = [deltas[key] for key in keys]
        shares = [False, *(one.a is other.a for one, other in pairwise(ordered))]
        blocks = [
            Block(deltas[key].a.shape[-1], *key, shared) for key, shared in zip(keys, shares, strict=True)
        ]
        (experts, self._inputs, _), self._tile = ordered[0].a.shape, math.gcd(*widths)
        tiles = tuple(member for member, width in enumerate(widths) for _ in range(width // self._tile))
        self.layout, self._widths = Layout(tuple(blocks), tiles, experts), widths
        self._a = _end_to_end(
            [each.a.swapaxes(1, 2) for each, shared in zip(ordered, shares, strict=True) if not shared], dtype
        )
        self._b = _end_to_end(
            [mx.unflatten(each.b, -1, (-1, self._tile)).transpose(2, 0, 1, 3) for each in ordered], dtype
        )
        self._windows = {
            rank: (_windows(self._a, rank, self._inputs).swapaxes(1, 2), _windows(self._b, rank, self._tile))
            for rank in {block.rank for block in blocks}
        }
        mx.eval(self._windows)

    def deltas(self) -> dict[tuple[str, int], Delta]:
        (blocks, _, experts), deltas, a_start, b_start = self.layout, {}, 0, 0
        for rank, adapter, member, shares_a in blocks:
            if not shares_a:
                a = self._a[a_start : a_start + experts * rank * self._inputs]
                a, a_start = a.reshape(experts, rank, -1).swapaxes(1, 2), a_start + a.size
            b = self._b[b_start : b_start + experts * rank * self._widths[member]]
            b, b_start = b.reshape(-1, experts, rank, self._tile).transpose(1, 2, 0, 3), b_start + b.size
            deltas[adapter, member] = Delta(a, b.flatten(2))
        return deltas

    def add(self, result: mx.array, x: mx.array, picks: Picks, highest: int) -> mx.array:
        """Adds `x @ a @ b` to a product's result. The inputs divide evenly among the picks, in order.

        An `x` of integers is tokens to look up. With a single pick, all inputs go through one matrix product.
        """
        count, (a, b) = len(picks["a"]), self._windows[self.layout.height(highest)]
        if mx.issubdtype(x.dtype, mx.integer):
            low = a[picks["a"][:, None], x.reshape(count, -1)]
        else:
            # An expert's input is given once for all the experts that its token has chosen.
            given = min(count, x.size // self._inputs)
            # With a -1 in the shape, MLX would not see that a step's reshape does nothing.
            x = x.reshape(given, x.size // self._inputs // given, self._inputs).astype(a.dtype)
            low = mx.gather_mm(x, a, _sources(count, given, (0,) * len(self._widths)), picks["a"])
        if "mask" in picks:
            low = mx.where(
                picks["mask"], low, 0
            )  # Not a product, since another block's part may be infinite.
        more = mx.gather_mm(low, b, _sources(count, count, self.layout.tiles), picks["b"])
        if more.ndim == 4 and more.shape[2] > 1:
            more = more.swapaxes(1, 2)
        return result + more.reshape(result.shape).astype(result.dtype)


def _end_to_end(arrays: list[mx.array], dtype: mx.Dtype) -> mx.array:
    # A lone array could still be a view that keeps all of an earlier bank in memory.
    return mx.contiguous(mx.concatenate([each.astype(dtype).flatten() for each in arrays]))


def _windows(flat: mx.array, height: int, width: int) -> mx.array:
    return mx.as_strided(flat, (flat.size // width - height + 1, height, width), (width, width, 1))


@lru_cache(maxsize=64)
def _sources(count: int, given: int, members: tuple[int, ...]) -> mx.array:
    """The left matrix of each product. It depends on shapes alone, so compiled code may keep it."""
    firsts = np.arange(count) // (count // given) * (members[-1] + 1)
    return mx.array(firsts[:, None] + members if len(members) > 1 else firsts, mx.uint32)
