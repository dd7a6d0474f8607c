"""Steps into a module's calls for a while, in a network that has no argument for what we must give it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Tap = Callable[..., Any]  # Takes the module's own call, and then its arguments.


@contextmanager
def tapped(taps: Iterable[tuple[Any, Tap]]) -> Iterator[None]:
    """Only the MLX thread calls modules, and a call only builds a graph, so no other sequence meets a tap."""
    each_once = {id(module): (module, module.__class__, tap) for module, tap in taps}.values()
    for module, kind, tap in each_once:
        vars(module)["tap"] = tap
        module.__class__ = _tappable(kind)
    try:
        yield
    finally:
        for module, kind, _ in each_once:
            module.__class__ = kind
            del vars(module)["tap"]


@functools.cache
def _tappable(kind: Any) -> type:
    def call(module: Any, *arguments: Any, **options: Any) -> Any:
        return module.tap(functools.partial(kind.__call__, module), *arguments, **options)

    return type(kind.__name__, (kind,), {"__call__": call})
