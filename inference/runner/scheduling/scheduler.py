"""Decides which sequences run, within the batch size and the memory that the host allows.

A sequence is waiting, running, or paused: back in the queue with its KV kept, so that it can carry on at no
cost. Memory is set aside for the lengths of today, not for max_tokens. When it runs short, a sequence is
evicted: it waits without its KV, and later reads its tokens again. preemption.py chooses who gives way.

Flex sequences have a queue of their own, which is served only while the other is empty. They also stand aside
from the moment that another sequence starts until it has a token, so that it begins as on an idle machine.
"""

from collections.abc import Collection
from typing import NamedTuple

from inference.pipe import Allowance
from inference.problems import DeclinedError
from inference.runner.cache.footprint import KV_BLOCK, Footprint, amount
from inference.runner.decoding.sequence import Sequence
from inference.runner.scheduling.fairness import FairQueue
from inference.runner.scheduling.preemption import may_overtake, memory_to_take, slot_to_take

# The queue is looked at whenever something has happened, and after this many steps while anyone waits.
REVIEW_STEPS = 8
# While others decode, flex prompts get a chunk in one step of this many, since a chunk outlasts a step.
FLEX_READING_STEPS = 16


class Plan(NamedTuple):
    evicted: list[Sequence]  # Whether running or paused until now.
    paused: list[Sequence]
    started: list[Sequence]  # Or resumed.


class Scheduler:
    def __init__(self, slots: int, weights_bytes: int, footprint: Footprint) -> None:
        self.allowance = Allowance(0, 0)
        self.running: dict[Sequence, int] = {}  # Being read or decoding, oldest first; their lengths then.
        self.weights_bytes = weights_bytes  # With the adapters. Call `allow` after changing it.
        self.kv_bytes = 0
        self.wanted_bytes = 0
        self.serves_flex = False  # Any prompt that is being read is a flex one.
        self.has_reviewed = False  # Whether the latest plan has looked at who waits.
        self._paused: dict[Sequence, None] = {}
        self._standard, self._flex = FairQueue[Sequence](), FairQueue[Sequence]()
        self._slots = slots
        self._footprint = footprint
        self._steps = 0
        self._is_stale = False
        self._blocks: list[int] = []  # Memory changes only when a running sequence fills one.
        self._needed = 0  # By all that would run, if the first sequence that does not fit were let in.

    @property
    def spare_bytes(self) -> int:
        return self._room - self.kv_bytes

    @property
    def flex_bytes(self) -> int:
        """The part of `kv_bytes` that another request could have at once."""
        return sum(self._footprint.bytes(each.length) for each in (*self.running, *self._paused) if each.flex)

    @property
    def lacks_memory(self) -> bool:
        """Whether memory keeps those in the queue waiting, and not the number of slots."""
        return self._needed > 0 and len(self.running) < self._slots

    @property
    def runs_only_flex(self) -> bool:
        return self.serves_flex and all(each.flex for each in self.running)

    @property
    def may_read(self) -> bool:
        """Whether this step has time for a chunk of prompt."""
        is_shared = self.serves_flex and not self.runs_only_flex
        return not is_shared or self._steps % FLEX_READING_STEPS == 0

    @property
    def _room(self) -> int:
        return self.allowance.bytes - self.weights_bytes

    def allow(self, allowance: Allowance) -> None:
        self.allowance, self._is_stale = allowance, True

    def add(self, sequence: Sequence) -> None:
        self._queue(sequence).add(sequence)
        self._is_stale = True

    def charge(self, sequence: Sequence, tokens: int) -> None:
        self._queue(sequence).charge(sequence.owner, tokens)

    def limit(self, sequence: Sequence) -> None:
        """Shortens the reply to what memory could ever hold. Raises DeclinedError if that is nothing."""
        room = self.allowance.ceiling - self.weights_bytes
        if self._footprint.bytes(sequence.max_length) <= room:
            return
        longest = self._footprint.longest(room, sequence.max_length)
        if longest <= sequence.length or self.allowance.ceiling <= sequence.request.job.outgrown_bytes:
            needed = self._footprint.bytes(sequence.length + 1)
            why = (
                f" in this host's memory (the request needs {amount(needed)}, and the weights leave "
                f"{amount(max(room, 0))} of {amount(self.allowance.ceiling)})"
            )
            raise DeclinedError.context_overflow(sequence.length, longest, why)
        sequence.max_length, sequence.limiting_bytes = longest, self.allowance.ceiling

    def remove(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            self._queue(sequence).remove(sequence, waiting=sequence not in self.running)
            self.running.pop(sequence, None)
            self._paused.pop(sequence, None)
        self.kv_bytes = min(self.kv_bytes, self._cost(self.running, self._paused))
        self._is_stale = True

    def plan(self) -> Plan:
        """Call before each step."""
        self._steps += 1
        plan, self.has_reviewed = Plan([], [], []), False
        is_due = self._is_stale or (self._steps % REVIEW_STEPS == 0 and bool(self._standard or self._flex))
        blocks, self._blocks = self._blocks, [each.length // KV_BLOCK for each in self.running]
        if not is_due and blocks == self._blocks:
            return plan
        cost = self._cost(self.running, self._paused)
        if is_due or cost > self._room:
            plan, self.has_reviewed = self._review(), True
            cost = self._cost(self.running, self._paused)
        self.kv_bytes = cost
        # Asking a block early gives the host time to make room before anything has to stop.
        needed = max(self._needed, self._cost(self.running, self._paused, ahead=KV_BLOCK + 1))
        wanted = min(self.weights_bytes + needed, self.allowance.ceiling)
        self.wanted_bytes = wanted if (needed or self._room < 0) and wanted > self.allowance.bytes else 0
        return plan

    def _review(self) -> Plan:
        ran, held = dict(self.running), [*self.running, *self._paused]
        self._shed()
        self._needed = self._admit(self._standard)
        if any(each.length == length and not each.flex for each, length in self.running.items()):
            self.serves_flex = False
            for sequence in [each for each in reversed(self.running) if each.flex]:
                self._pause(sequence)
        else:
            if not self._standard:
                self._needed = self._admit(self._flex)
            self.serves_flex = any(each.flex for each in self.running)
        self._is_stale = False
        return Plan(
            evicted=[each for each in held if each not in self.running and each not in self._paused],
            paused=[each for each in ran if each in self._paused],
            started=[each for each in self.running if each not in ran],
        )

    def _shed(self) -> None:
        """Evicts until the next step fits. An allowance that shrinks takes back only what flex work holds."""
        while holders := [*self._paused, *self.running]:
            sequence = max(reversed(holders), key=self._expendability)
            room = self._room if sequence.flex else max(self._room, self.kv_bytes)
            if self._cost(self.running, self._paused) <= room:
                return
            self._evict(sequence)

    def _expendability(self, sequence: Sequence) -> tuple[bool, bool, int]:
        return sequence.flex, sequence in self._paused, self._queue(sequence).served(sequence.owner)

    def _admit(self, queue: FairQueue[Sequence]) -> int:
        """Starts all that can. Returns the bytes that it would take to start the first that does not fit."""
        while True:
            blocked, needed = None, 0
            for sequence in queue.contenders(each for each in self._paused if self._queue(each) is queue):
                if blocked and not may_overtake(
                    sequence, blocked, self.running, self._paused, self._footprint
                ):
                    continue
                is_full = len(self.running) >= self._slots
                displaced = slot_to_take(sequence, self.running, queue) if is_full else None
                if is_full and not displaced:
                    continue
                if not (lacking := self._start(sequence, displaced)):
                    break  # The order has changed.
                if not blocked:
                    blocked, needed = sequence, lacking
            else:
                queue.arrivals.clear()
                return needed

    def _start(self, sequence: Sequence, displaced: Sequence | None) -> int:
        """Returns 0, or changes nothing and returns the bytes that it would take."""
        queue, resumes = self._queue(sequence), sequence in self._paused
        running = [each for each in self.running if each is not displaced]
        paused = [each for each in (*self._paused, displaced) if each and each is not sequence]
        # With room to grow, so that what was just evicted does not come straight back.
        ahead = KV_BLOCK if running and not resumes else 1
        room = max(self._room, self._cost(self.running, self._paused)) if resumes else self._room
        needed = cost = self._cost([*running, sequence], paused, ahead)
        expendable, evicted = memory_to_take(sequence, running, paused, queue, self._footprint), []
        while cost > room:
            if not (victim := next(expendable, None)):
                return needed
            evicted.append(victim)
            (paused if victim in paused else running).remove(victim)
            cost = self._cost([*running, sequence], paused, ahead)
        if displaced:
            self._pause(displaced)
        for victim in evicted:
            self._evict(victim)
        queue.take(sequence, 0 if resumes else sequence.length)
        self._paused.pop(sequence, None)
        self.running[sequence] = sequence.length
        return 0

    def _pause(self, sequence: Sequence) -> None:
        del self.running[sequence]
        self._paused[sequence] = None
        self._queue(sequence).put_back(sequence)

    def _evict(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self._pause(sequence)
        del self._paused[sequence]

    def _queue(self, sequence: Sequence) -> FairQueue[Sequence]:
        return self._flex if sequence.flex else self._standard

    def _cost(self, running: Collection[Sequence], paused: Collection[Sequence], ahead: int = 1) -> int:
        lengths = [min(each.length + ahead, each.max_length) for each in running]
        kept = sum(self._footprint.bytes(each.length + 1) for each in paused)
        return self._footprint.batch_bytes(lengths) + kept
