"""The weights that several adapters add to one product, stacked so that `mx.gather_mm` picks each token's.

- Any mix of adapters costs a bank two products and a sum, and reads only the weights of those in the mix.
- A bank is the only copy of its adapters' weights. When they change, the next bank is built from its slices.
- Ranks are padded to the highest in the bank. Adapters are put into separate banks before that would double
  their memory.
"""

from collections.abc import Mapping

import mlx.core as mx

from inference.runner.fusion.selection import Adapters
from inference.runner.models.lora.deltas import Delta, with_rank

MOST_PADDED = 2


class Bank:
    def __init__(self, deltas: Mapping[str, Delta], dtype: mx.Dtype) -> None:
        """Its arrays are unevaluated."""
        self.lineup: Adapters = tuple(deltas)
        self.place = 0  # Of its rows in `Selection.rows`.
        self._ranks = [delta.a.shape[-1] for delta in deltas.values()]
        padded = [with_rank(delta, max(self._ranks)) for delta in deltas.values()]
        self._experts = len(padded[0].a)
        # One more matrix of zeros serves the tokens that have none of these adapters.
        self.a, self.b = (
            mx.pad(mx.concatenate([each.astype(dtype) for each in side]), [(0, 1), (0, 0), (0, 0)])
            for side in ([each.a for each in padded], [each.b for each in padded])
        )

    @property
    def bytes(self) -> int:
        return self.a.nbytes + self.b.nbytes

    def deltas(self) -> dict[str, Delta]:
        rows = (slice(row * self._experts, (row + 1) * self._experts) for row in range(len(self.lineup)))
        return {
            adapter: Delta(self.a[row, :, :rank], self.b[row, :rank])
            for adapter, row, rank in zip(self.lineup, rows, self._ranks, strict=True)
        }

    def for_product(self, x: mx.array, count: mx.array, rows: mx.array) -> mx.array:
        """With a single row, all the tokens go through one matrix product."""
        # With a -1 in the shape, MLX would not see that a step's reshape does nothing.
        x = x.reshape(rows.size, x.size // rows.size // x.shape[-1], x.shape[-1]).astype(self.a.dtype)
        return mx.gather_mm(mx.gather_mm(x, self.a, count, rows), self.b, count, rows)

    def for_lookup(self, tokens: mx.array, count: mx.array, rows: mx.array) -> mx.array:
        return mx.gather_mm(self.a[rows[:, None], tokens.reshape(rows.size, -1)], self.b, count, rows)

    def for_experts(self, x: mx.array, experts: mx.array, rows: mx.array, *, is_sorted: bool) -> mx.array:
        """`rows` broadcasts to `experts`."""
        indices = mx.minimum(rows * self._experts + experts.astype(mx.uint32), len(self.a) - 1)
        low = mx.gather_mm(x.astype(self.a.dtype), self.a, rhs_indices=indices, sorted_indices=is_sorted)
        return mx.gather_mm(low, self.b, rhs_indices=indices, sorted_indices=is_sorted)


def banks_for(deltas: Mapping[str, Delta], dtype: mx.Dtype) -> list[Bank]:
    ranks = {adapter: delta.a.shape[-1] for adapter, delta in deltas.items()}
    lineups: list[list[str]] = []
    for adapter in sorted(ranks, key=lambda adapter: (-ranks[adapter], adapter)):
        together = [ranks[each] for each in (*lineups[-1], adapter)] if lineups else []
        if together and together[0] * len(together) <= MOST_PADDED * sum(together):
            lineups[-1].append(adapter)
        else:
            lineups.append([adapter])
    return [Bank({adapter: deltas[adapter] for adapter in sorted(lineup)}, dtype) for lineup in lineups]
