"""The adapters that share a network. They come and go between two passes, and its weights are never touched.

- A *site* is one product of the network, with the banks of all that adapt it. Where modules have been joined
  (fusion/products.py), their adapters are joined too, so a site costs the same whether it adapts one or all.
- Only a site that has adapters is tapped, and a tap does nothing in a pass that selects none.
- An adapter is known by its digest, so two registrations of the same files hold it once.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any

import mlx.core as mx

from inference.runner.adapters.bank import Bank, banks_for
from inference.runner.fusion.products import Product, Products
from inference.runner.fusion.selection import Adapters, Selection
from inference.runner.fusion.taps import intercept
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import UnshareableError
from inference.runner.models.lora.deltas import Delta, Target, Use, dimensions, read_deltas
from inference.runner.models.weights import on_cpu

# These sort a long pass's tokens by expert, in a way that a site knows how to follow.
SORTING_MODULES = {"SwitchGLU", "SwitchMLP"}


class Site:
    def __init__(self, selection: Selection, target: Target, module: Any, product: Product | None) -> None:
        self.target = target
        self.members = product.members if product else [module]
        self.banks: list[Bank] = []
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

    def joined(self, deltas: dict[int, Delta]) -> Delta:
        """One adapter's deltas, by the id of their module, as a single one for the whole product."""
        cuts = [0, *accumulate(dimensions(each, self.target.use)[2] for each in self.members)]
        parts = [(deltas[id(each)], at) for at, each in enumerate(self.members) if id(each) in deltas]
        b = [mx.pad(delta.b, [(0, 0), (0, 0), (cuts[at], cuts[-1] - cuts[at + 1])]) for delta, at in parts]
        return Delta(mx.concatenate([delta.a for delta, _ in parts], -1), mx.concatenate(b, -2))

    def deltas(self) -> dict[str, Delta]:
        return {adapter: delta for bank in self.banks for adapter, delta in bank.deltas().items()}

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
        if not (selected := self._selection.rows):
            return result
        self.was_called, count = True, selected[0]
        if count.size not in (1, len(x if self.routing is None else self.routing)):
            raise UnshareableError(f"The model's {self.target.module} does not see a pass's tokens in order.")
        for bank in self.banks:
            rows = selected[bank.place]
            if indices is not None:
                rows = self._for_each_choice(rows, is_sorted=sorted_indices)
                more = bank.for_experts(x, indices, rows, is_sorted=sorted_indices and count.size == 1)
            elif self.target.use == "lookup":
                more = bank.for_lookup(x, count, rows)
            else:
                more = bank.for_product(x, count, rows)
            result = result + more.reshape(result.shape).astype(result.dtype)
        return result

    def _for_each_choice(self, rows: mx.array, *, is_sorted: bool) -> mx.array:
        """The tokens' rows, lined up with their choices of an expert."""
        assert self.routing is not None
        if is_sorted and rows.size > 1:
            return rows[mx.argsort(self.routing.flatten()) // (self.routing.size // rows.size)]
        return rows if is_sorted else rows.reshape(-1, *[1] * (self.routing.ndim - 1))


class Pool:
    def __init__(self, network: Any, products: Products, on_change: Callable[[], None]) -> None:
        """`on_change` must drop whatever was compiled for a pass with adapters."""
        self.sizes: dict[str, int] = {}  # The bytes of each adapter, without padding.
        self._network = network
        self._products = products
        self._on_change = on_change
        self._sites: dict[tuple[int, Use], Site] = {}  # By the id of the first module.
        self._taps = ExitStack()

    @property
    def bytes(self) -> int:
        return sum(bank.bytes for site in self._sites.values() for bank in site.banks)

    def read(self, folder: Path) -> dict[Site, Delta]:
        """Takes no memory yet. Raises LoadError or UnshareableError."""
        modules = dict(self._network.named_modules())
        products = {id(member): product for product in self._products for member in product.members}
        found: defaultdict[Site, dict[int, Delta]] = defaultdict(dict)
        for target, delta in read_deltas(folder, self._network).items():
            module, parent = modules[target.module], modules.get(target.module.rpartition(".")[0])
            if target.use == "experts" and type(parent).__name__ not in SORTING_MODULES:
                raise UnshareableError(f"The model routes tokens to {target.module} in a way of its own.")
            site = Site(self._products.selection, target, module, products.get(id(module)))
            found[self._sites.setdefault((id(site.members[0]), target.use), site)][id(module)] = delta
        return {site: site.joined(deltas) for site, deltas in found.items()}

    def growth(self, adapter: str, deltas: dict[Site, Delta]) -> int:
        """How many more bytes the pool would hold with this adapter."""
        after = (banks_for(site.deltas() | {adapter: delta}, site.dtype) for site, delta in deltas.items())
        before = (site.banks for site in deltas)
        new, old = (sum(bank.bytes for banks in each for bank in banks) for each in (after, before))
        return new - old

    def add(self, adapter: str, deltas: dict[Site, Delta], rehearse: Callable[[], bool]) -> None:
        """`rehearse` tries a pass that mixes the adapter with none. After an error the pool is as it was."""
        for site, delta in deltas.items():
            if not all(mx.isfinite(each.astype(site.dtype)).all() for each in (delta.a, delta.b)):
                raise LoadError(
                    f"The adapter's weights for {site.target.module} are not all finite. Train it again."
                )
        self.sizes[adapter] = sum((a.size + b.size) * site.dtype.size for site, (a, b, _) in deltas.items())
        sites = list(deltas)
        try:
            for site in sites:  # One at a time, so that little is ever in memory twice.
                _restock(site, site.deltas() | {adapter: deltas.pop(site)})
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
            if (deltas := site.deltas()).pop(adapter, None):
                _restock(site, deltas)
        self._retap()

    def _retap(self) -> None:
        self._taps.close()
        modules, places = dict(self._network.named_modules()), dict[Adapters, int]()
        for site in (each for each in self._sites.values() if each.banks):
            site.tap(self._taps, modules.get(site.target.module.rpartition(".")[0]))
            for bank in site.banks:
                bank.place = places.setdefault(bank.lineup, len(places) + 1)
        self._products.selection.lineups = tuple(places)
        self._on_change()
        mx.clear_cache()


def _restock(site: Site, deltas: dict[str, Delta]) -> None:
    banks = banks_for(deltas, site.dtype)
    mx.eval([(bank.a, bank.b) for bank in banks])
    site.banks = banks
