"""Joins the linear modules that read the same input, such as Q, K and V, into one product.

Which modules those are is found by watching one pass, so no model's code is copied or known by name. A joined
product holds the only copy of its members' weights, and their own parameters become views of it. The first
member to be called computes the results of all, and the others pick theirs up.

Every product, joined or not, goes through `Products.hook` if there is one. That is how a caller who runs some
of a model's code more than once makes sure that the weights are still read only once.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import mlx.core as mx

from inference.runner.fusion.selection import Selection
from inference.runner.fusion.taps import intercept, tapped
from inference.runner.models.weights import laid_out

# By name, since mlx-vlm has its own copies of mlx-lm's layers for experts.
LINEAR = {"Linear", "QuantizedLinear", "SwitchLinear", "QuantizedSwitchLinear"}
LINEAR |= {"AllToShardedLinear", "QuantizedAllToShardedLinear"}  # A tensor split's, which need no other rank.
OUTPUT_AXES = {"weight": -2, "scales": -2, "biases": -2, "bias": -1}
ALIGNMENT = 8  # Metal's fast quantized kernel needs a multiple of this many outputs.

Multiply = Callable[..., list[mx.array]]  # Gives the result for each member of a product.
Hook = Callable[..., list[mx.array]]  # Takes a Multiply, and then its arguments.


class Products:
    def __init__(self) -> None:
        self.hook: Hook | None = None
        self.selection = Selection()
        self._products: list[Product] = []

    def __iter__(self) -> Iterator["Product"]:
        return iter(self._products)

    def join(self, network: Any, run: Callable[[], object]) -> None:
        """`run` builds one pass of the network."""
        for members in _sharing_inputs(network, run):
            self._products.append(Product(self, members))  # One by one, so that a failure can be undone.

    def separate(self) -> None:
        """Undoes `join`."""
        while self._products:
            self._products.pop().separate()

    @contextmanager
    def hooked(self, hook: Hook) -> Iterator[None]:
        earlier, self.hook = self.hook, hook
        try:
            yield
        finally:
            self.hook = earlier


class Product:
    def __init__(self, owner: Products, members: list[Any]) -> None:
        self._owner = owner
        self.members = members
        # Adds the adapters' part to the result. It takes the result, and then the product's arguments.
        self.adapt: Callable[..., mx.array] | None = None
        self._cuts = list(accumulate(member.weight.shape[-2] for member in members))[:-1]
        self._module = copy.copy(members[0])
        for name in _parameters(members[0]) if self._cuts else ():
            axis = OUTPUT_AXES[name]
            joined = self._module[name] = laid_out(mx.concatenate([each[name] for each in members], axis))
            for member, view in zip(members, mx.split(joined, self._cuts, axis), strict=True):
                member[name] = view
            mx.eval(joined)  # One at a time, so that only this array is ever in memory twice.
        # Views, made once. `nn.Linear` would transpose at every call, and flatten even a single token.
        is_plain = type(self._module).__name__ == "Linear"
        self._matrices = (self._module.weight.T, self._module.weight.T[None]) if is_plain else ()
        mx.eval(self._matrices)
        self._input: mx.array | None = None
        self._results: dict[int, mx.array] = {}  # For the members that have yet to be called on that input.
        self._untap = [intercept(member, partial(self._serve, index)) for index, member in enumerate(members)]

    def separate(self) -> None:
        for member, untap in zip(self.members, self._untap, strict=True):
            untap()
            member.apply(lambda view: laid_out(mx.contiguous(view)))
            mx.eval(member.parameters())

    def _serve(self, index: int, _: object, x: mx.array, *others: Any, **options: Any) -> mx.array:
        if x is not self._input or index not in self._results:
            multiply = partial(self._owner.hook, self._multiply) if self._owner.hook else self._multiply
            self._input, self._results = x, dict(enumerate(multiply(x, *others, **options)))
        result = self._results.pop(index)
        if not self._results:
            self._input = None
        return result

    def _multiply(self, x: mx.array, *others: Any, **options: Any) -> list[mx.array]:
        if self._matrices:
            matrix, bias = self._matrices[x.shape[:-1] == (1, 1)], self._module.get("bias")
            result = x @ matrix if bias is None else mx.addmm(bias, x, matrix)
        else:
            result = self._module(x, *others, **options)
        if self.adapt:
            result = self.adapt(result, x, *others, **options)
        return list(mx.split(result, self._cuts, -1)) if self._cuts else [result]


def _sharing_inputs(network: Any, run: Callable[[], object]) -> list[list[Any]]:
    """Every linear module that a pass calls, grouped with those that it can be joined to."""
    calls: list[tuple[Any, tuple[Any, ...]]] = []  # They keep the inputs alive, so that no id is used twice.

    def note(module: Any, call: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        calls.append((module, inputs))
        return call(*inputs, **options)

    linear = [module for module in network.modules() if type(module).__name__ in LINEAR]
    with tapped((module, partial(note, module)) for module in linear):
        run()
    times_called = Counter(id(module) for module, _ in calls)
    groups: defaultdict[object, dict[int, Any]] = defaultdict(dict)
    for module, inputs in calls:
        form = _form(module) if times_called[id(module)] == 1 else None
        groups[(form, *map(id, inputs)) if form else id(module)][id(module)] = module
    # The inputs' graphs hold the separate weights, and the taps would hold those until the next collection.
    calls.clear()
    return [list(group.values()) for group in groups.values()]


def _form(module: Any) -> tuple[object, ...] | None:
    """What must be equal in the members of a product. None if the module cannot be one of several."""
    names = _parameters(module)
    if not names <= OUTPUT_AXES.keys() or module.weight.shape[-2] % ALIGNMENT:
        return None
    quantization = (getattr(module, name, None) for name in ("bits", "group_size", "mode"))
    types = ((name, str(module[name].dtype)) for name in sorted(names))
    return type(module), module.weight.shape[:-2], *quantization, *types


def _parameters(module: Any) -> set[str]:
    return {name for name, value in module.items() if isinstance(value, mx.array)}
