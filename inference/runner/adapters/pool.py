"""The adapters that share a network. They come and go between two passes, and its weights are never touched.

- A *site* is one product of the network, with a bank for all that adapt it. Where modules have been joined
  (fusion/products.py), they are one site, which costs the same whether it adapts one of them or all.
- Only a site that has adapters is tapped, and a tap does nothing in a pass that selects none.
- An adapter is known by its digest, so two registrations of the same files hold it once.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import mlx.core as mx

from inference.runner.adapters.bank import Bank, Layout, pick
from inference.runner.fusion.products import Product, Products
from inference.runner.fusion.selection import Picks, Selection
from inference.runner.fusion.taps import intercept
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import UnshareableError
from inference.runner.models.lora.deltas import Delta, Target, Use, dimensions
from inference.runner.models.lora.files import read_deltas
from inference.runner.models.weights import on_cpu

# These sort a long pass's tokens by expert, in a way that a site knows how to follow.
SORTING_MODULES = {"SwitchGLU", "SwitchMLP"}
KEPT_MIXES = 16  # A batch's steps ask for the same picks until a row joins or leaves.


class Site:
    def __init__(self, selection: Selection, target: Target, module: Any, product: Product | None) -> None:
        self.target = target
        self.members = product.members if product else [module]
        self.bank: Bank | None = None
        self.place = 0  # Of its bank's layout in `Selection.picks`.
        self.was_called = False
        self.routing: mx.array | None = None  # Each token's experts, as they were before any sorting.
        self._selection = selection
        self._product = product

    @property
    def dtype(self) -> mx.Dtype:
        """That of the activations, so that nothing needs a cast. A CPU's `gather_mm` takes only float32."""
        types = (each.dtype for each in self.members[0].values() if isinstance(each, mx.array))
        floats = (each for each in types if mx.issubdtype(each, mx.floating))
        return mx.float32 if on_cpu() else next(floats, mx.bfloat16)

    def restock(self, adapter: str, deltas: dict[int, Delta]) -> None:
        """Replaces this adapter's deltas, which are by member."""
        held = self.bank.deltas() if self.bank else {}
        wanted = {key: delta for key, delta in held.items() if key[0] != adapter}
        if deltas or len(wanted) < len(held):
            wanted |= {(adapter, member): delta for member, delta in deltas.items()}
            widths = [dimensions(each, self.target.use)[2] for each in self.members]
            self.bank = Bank(wanted, widths, self.dtype) if wanted else None

    def tap(self, taps: ExitStack, parent: Any) -> None:
        if self._product:
            self._product.adapt = self._adapt
            taps.callback(setattr, self._product, "adapt", None)
        else:
            method = "as_linear" if self.target.use == "output" else "__call__"
            taps.callback(intercept(self.members[0], self._call, method))
        if self.target.use == "experts":
            taps.callback(intercept(parent, self._note_routing))

    def _call(self, call: Callable[..., mx.array], *arguments: Any, **options: Any) -> mx.array:
        return self._adapt(call(*arguments, **options), *arguments, **options)

    def _note_routing(self, call: Callable[..., Any], x: mx.array, indices: mx.array) -> Any:
        self.routing = indices
        try:
            return call(x, indices)
        finally:
            self.routing = None

    def _adapt(
        self, result: mx.array, x: mx.array, indices: mx.array | None = None, *, sorted_indices: bool = False
    ) -> mx.array:
        if not (self.bank and self._selection.picks and (picks := self._selection.picks[self.place])):
            return result
        self.was_called = True
        if len(picks["a"]) not in (1, len(x if self.routing is None else self.routing)):
            raise UnshareableError(f"The model's {self.target.module} does not see a pass's tokens in order.")
        if indices is not None:
            picks = self._for_each_choice(picks, indices, is_sorted=sorted_indices)
        return self.bank.add(result, x, picks, self._selection.form.rank)

    def _for_each_choice(self, picks: Picks, experts: mx.array, *, is_sorted: bool) -> Picks:
        """The picks of the tokens become those of their choices of an expert."""
        assert self.routing is not None
        if (count := len(picks["a"])) > 1:
            order = mx.argsort(self.routing.flatten()) if is_sorted else mx.arange(experts.size)
            tokens = order // (experts.size // count)
            picks = {name: each[tokens] for name, each in picks.items()}
        skipped = experts.reshape(-1, *[1] * (picks["a"].ndim - 1)).astype(mx.uint32) * picks.get("ranks", 0)
        return picks | {"a": picks["a"] + skipped, "b": picks["b"] + skipped}


Deltas = dict[Site, dict[int, Delta]]  # One adapter's, by the members of each site.


def size_of(deltas: Deltas) -> int:
    """The bytes that they will take in their banks."""
    arrays = ((site, each) for site in deltas for delta in deltas[site].values() for each in delta[:2])
    return sum({id(each): each.size * site.dtype.size for site, each in arrays}.values())


class Pool:
    def __init__(self, network: Any, products: Products, on_change: Callable[[], None]) -> None:
        """`on_change` must drop whatever was compiled for a pass with adapters."""
        self.sizes: dict[str, int] = {}  # The bytes of each adapter.
        self._network = network
        self._products = products
        self._on_change = on_change
        self._sites: dict[tuple[int, Use], Site] = {}  # By the id of the first module.
        self._taps = ExitStack()

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())

    def read(self, folder: Path) -> Deltas:
        """Takes no memory yet. Raises LoadError or UnshareableError."""
        modules = dict(self._network.named_modules())
        products = {id(member): product for product in self._products for member in product.members}
        found: Deltas = defaultdict(dict)
        for target, delta in read_deltas(folder, self._network).items():
            module, parent = modules[target.module], modules.get(target.module.rpartition(".")[0])
            if target.use == "experts" and type(parent).__name__ not in SORTING_MODULES:
                raise UnshareableError(f"The model routes tokens to {target.module} in a way of its own.")
            site = Site(self._products.selection, target, module, products.get(id(module)))
            site = self._sites.setdefault((id(site.members[0]), target.use), site)
            found[site][[*map(id, site.members)].index(id(module))] = delta
        return found

    def add(self, adapter: str, deltas: Deltas, rehearse: Callable[[], bool]) -> None:
        """`rehearse` tries a pass that mixes the adapter with none. After an error the pool is as it was."""
        self.sizes[adapter], sites = size_of(deltas), list(deltas)
        try:
            for site in sites:  # One at a time, so that little is ever in memory twice.
                _check_finite(site, deltas[site])
                site.restock(adapter, deltas.pop(site))
                site.was_called = False
            self._retap()
            if not rehearse():
                raise UnshareableError("The model cannot tell its tokens' adapters apart.")
            for site in (each for each in sites if not each.was_called):
                raise UnshareableError(f"The model does not call {site.target.module} in every pass.")
        except Exception:
            self.remove(adapter)
            raise

    def remove(self, adapter: str) -> None:
        del self.sizes[adapter]
        for site in self._sites.values():
            site.restock(adapter, {})
        self._retap()

    def _retap(self) -> None:
        self._taps.close()
        modules, places = dict(self._network.named_modules()), dict[Layout, int]()
        for site in self._sites.values():
            if site.bank:
                site.tap(self._taps, modules.get(site.target.module.rpartition(".")[0]))
                site.place = places.setdefault(site.bank.layout, len(places))
        self._products.selection.pick = lru_cache(KEPT_MIXES)(partial(pick, list(places)))
        self._on_change()
        mx.clear_cache()


def _check_finite(site: Site, deltas: dict[int, Delta]) -> None:
    """Other adapters' windows cover these weights too, and zero times infinity is not zero."""
    arrays = (each.astype(site.dtype).flatten() for delta in deltas.values() for each in delta[:2])
    if not mx.isfinite(mx.concatenate(list(arrays))).all():
        raise LoadError(f"The adapter's weights for {site.target.module} are not all finite. Train it again.")
