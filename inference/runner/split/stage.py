"""Some consecutive layers of a network, as a network of their own, for any architecture.

No model's code is copied. The whole network is still called, but the layers of other ranks are skipped, so
their weights are never read. The skipped layer just before ours returns what the earlier rank sent. The
others return NaN, so if the network uses their outputs in any other way, the check at load sees it.

A layer may hand the next one further arrays for each token, as RWKV does. They travel with the hidden state.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import KVCache, make_prompt_cache

from inference.runner.batching import recurrent
from inference.runner.cache import kv
from inference.runner.fusion.taps import intercept, tapped
from inference.runner.split.link import Form

ELSEWHERE = object()  # What a skipped layer returns beside its hidden state. Any use of it raises.


class Done(BaseException):
    """Ends the network's call after our last layer. It is no `Exception`, so no model's code can catch it."""


class Seen(NamedTuple):
    """What one layer takes and gives."""

    caches: list[int]  # Its places in the network's cache.
    hidden: Form  # Of one token.
    # What it returns after that, if it returns a tuple. A `Form` stands for an array that travels.
    extras: tuple[object, ...] | None
    earliest: int  # The first layer whose cache or extras it is given. No cut may come between the two.
    needs_position: bool  # It is told that by a later layer's cache, since its own does not count tokens.

    @property
    def forms(self) -> list[Form]:
        return [self.hidden, *(each for each in self.extras or () if isinstance(each, Form))]

    @property
    def sent(self) -> Form:
        """What crosses a cut after this layer."""
        width = sum(math.prod(each.shape) for each in self.forms)
        return Form((width,), self.hidden.dtype) if self.forms[1:] else self.hidden

    def pack(self, hidden: mx.array, *rest: Any) -> mx.array:
        others = [x for x, extra in zip(rest, self.extras or (), strict=True) if isinstance(extra, Form)]
        return mx.concatenate([each.flatten(2) for each in (hidden, *others)], -1) if others else hidden

    def unpack(self, sent: mx.array) -> list[mx.array]:
        if not self.forms[1:]:
            return [sent]
        parts = mx.split(sent, list(accumulate(math.prod(each.shape) for each in self.forms[:-1])), -1)
        return [mx.unflatten(part, -1, form.shape) for part, form in zip(parts, self.forms, strict=True)]


class OwnLayer(Module):
    """Stands between a layer and its tap, so that the taps of a batch, which compile it, go inside ours."""

    def __init__(self, layer: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layer = layer
        self._call = layer.__call__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)


class Stage(Module):
    """Its parameters are those of its layers, and its output is a hidden state where logits would be."""

    def __init__(self, network: Any, seen: list[Seen], span: range) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._walk = Walk(network, seen, span)
        self.layers = self._walk.own
        self.gives_every_token = span.stop < len(network.layers)  # The next stage needs them all.
        self.takes = seen[span.start - 1].sent
        self.returns = seen[-1].hidden  # What the last stage sends the first.

    @property
    def leaves_full_attention(self) -> bool:
        """Whether other stages have all the layers whose KV can be quantized."""
        ours, whole = (kv.layers(each) for each in (self.make_cache(), make_prompt_cache(self._walk.network)))
        return KVCache not in map(type, ours) and KVCache in map(type, whole)

    def make_cache(self) -> kv.Cache:
        cache = make_prompt_cache(self._walk.network)
        return [cache[place] for place in self._walk.places]

    def __call__(self, tokens: mx.array, hidden: mx.array | None = None, *, cache: kv.Cache) -> mx.array:
        """The trials at load give no hidden state, since each rank runs them alone."""
        if hidden is None and self._walk.span.start:
            hidden = made_up(tokens, self.takes)
        return self._walk.through_ours(tokens, hidden, cache)

    def logits(self, hidden: mx.array) -> mx.array:
        """What the network makes of its last layer's output, for tokens along the first axis."""
        return self._walk.past_all(hidden[:, None])[:, 0]


def made_up(tokens: mx.array, form: Form) -> mx.array:
    """A hidden state that differs from token to token."""
    size = mx.zeros(form.shape).size
    waves = mx.sin((tokens[..., None] + 1) * mx.arange(1, size + 1))
    return waves.reshape(*tokens.shape, *form.shape).astype(form.dtype)


class Walk:
    """Calls the whole network. It is no module, so that the stage's parameters are only its own."""

    def __init__(self, network: Any, seen: list[Seen], span: range) -> None:
        self.network = network
        self.span = span
        self._blank = make_prompt_cache(network)
        self.seen = seen
        # A cache that no layer is given is the embedding's, whose output only the first stage uses.
        self._outer = set(range(len(self._blank))).difference(*(each.caches for each in seen))
        places = {place for index in span for place in seen[index].caches}
        self.places = sorted(places if span.start else places | self._outer)
        self.own = [OwnLayer(network.layers[index]) for index in span]
        kinds = [_kind(self._blank[place]) for place in self.places]
        # The network makes its masks from the first cache of each kind, which may be another rank's.
        self._sources = [
            self.places.index(place) if place in self.places else _find(kinds, _kind(layer))
            for place, layer in enumerate(self._blank)
        ]
        self._running = span
        self._given: mx.array | None = None
        self._unknown: mx.array | None = None
        if self._outer:
            recurrent.install(network)  # A batch taps only what is in the stage's layers.
        for index, layer in enumerate(network.layers):
            intercept(layer, partial(self._call_layer, index))

    def through_ours(self, tokens: mx.array, hidden: mx.array | None, cache: kv.Cache) -> mx.array:
        whole = [Foreign(cache) if source is None else cache[source] for source in self._sources]
        try:
            self._call(self.span, tokens, hidden, whole)
        except Done as done:
            output: mx.array = done.args[0]
            return output
        raise NotImplementedError("The model does not call its layers.")

    def past_all(self, hidden: mx.array) -> mx.array:
        nothing = range(len(self.seen), len(self.seen))
        return self._call(nothing, mx.zeros(hidden.shape[:2], mx.int32), hidden, self._blank)

    def _call(self, running: range, tokens: mx.array, hidden: mx.array | None, cache: kv.Cache) -> mx.array:
        self._running, self._given = running, hidden
        if running.start and self._outer:
            unused = make_prompt_cache(self.network)
            cache = [unused[place] if place in self._outer else each for place, each in enumerate(cache)]
        try:
            logits: mx.array = self.network(tokens, cache=cache)
            return logits
        finally:
            self._given = self._unknown = None

    def _call_layer(self, index: int, _: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if index in self._running:
            output = self.own[index - self.span.start](*arguments, **options)
            if index == self._running[-1]:
                hidden, *rest = output if isinstance(output, tuple) else (output,)
                raise Done(self.seen[index].pack(hidden, *rest) if index < len(self.seen) - 1 else hidden)
            return output
        if self._unknown is None:
            self._unknown = kv.arrays_in([arguments, options])[0] * mx.nan
        seen, known = self.seen[index], [self._unknown]
        if self._given is not None and index == self._running.start - 1:
            known = seen.unpack(self._given) if self._running else [self._given]
        if seen.extras is None:
            return known[0]
        others = iter(known[1:])
        return known[0], *(next(others, ELSEWHERE) if isinstance(x, Form) else x for x in seen.extras)


class Foreign:
    """Stands for another rank's cache, of a kind that this rank has none of. No layer here needs its mask."""

    def __init__(self, own: kv.Cache) -> None:
        self._own = own

    def __getitem__(self, _: int) -> "Foreign":
        return self

    @property
    def offset(self) -> Any:
        offsets = [layer.offset for layer in kv.layers(self._own) if hasattr(layer, "offset")]
        return offsets[0] if offsets else ELSEWHERE

    def make_mask(self, *_: Any, **__: Any) -> None:
        return None


def watch(network: Any) -> list[Seen]:
    """Builds one pass, which reads no weights."""
    cache, seen = make_prompt_cache(network), list[Seen]()
    # By its id: the layer that first had a cache or an extra, and it.
    sources: dict[int, tuple[int, Any]] = {}

    def note(index: int, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if index != len(seen):
            raise NotImplementedError("The model does not call each of its layers once, in order.")
        output = call(*arguments, **options)
        hidden, *rest = output if isinstance(output, tuple) else (output,)
        given = {id(each) for each in _leaves([*arguments, *options.values()])}
        earliest = min((sources[each][0] for each in given & sources.keys()), default=index)
        extras = tuple(_stand_in(each, hidden) for each in rest)
        staying = [each for each, extra in zip(rest, extras, strict=True) if extra is ELSEWHERE]
        places = [place for place, layer in enumerate(cache) if id(layer) in given]
        own = [cache[place] for place in places]
        for each in [*kv.arrays_in(staying), *own]:
            sources.setdefault(id(each), (index, each))
        is_counted = any(hasattr(layer, "offset") for layer in kv.layers(own))
        needs_position = isinstance(options.get("offset"), int) and not is_counted
        form = Form(hidden.shape[2:], hidden.dtype)
        seen.append(
            Seen(places, form, extras if isinstance(output, tuple) else None, earliest, needs_position)
        )
        return output

    with tapped((layer, partial(note, index)) for index, layer in enumerate(network.layers)):
        network(mx.array([[0, 0]]), cache=cache)
    if len(seen) != len(network.layers):
        raise NotImplementedError("The model does not call each of its layers once, in order.")
    return seen


def possible_cuts(seen: list[Seen]) -> list[int]:
    """The counts of layers after which nothing is needed but what can be sent, with none and all."""
    inner = (cut for cut in range(1, len(seen)) if not seen[cut - 1].needs_position)
    return [0, *(cut for cut in inner if all(each.earliest >= cut for each in seen[cut:])), len(seen)]


def _stand_in(extra: Any, hidden: mx.array) -> object:
    if isinstance(extra, mx.array) and (extra.shape[:2], extra.dtype) == (hidden.shape[:2], hidden.dtype):
        return Form(extra.shape[2:], extra.dtype)
    return None if extra is None else ELSEWHERE


def _leaves(item: Any) -> list[Any]:
    return [leaf for each in item for leaf in _leaves(each)] if isinstance(item, list | tuple) else [item]


def _kind(layer: Any) -> list[tuple[type, int | None]]:
    return [(type(each), getattr(each, "max_size", None)) for each in kv.layers([layer])]


def _find(items: list[Any], item: Any) -> int | None:
    return items.index(item) if item in items else None
