"""One rank's part in a pass over a split model's weights. Leader and followers run the same code."""

from contextlib import nullcontext

import mlx.core as mx

from inference.runner.batching.rows import Feed
from inference.runner.executor.executor import Executor, Step
from inference.runner.executor.model import Model
from inference.runner.prefixes.disk import DiskTier
from inference.runner.split.link import Arrival, Form, Link
from inference.runner.split.stage import Stage
from inference.settings import HostSettings


class RankExecutor(Executor):
    """In a pipeline, hidden states go round the ring, and the leader makes logits of what comes back.

    In a tensor split every rank runs every layer, and they meet in sums inside it. So all must evaluate the
    same arrays in the same order, and each does that at once, leaving nothing for later.
    """

    def __init__(self, model: Model, settings: HostSettings, disk: DiskTier | None, link: Link) -> None:
        super().__init__(model, settings, disk)
        self.link = link
        self.arrival: Arrival | None = None  # What the leader's latest logits are made from.
        self._stage = model.network if isinstance(model.network, Stage) else None
        self.stages = link.size if self._stage else 1
        # A later stage builds its pass before it has the input.
        self._starts_early = not (self._stage and link.rank)

    def step(self, feeds: dict[int, Feed], tokens: mx.array, *_: mx.array) -> Step:
        given = self._expect(tokens.size)
        step = super().step(feeds, tokens, *(each.array for each in given))
        for each in given:
            self.link.wait(each)
        wanted = sum(feed.logits for feed in feeds.values())
        is_slow = step.prompts_read is not None or not step.is_typical
        step.logits = self._pass_on(step.logits, step.prompts_read, wanted, is_slow=is_slow)
        return step

    def read_chunk(self, id: int, chunk: list[int], *_: mx.array, scored: bool) -> mx.array | None:
        given = [self.link.wait(each) for each in self._expect(len(chunk))]
        is_needed = scored or bool(self._stage and self._stage.gives_every_token)
        output = super().read_chunk(id, chunk, *given, scored=is_needed)
        logits = self._pass_on(output, None, len(chunk) if scored else 0, is_slow=True)
        if self.arrival and scored:
            self.link.wait(self.arrival)
        return logits

    def _expect(self, count: int) -> list[Arrival]:
        return [self.link.expect(_for(count, self._stage.takes))] if self._stage and self.link.rank else []

    def _pass_on(
        self, output: mx.array | None, written: mx.array | None, wanted: int, *, is_slow: bool
    ) -> mx.array | None:
        """Returns the logits of the `wanted` tokens, on the leader."""
        stage, link = self._stage, self.link
        if not stage:
            with nullcontext() if is_slow else link.waiting():  # A quick step that lasts is stuck in a sum.
                mx.eval(output, written)
            link.least(0)  # A rank that is out of step is found before its sums become a token.
            return output
        if output is None:
            mx.eval(written)  # The leader paces prompts by when this comes back.
        link.send(mx.zeros((0,)) if output is None else output, is_slow=is_slow)
        mx.async_eval(written)
        if link.rank:
            return None
        self.arrival = link.expect(_for(wanted, stage.returns))
        return stage.logits(self.arrival.array) if wanted else None


def _for(count: int, form: Form) -> Form:
    return Form((count, *form.shape), form.dtype)
