"""One rank's part in a pass over a split model's weights. Leader and followers run the same code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx

from inference.runner.batching.rows import Feed
from inference.runner.cache import kv
from inference.runner.executor.executor import Executor, Step
from inference.runner.executor.model import Model
from inference.runner.fusion.taps import intercept
from inference.runner.models.weights import on_cpu
from inference.runner.prefixes.disk import DiskTier
from inference.runner.split.link import Arrival, Form, Link
from inference.runner.split.stage import Stage
from inference.settings import HostSettings


class RankExecutor(Executor):
    """In a pipeline, hidden states go round the ring, and the leader makes logits of what comes back.

    In a tensor split every rank runs every layer, and they meet in sums inside it. So all must evaluate the
    same arrays in the same order, and each does that at once, leaving nothing for later. A rank cannot tell
    computing from waiting there, so it counts all as waiting, and starts again at each layer of a slow pass.
    """

    def __init__(self, model: Model, settings: HostSettings, disk: DiskTier | None, link: Link) -> None:
        super().__init__(model, settings, disk)
        self.link = link
        self.arrival: Arrival | None = None  # What the leader's latest logits are made from.
        self._stage = model.network if isinstance(model.network, Stage) else None
        self.stages = link.size if self._stage else 1
        # A later stage builds its pass before it has the input.
        self._starts_early = not (self._stage and link.rank)
        self._reads_prompt, self._on_cpu = False, on_cpu()
        self._earlier_input: mx.array | None = None  # Of the layer before, in a tensor split's slow pass.
        for layer in () if self._stage else model.network.layers:
            intercept(layer, self._show_progress)

    def step(self, feeds: dict[int, Feed], tokens: mx.array, *_: mx.array) -> Step:
        given = self._expect(tokens.size)
        with self._passing(reads_prompt=any(feed.is_prompt for feed in feeds.values())):
            step = super().step(feeds, tokens, *(each.array for each in given))
            for each in given:
                self.link.wait(each)
            wanted = sum(feed.logits for feed in feeds.values())
            step.logits = self._pass_on(step.logits, step.prompts_read, wanted)
        return step

    def read_chunk(self, id: int, chunk: list[int], *_: mx.array, scored: bool) -> mx.array | None:
        given = [self.link.wait(each) for each in self._expect(len(chunk))]
        is_needed = scored or bool(self._stage and self._stage.gives_every_token)
        with self._passing(reads_prompt=True):
            output = super().read_chunk(id, chunk, *given, scored=is_needed)
            logits = self._pass_on(output, None, len(chunk) if scored else 0)
        if self.arrival and scored:
            self.link.wait(self.arrival)
        return logits

    @property
    def _is_slow(self) -> bool:
        """Whether this pass may last for seconds. Every rank of a tensor split gives the same answer."""
        assert self.model.grouped
        return self._reads_prompt or not self.model.grouped.stages.is_warm

    @contextmanager
    def _passing(self, *, reads_prompt: bool) -> Iterator[None]:
        self._reads_prompt = reads_prompt
        if self._stage:
            yield
            return
        with self.link.waiting():
            yield
        self._earlier_input = None
        self.link.least(0)  # A rank that is out of step is found before its sums become a token.

    def _show_progress(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Waits for the layer before the last, so that the device always has one to work on."""
        if self._is_slow or self._on_cpu:  # There even an ordinary step may last for seconds.
            earlier, self._earlier_input = self._earlier_input, kv.arrays_in([arguments, options])[0]
            mx.async_eval(self._earlier_input)
            mx.eval(earlier)
            self.link.note_progress()
        return call(*arguments, **options)

    def _expect(self, count: int) -> list[Arrival]:
        return [self.link.expect(_for(count, self._stage.takes))] if self._stage and self.link.rank else []

    def _pass_on(self, output: mx.array | None, written: mx.array | None, wanted: int) -> mx.array | None:
        """Returns the logits of the `wanted` tokens, on the leader."""
        stage, link = self._stage, self.link
        if not stage or self._is_slow:  # Its time must not count as waiting for whatever comes next.
            mx.eval(output, written)
        if not stage:
            return output
        link.send(mx.zeros((0,)) if output is None else output)
        if link.rank:
            return None
        self.arrival = link.expect(_for(wanted, stage.returns))
        return stage.logits(self.arrival.array) if wanted else None


def _for(count: int, form: Form) -> Form:
    return Form((count, *form.shape), form.dtype)
