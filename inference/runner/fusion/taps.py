"""Steps into a module's calls, in a network that has no argument for what we must give it or take from it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Tap = Callable[..., Any]  # Takes the module's own call, and then its arguments.


def intercept(module: Any, tap: Tap, method: str = "__call__") -> Callable[[], None]:
    """Returns a function that takes the tap out again. A later tap on the module is called first."""
    kind = module.__class__
    own = getattr(kind, method)

    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        return tap(functools.partial(own, self), *arguments, **options)

    module.__class__ = type(kind.__name__, (kind,), {method: call})
    return functools.partial(setattr, module, "__class__", kind)


@contextmanager
def tapped(taps: Iterable[tuple[Any, Tap]]) -> Iterator[None]:
    """Only the MLX thread calls modules, and a call only builds a graph, so no other sequence meets a tap."""
    with ExitStack() as stack:
        for module, tap in {id(module): (module, tap) for module, tap in taps}.values():
            stack.callback(intercept(module, tap))
        yield
