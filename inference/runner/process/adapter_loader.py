"""Keeps the model's adapters equal to those that the runner's seats need, between two steps.

They load one at a time, in the order in which they came. The next one counts as weights from the moment that
it is chosen. So the prefix cache and new requests make way for it, and the host is asked for what is lacking.
One that could not fit beside the others is `waiting`, until the host has unloaded some (host/adapters.py).
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from inference.checkpoints import adapter_digest
from inference.runner.adapters.pool import Deltas, size_of
from inference.runner.cache.footprint import amount
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import Checkpoint, LoadError
from inference.runner.models.device import is_device_error
from inference.runner.models.lora.config import UnshareableError
from inference.runner.process.inbox import Inbox
from inference.runner.process.seats import fail_seat
from inference.runner.process.vitals import Vitals
from inference.runner.vision.network import VlmNetwork
from inference.status import ModelState


class Candidate(NamedTuple):
    seat: int
    folder: Path
    adapter: str
    deltas: Deltas


class AdapterLoader:
    def __init__(self, model: Model, inbox: Inbox, vitals: Vitals) -> None:
        self.next: Candidate | None = None
        self._model = model
        self._inbox = inbox
        self._vitals = vitals
        self._reviewed: tuple[Mapping[int, Checkpoint], int] | None = None
        self._weights_bytes = model.weights_bytes

    def review(self, wanted: Mapping[int, Checkpoint], ceiling: int) -> int:
        """Drops the adapters that no seat needs, and chooses the next. Returns the weights' bytes with it."""
        pool = self._model.adapters
        is_plain = not wanted and self._weights_bytes == self._model.weights_bytes
        if is_plain or self._reviewed == (wanted, ceiling):
            return self._weights_bytes
        self.next, self._reviewed = None, (wanted, ceiling)
        for adapter in pool.sizes.keys() - {each.shared_adapter for each in wanted.values()}:
            pool.remove(adapter)
        self._weights_bytes = self._model.weights_bytes + pool.bytes
        self._vitals.update(weights_bytes=self._weights_bytes)
        is_choosing = True
        for seat, checkpoint in wanted.items():
            if size := pool.sizes.get(checkpoint.shared_adapter):
                self._report(seat, "ready", size)
            elif is_choosing:
                with self._failing_alone(seat):
                    self._choose(seat, checkpoint, ceiling)
                    is_choosing = False
        return self._weights_bytes

    def load(self) -> None:
        """Call once there is room for the next. The review that follows says that its seat is ready."""
        assert self.next
        (seat, folder, adapter, deltas), self.next = self.next, None
        with self._failing_alone(seat):
            self._model.add_adapter(adapter, deltas)
            # A training run saves over its files, and the digest names the KV that these weights will make.
            if adapter_digest(folder) != adapter:
                self._model.adapters.remove(adapter)
                raise LoadError("The adapter's files changed while they were read. Register a copy of them.")
        self._reviewed = None
        self._inbox.wake()

    def _choose(self, seat: int, checkpoint: Checkpoint, ceiling: int) -> None:
        assert checkpoint.adapter
        if isinstance(self._model.network, VlmNetwork):
            raise UnshareableError("Its base is one that mlx-lm does not load.")
        deltas = self._model.adapters.read(checkpoint.adapter)
        size, room = size_of(deltas), ceiling - self._model.weights_bytes
        if size >= room:
            raise LoadError(
                f"The adapter needs {amount(size)}, and its base and the pinned models leave "
                f"{amount(max(room, 0))}. Unpin one, or raise RUSSET_MEMORY_GB."
            )
        if self._weights_bytes + size >= ceiling:
            self._report(seat, "waiting", size)
        else:
            self._report(seat, "loading", size)
            self.next = Candidate(seat, checkpoint.adapter, checkpoint.shared_adapter, deltas)
            self._weights_bytes += size

    def _report(self, seat: int, state: ModelState, size: int) -> None:
        self._vitals.update_seat(
            seat, state=state, weights_bytes=size, shared_bytes=self._model.weights_bytes
        )

    @contextmanager
    def _failing_alone(self, seat: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_device_error(error):
                raise
            self._inbox.set_adapter(seat, None)
            fail_seat(self._vitals, seat, error)
