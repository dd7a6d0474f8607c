"""Decides which sequences run, within the batch size and the memory that the host allows.

mlx-lm pads a batch's KV to its longest sequence, so the batch costs its size times that sequence's footprint.
Memory is set aside for the lengths of today, not for max_tokens. When growth no longer fits, a sequence goes
back to the queue, and later reads its tokens again.
"""

from collections.abc import Collection

from inference.pipe import Allowance
from inference.problems import JobError
from inference.runner.cache.footprint import KV_BLOCK, Footprint, amount
from inference.runner.decoding.sequence import Sequence
from inference.runner.scheduling.fairness import FairQueue


class Scheduler:
    def __init__(self, slots: int, weights_bytes: int, footprint: Footprint) -> None:
        self.allowance = Allowance(0, 0)
        self.queue = FairQueue()
        self.running: dict[Sequence, None] = {}  # Being read or decoding, oldest first.
        self.kv_bytes = 0
        self.wanted_bytes = 0
        self._slots = slots
        self._weights_bytes = weights_bytes
        self._footprint = footprint

    @property
    def spare_bytes(self) -> int:
        return self._room - self.kv_bytes

    @property
    def _room(self) -> int:
        return self.allowance.bytes - self._weights_bytes

    def limit(self, sequence: Sequence) -> None:
        """Shortens the reply to what memory could ever hold. Raises JobError if that is nothing."""
        room = self.allowance.ceiling - self._weights_bytes
        if self._footprint.bytes(sequence.max_length) <= room:
            return
        longest = self._footprint.longest(room, sequence.max_length)
        if longest <= sequence.length:
            needed = self._footprint.bytes(sequence.length + 1)
            why = (
                f" in this host's memory (the request needs {amount(needed)}, and the weights leave "
                f"{amount(max(room, 0))} of {amount(self.allowance.ceiling)})"
            )
            raise JobError.context_overflow(sequence.length, longest, why)
        sequence.max_length = longest

    def remove(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            self.queue.remove(sequence, waiting=sequence not in self.running)
            self.running.pop(sequence, None)
        self.kv_bytes = min(self.kv_bytes, self._cost(self.running))

    def plan(self) -> tuple[list[Sequence], list[Sequence]]:
        """The sequences that must stop for now, and those that may start."""
        evicted = self._evict()
        admitted, needed = self._admit()
        self.kv_bytes = self._cost(self.running)
        # Asking a block early gives the host time to make room before anything has to stop.
        needed = max(needed, self._cost(self.running, ahead=KV_BLOCK))
        wanted = min(self._weights_bytes + needed, self.allowance.ceiling)
        self.wanted_bytes = wanted if needed and wanted > self.allowance.bytes else 0
        return evicted, admitted

    def _evict(self) -> list[Sequence]:
        evicted = []
        room = max(self._room, self.kv_bytes)  # An allowance that shrinks takes back nothing in use.
        while self.running and self._cost(self.running) > room:
            sequence = max(reversed(self.running), key=lambda each: self.queue.served(each.owner))
            del self.running[sequence]
            self.queue.put_back(sequence)
            evicted.append(sequence)
        return evicted

    def _admit(self) -> tuple[list[Sequence], int]:
        """Also returns the bytes that the batch would need for the first sequence that does not fit.

        Nothing overtakes that sequence, or a stream of short requests would starve a long one.
        """
        admitted: list[Sequence] = []
        while len(self.running) < self._slots and (sequence := self.queue.peek()):
            # With room to grow, so that what was just evicted does not come straight back.
            needed = self._cost([*self.running, sequence], ahead=KV_BLOCK if self.running else 1)
            if needed > self._room:
                return admitted, needed
            self.queue.take(sequence)
            self.running[sequence] = None
            admitted.append(sequence)
        return admitted, 0

    def _cost(self, sequences: Collection[Sequence], ahead: int = 1) -> int:
        if not sequences:
            return 0
        longest = max([min(each.length + ahead, each.max_length) for each in sequences])
        return len(sequences) * self._footprint.bytes(longest)
