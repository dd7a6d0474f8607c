"""The batch loop: take the news, choose who runs, read some prompt, decode a step for everyone.

A job has a sequence for each choice. The scheduler moves it from the queue to prefill, which builds its KV,
and from there it joins the batch. However it leaves, its KV is offered to the prefix cache. A sequence
that is paused keeps its KV here, and goes back to where it was. All of a turn's events go out as one message.
"""

import time
from collections.abc import Iterable

from inference.events import Done, Event, Started
from inference.pipe import Report
from inference.problems import JobError
from inference.runner.cache import kv
from inference.runner.decoding.batch import Batch
from inference.runner.decoding.drafts.speculator import speculator_for
from inference.runner.decoding.prefill import Prefill, PromptState
from inference.runner.decoding.request import Request
from inference.runner.decoding.row import Token
from inference.runner.decoding.sequence import Sequence, SequenceKV
from inference.runner.executor.model import Model
from inference.runner.prefixes.disk import DiskTier
from inference.runner.prefixes.store import PrefixCache
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox, Updates
from inference.runner.process.intake import failure
from inference.runner.process.vitals import Load, Vitals
from inference.runner.scheduling.scheduler import Scheduler
from inference.settings import HostSettings

DISK_POLL_SECONDS = 0.002


class Engine:
    def __init__(
        self,
        model: Model,
        settings: HostSettings,
        inbox: Inbox,
        vitals: Vitals,
        send: Send,
        disk: DiskTier | None = None,
    ) -> None:
        self._model = model
        self._inbox = inbox
        self._vitals = vitals
        self._send = send
        slots = settings.batch_size if model.can_batch else 1
        self._scheduler = Scheduler(slots, model.weights_bytes, model.footprint)
        cap = None if settings.prefix_cache_gb is None else int(min(settings.prefix_cache_gb, 1e9) * 2**30)
        self._prefixes: PrefixCache[Sequence] = PrefixCache(model.new_cache, cap, disk)
        self._prefill = Prefill(model, self._prefixes)
        self._batch = Batch(model, speculator_for(model) if settings.speculate else None)
        self._jobs: dict[str, list[Sequence]] = {}  # Unfinished sequences, by ticket.
        self._paused: dict[Sequence, SequenceKV] = {}
        self._just_paused: list[kv.Cache] = []  # Until evaluated, these keep their neighbours' arrays alive.
        self._events: list[Event] = []
        self.is_idle = True  # Nothing can happen until there is news.
        vitals.update(token_bytes=model.footprint.token_bytes.get(None, 0))

    def turn(self) -> None:
        if self.is_idle or self._inbox.has_news:
            self._apply(self._inbox.take())
        self._schedule()
        if self._inbox.expects_standard_job and self._scheduler.runs_only_flex:
            self._flush()
            self._vitals.step_began = None
            self._inbox.wait_for_standard_job()  # It would have to wait for all of a step that began now.
            return
        reads = bool(self._prefill) and self._scheduler.may_read
        if reads:
            self._read_prompts()
        if self._batch and not (reads and self._should_give_way):
            self._decode(self._batch.step(may_run_ahead=not self._prefill))
        self._flush()
        while self._just_paused:  # Only now, so that the first token of whoever came does not wait for it.
            kv.evaluate(self._just_paused.pop())
        self._vitals.step_began = None
        if not (self._batch or self._prefill) and self._prefixes.is_busy:
            time.sleep(DISK_POLL_SECONDS)

    def close(self) -> None:
        """Returns once all that has been computed is in the disk tier."""
        self._release([sequence for sequences in self._jobs.values() for sequence in sequences])
        self._prefixes.close()

    @property
    def _should_give_way(self) -> bool:
        """Whoever has just come should wait for one piece of flex work at most."""
        return self._scheduler.serves_flex and (self._inbox.has_news or self._inbox.expects_standard_job)

    def _apply(self, updates: Updates) -> None:
        for ticket in updates.cancelled:
            self._release(self._jobs.pop(ticket, []))
        ceiling_fell = updates.allowance.ceiling < self._scheduler.allowance.ceiling
        self._scheduler.allow(updates.allowance)
        for request in updates.requests:
            self._enqueue(request)
        for ticket in list(self._jobs) if ceiling_fell else [each.ticket for each in updates.requests]:
            self._check_fit(ticket)

    def _enqueue(self, request: Request) -> None:
        sequences = [Sequence(request, choice, self._model.width) for choice in request.choices]
        self._jobs[request.ticket] = sequences
        for sequence in sequences:
            self._scheduler.add(sequence)

    def _check_fit(self, ticket: str) -> None:
        try:
            for sequence in self._jobs[ticket]:
                self._scheduler.limit(sequence)
        except JobError as error:
            self._abort(ticket, failure(ticket, error))

    def _schedule(self) -> None:
        scheduler = self._scheduler
        evicted, paused, started = scheduler.plan()
        self.is_idle = not scheduler.running
        # Before the prefix cache makes room for them, which must not cost them their own prefixes.
        for sequence in started:
            if sequence not in self._paused:
                boundaries = sequence.request.prompt.boundaries
                key = sequence.key(sequence.reusable_tokens())
                self._prefixes.claim(sequence, sequence.scope, key, boundaries)
        self._prefixes.fit(scheduler.spare_bytes)
        if evicted or paused:
            self._decode(self._batch.drain())  # Not every cache can take back a token that ran ahead.
        if evicted:
            self._unload(evicted)
        for sequence in started:
            if sequence in self._paused:
                self._resume(self._paused.pop(sequence))
        if paused:
            self._pause(paused)
        for sequence in self._prefixes.ready():
            self._prefill.add(sequence)
        self.is_idle &= not self._prefixes.is_busy  # The host must hear when that memory is free.
        running = len({sequence.request for sequence in scheduler.running})
        self._vitals.load = Load(
            running, len(self._jobs) - running, scheduler.kv_bytes, self._prefixes.bytes, scheduler.flex_bytes
        )
        self._vitals.report_memory(scheduler.allowance.bytes, scheduler.wanted_bytes)

    def _resume(self, computed: SequenceKV) -> None:
        sequence = computed.sequence
        if len(computed.tokens) == sequence.length - 1:
            self._batch.add(sequence, computed.cache)
        else:
            self._prefill.add(sequence, computed)

    def _pause(self, sequences: list[Sequence]) -> None:
        for computed in self._batch.remove(sequences) + self._prefill.remove(sequences):
            if computed.cache:
                self._just_paused.append(computed.cache)
                self._paused[computed.sequence] = computed
        self._prefixes.release(each for each in sequences if each not in self._paused)

    def _read_prompts(self) -> None:
        budget = self._prefill.budget(shared=bool(self._batch), flex=self._scheduler.serves_flex)
        while self._prefill and budget > 0:
            self._vitals.step_began = time.monotonic()
            prompt = self._prefill.next()
            try:
                if not prompt.cache:
                    self._begin(prompt)
                budget -= self._prefill.read(prompt, budget)
            except BaseException as error:
                ticket = prompt.sequence.request.ticket
                self._abort(ticket, failure(ticket, error))
                continue
            if prompt.scores:
                self._events.append(prompt.scores)
            if prompt.is_complete and not prompt.sequence.request.max_tokens:
                self._finish(prompt.sequence)
                self._release([prompt.sequence])
            elif prompt.is_complete:
                self._prefill.remove([prompt.sequence])
                self._batch.add(prompt.sequence, prompt.cache)
            if self._should_give_way:
                return

    def _begin(self, prompt: PromptState) -> None:
        sequence, request = prompt.sequence, prompt.sequence.request
        sequence.prepare()
        self._prefill.begin(prompt)
        self._scheduler.charge(sequence, -prompt.done)  # Cached tokens cost nothing.
        if not request.started:
            request.started = True
            self._events.append(Started(request.ticket, min(prompt.done, len(request.prompt.tokens))))
            self._flush()  # Should this prompt kill the runner, the host must know that it was being read.

    def _decode(self, tokens: Iterable[Token]) -> None:
        self._vitals.step_began = time.monotonic()
        ended: list[Sequence] = []
        for sequence, token, scores, drafted in tokens:
            if sequence in ended:
                continue  # The batch ran a token past its end.
            ticket = sequence.request.ticket
            try:
                step = sequence.add(token, scores, drafted)
            except BaseException as error:
                self._events.append(failure(ticket, error))
                ended += self._jobs.pop(ticket)
                continue
            self._events.append(step)
            self._scheduler.charge(sequence, 1)
            if step.finish:
                ended.append(sequence)
                self._finish(sequence)
        if ended:
            self._flush()  # Clients need not wait while caches are copied.
            self._release(ended)

    def _finish(self, sequence: Sequence) -> None:
        ticket = sequence.request.ticket
        self._jobs[ticket].remove(sequence)
        if not self._jobs[ticket]:
            del self._jobs[ticket]
            self._events.append(Done(ticket))

    def _abort(self, ticket: str, last_event: Event) -> None:
        self._events.append(last_event)
        self._release(self._jobs.pop(ticket), keep=False)

    def _release(self, sequences: list[Sequence], *, keep: bool = True) -> None:
        self._scheduler.remove(sequences)
        self._prefixes.fit(self._scheduler.spare_bytes)
        self._unload(sequences, keep=keep)

    def _unload(self, sequences: list[Sequence], *, keep: bool = True) -> None:
        """Takes sequences off the device, and offers what they had computed to the prefix cache."""
        computed = self._batch.remove(sequences) + self._prefill.remove(sequences)
        computed += [self._paused.pop(each) for each in sequences if each in self._paused]
        self._prefixes.release(sequences)
        for sequence, tokens, cache in computed if keep else ():
            self._prefixes.keep(sequence.scope, sequence.key(tokens), cache, last_use=True)

    def _flush(self) -> None:
        if self._events:
            self._send(Report(self._events))
            self._events = []
