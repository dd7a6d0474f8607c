"""RoPE for a CPU, where MLX has no kernel for it and works out the same angles again in every layer.

A rotation is `x * cosines + partner(x) * sines`, where an element's partner is the other one of its pair.
Both tables depend only on the pass's positions, so they are made once for all layers. They come from MLX's
own function, applied to vectors of ones and zeros, so every kind of frequency scaling is served alike.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

import mlx.core as mx

_rope = mx.fast.rope


class Rotation(NamedTuple):
    number: int
    rotate: Callable[..., mx.array]
    partners: mx.array
    is_first: mx.array  # Of its pair. Elements that are not rotated count as first, and as their own partner.
    dtype: mx.Dtype


class RopeTables:
    def __init__(self) -> None:
        self._rotations: dict[Hashable, Rotation] = {}

    def learn(self, run: Callable[[], object], positions: Callable[[], mx.array]) -> None:
        """Watches a pass for the rotations that turn each of its tokens by that token's position."""
        seen: dict[Hashable, list[Any]] = {}

        def note(x: mx.array, dims: int, *, offset: Any, **options: Any) -> mx.array:
            if key := _key(x, dims, offset, options):
                seen.setdefault(key, [x, dims, options]).append(mx.array_equal(offset, positions()))
            return _rope(x, dims, offset=offset, **options)

        with _replaced(note):
            run()
        for key, (x, dims, options, *by_position) in seen.items():
            if all(by_position):
                self._rotations[key] = _rotation(len(self._rotations), x, dims, options)

    def forget(self) -> None:
        self._rotations.clear()

    def tables(self, positions: mx.array) -> list[mx.array]:
        """The cosines and then the sines, for each rotation."""
        tables = []
        for _, rotate, _, is_first, dtype in self._rotations.values():
            units = mx.stack([is_first, ~is_first]).astype(dtype)[:, None]
            turned = rotate(mx.broadcast_to(units, (positions.size, *units.shape)), offset=positions)
            first, second = mx.split(turned, 2, axis=1)
            tables += [mx.where(is_first, first, second), mx.where(is_first, second, first)]
        return tables

    def serving(self, tables: Callable[[], list[mx.array]]) -> AbstractContextManager[None]:
        def rotate(x: mx.array, dims: int, *, offset: Any, **options: Any) -> mx.array:
            if not (rotation := self._rotations.get(_key(x, dims, offset, options))):
                return _rope(x, dims, offset=offset, **options)
            cosines, sines = tables()[2 * rotation.number : 2 * rotation.number + 2]
            partners = mx.broadcast_to(rotation.partners, x.shape)
            mx.eval(partners)  # A compiled stage then holds it as a constant.
            return x * cosines + mx.take_along_axis(x, partners, axis=-1) * sines

        return _replaced(rotate) if self._rotations else nullcontext()


def _key(x: mx.array, dims: int, offset: Any, options: dict[str, Any]) -> Hashable | None:
    """None unless each token is a batch row, with a position of its own."""
    if x.ndim != 4 or x.shape[2] != 1 or not isinstance(offset, mx.array) or offset.shape != x.shape[:1]:
        return None
    values = (
        tuple(cast(list[float], each.tolist())) if isinstance(each, mx.array) else each
        for each in options.values()
    )
    return x.shape[-1], str(x.dtype), dims, *options, *values


def _rotation(number: int, x: mx.array, dims: int, options: dict[str, Any]) -> Rotation:
    paired = [index ^ 1 if options["traditional"] else (index + dims // 2) % dims for index in range(dims)]
    partners = mx.array([*paired, *range(dims, x.shape[-1])])
    is_first = partners >= mx.arange(partners.size)
    mx.eval(is_first)
    return Rotation(number, partial(_rope, dims=dims, **options), partners, is_first, x.dtype)


@contextmanager
def _replaced(rope: Callable[..., mx.array]) -> Iterator[None]:
    """Models look the function up at each call, and only the MLX thread calls models."""
    mx.fast.rope = rope
    try:
        yield
    finally:
        mx.fast.rope = _rope
