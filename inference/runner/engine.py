"""The batch loop: take the news, choose who runs, choose some prompt to read, and run one step for everyone.

A job has a sequence for each choice. The scheduler moves it from the queue to prefill, which has its prompt
read, and with its last chunk it joins the batch. A sequence that is paused keeps its KV, and goes back to
where it was. However it leaves, its KV is offered to the prefix cache. Only the executor touches weights and
KV.
"""

import time
from collections.abc import Iterable
from functools import partial

from inference.events import Done, Event, Started
from inference.lending import Holding, Speeds, Written
from inference.pipe import Allowance, Report
from inference.problems import JobError
from inference.runner.decoding.batch import Batch
from inference.runner.decoding.drafts.speculator import speculator_for
from inference.runner.decoding.prefill import Prefill, PromptState
from inference.runner.decoding.request import Request
from inference.runner.decoding.sequence import Sequence
from inference.runner.decoding.verifier import Token
from inference.runner.executor.executor import Executor
from inference.runner.prefixes import snapshots
from inference.runner.prefixes.borrowing import Lender
from inference.runner.process.adapter_loader import AdapterLoader
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox, Updates
from inference.runner.process.intake import failure
from inference.runner.process.vitals import Load, Vitals
from inference.runner.process.worker_line import WorkerLine
from inference.runner.scheduling.scheduler import Scheduler
from inference.runner.scheduling.waits import Waits
from inference.settings import HostSettings

DISK_POLL_SECONDS = 0.002


class Engine:
    batch_class: type[Batch] = Batch

    def __init__(
        self, executor: Executor, settings: HostSettings, inbox: Inbox, vitals: Vitals, send: Send
    ) -> None:
        self._executor = executor
        self._model = model = executor.model
        self._inbox = inbox
        self._vitals = vitals
        self._send = send
        slots = settings.batch_size if model.can_batch else 1
        self._scheduler = Scheduler(slots, model.weights_bytes, model.footprint)
        self._adapters = AdapterLoader(model, inbox, vitals)
        self._waits = Waits(self._scheduler)
        self._prefill = Prefill(self._executor)
        self._speculator = speculator_for(self._executor) if settings.speculate else None
        self._batch = self.batch_class(self._executor, self._prefill, self._speculator, self._deliver)
        self._jobs: dict[str, list[Sequence]] = {}  # Unfinished sequences, by ticket.
        self._claiming: dict[int, Sequence] = {}  # Those whose cached prefix is being looked for, by id.
        # With how far each had read its prompt, unless it was decoding.
        self._paused: dict[Sequence, PromptState | None] = {}
        self._ended: list[Sequence] = []  # In this step. They leave after it.
        self._due_snapshots: set[Sequence] = set()  # After this step.
        self._worker = WorkerLine.open(inbox.wake)
        self._model_names: frozenset[str] = frozenset()  # Of the jobs that it has had.
        self._events: list[Event] = []
        self._caches_ended = 0
        self._allowed = 0  # The bytes of the host's latest allowance.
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
        if self._prefill.chunks or (self._batch and not (reads and self._should_give_way)):
            self._step()
        self._flush()
        self._report_marks()
        self._vitals.step_began = None
        if not (self._batch or self._prefill) and self._executor.awaits_disk:
            time.sleep(DISK_POLL_SECONDS)

    def close(self) -> None:
        """Returns once all that has been computed is in the disk tier."""
        self._release([sequence for sequences in self._jobs.values() for sequence in sequences])
        self._executor.close()

    @property
    def _should_give_way(self) -> bool:
        """Whoever has just come should wait for one piece of flex work at most."""
        return self._scheduler.serves_flex and (self._inbox.has_news or self._inbox.expects_standard_job)

    def _apply(self, updates: Updates) -> None:
        for ticket in updates.cancelled:
            self._release(self._jobs.pop(ticket, []))
        # After the cancellations, since a reply that has moved to that peer leaves its KV with them.
        while self._worker and self._worker.wanted:
            wanted = self._worker.wanted.popleft()
            self._executor.prefixes.lend(wanted, partial(self._worker.send, Written(wanted.number)))
        if len(self._inbox.ended_caches) > self._caches_ended:
            self._end_caches()
        self._allowed, allowance = updates.allowance.bytes, self._usable(updates.allowance)
        scheduler, weights = self._scheduler, self._adapters.review(updates.adapters, allowance.ceiling)
        ceiling_fell = allowance.ceiling - weights < scheduler.allowance.ceiling - scheduler.weights_bytes
        scheduler.weights_bytes = weights
        scheduler.allow(allowance)
        for request in updates.requests:
            self._enqueue(request)
        for ticket in list(self._jobs) if ceiling_fell else [each.ticket for each in updates.requests]:
            self._check_fit(ticket)

    def _usable(self, allowance: Allowance) -> Allowance:
        """All of it, unless the model is split and another rank has less."""
        return allowance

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
            self._abort(ticket, error)

    def _schedule(self) -> None:
        scheduler, executor = self._scheduler, self._executor
        evicted, paused, started = scheduler.plan()
        self.is_idle = not scheduler.running
        # Before the prefix cache makes room for them, which must not cost them their own prefixes.
        for sequence in started:
            if sequence not in self._paused:
                self._claim(sequence)
        executor.fit(scheduler.spare_bytes)
        if evicted or paused:
            self._batch.drain()  # Not every cache can take back a token that ran ahead.
            self._release_ended()
            self._unload([each for each in evicted if not each.has_ended])
            self._pause([each for each in paused if not each.has_ended])
        for sequence in started:
            if sequence in self._paused:
                self._resume(sequence)
        for id in executor.ready():
            self._prefill.add(self._claiming.pop(id))
        if self._adapters.next and scheduler.spare_bytes >= 0:
            self._adapters.load()
        self.is_idle &= not executor.awaits_disk  # The host must hear when that memory is free.
        self._events += self._waits.changes(self._jobs)
        running = len({sequence.request for sequence in scheduler.running})
        self._vitals.load = Load(
            running,
            len(self._jobs) - running,
            scheduler.kv_bytes,
            executor.cached_bytes,
            scheduler.flex_bytes,
        )
        self._vitals.report_memory(self._allowed, scheduler.wanted_bytes)

    def _claim(self, sequence: Sequence) -> None:
        self._claiming[sequence.id], job = sequence, sequence.request.job
        key, prompt = sequence.key()[: sequence.reusable], sequence.request.prompt
        self._executor.claim(sequence.id, sequence.prefix_scope, key, prompt.boundaries, prompt.last_line)
        if self._worker and job.chain:
            self._model_names |= {job.model.name}
            seconds = self._prefill.rate.likely_seconds(len(key) // 2)
            lender = Lender(job.model.name, job.lender, seconds) if job.lender else None
            self._executor.prefixes.describe(sequence.id, job.chain, lender)

    def _report_marks(self) -> None:
        if self._worker and any(changes := self._executor.prefixes.take_changed_marks()):
            rate = self._prefill.rate
            speeds = Speeds(1 / rate.likely_seconds(rate.context), self._executor.prefixes.link_speed)
            self._worker.send(Holding(self._model_names, speeds, *changes))

    def _resume(self, sequence: Sequence) -> None:
        if prompt := self._paused.pop(sequence):
            self._prefill.add(sequence, prompt)
        else:
            self._batch.add(sequence)

    def _pause(self, sequences: list[Sequence]) -> None:
        prompts = self._prefill.remove(sequences)
        unread = [each for each in sequences if each.id in self._claiming]
        unread += [sequence for sequence, prompt in prompts.items() if not prompt.is_restored]
        self._unload(unread)  # They have no KV to keep, and will claim their prefixes again.
        self._batch.remove(sequences)
        self._executor.pause(each.id for each in sequences)
        self._paused |= {each: prompts.get(each) for each in sequences if each not in unread}

    def _read_prompts(self) -> None:
        self._prefill.begin_step(shared=self._batch.is_decoding, flex=self._scheduler.serves_flex)
        while prompt := self._prefill.next():
            self._vitals.step_began = time.monotonic()
            sequence = prompt.sequence
            try:
                if not prompt.is_restored:
                    self._begin(prompt)
                scores = self._prefill.read(prompt)
            except BaseException as error:
                self._abort(sequence.request.ticket, error)
                continue
            if scores:
                self._events.append(scores)
            if not sequence.request.max_tokens and prompt.done == sequence.length - 1:
                self._finish(sequence)
                self._release([sequence])
            if self._should_give_way:
                return

    def _begin(self, prompt: PromptState) -> None:
        sequence, request = prompt.sequence, prompt.sequence.request
        sequence.prepare()
        self._prefill.restore(prompt)
        self._scheduler.charge(sequence, -prompt.done)  # Cached tokens cost nothing.
        if not request.started:
            request.started = True
            self._events.append(Started(request.ticket, min(prompt.done, len(request.prompt.tokens))))
            self._flush()  # Should this prompt kill the runner, the host must know that it was being read.

    def _step(self) -> None:
        self._vitals.step_began = time.monotonic()
        chunks = self._prefill.take_chunks()
        tickets = {chunk.sequence.request.ticket for chunk in chunks}
        is_one_job = len(tickets) == 1 and self._batch.tickets <= tickets
        try:
            self._batch.step(chunks)
        except BaseException as error:
            if not (is_one_job and tickets <= self._jobs.keys()):
                raise  # Others' KV may be half written. The host replays them all.
            self._abort(tickets.pop(), error)
        if self._due_snapshots:
            self._take_snapshots()
        self._release_ended()

    def _take_snapshots(self) -> None:
        """Within a long reply, so that an edit of it need not go back to its start."""
        self._batch.drain()
        due, self._due_snapshots = self._due_snapshots, set()
        for sequence in due:
            if not sequence.has_ended and sequence in self._batch:
                sequence.kept_length, key = sequence.length, sequence.key()[:-1]
                self._executor.prefixes.add_stop(sequence.id, len(key))
                self._executor.keep(sequence.id, sequence.prefix_scope, key)

    def _deliver(self, tokens: Iterable[Token]) -> None:
        for sequence, token, scores, drafted in tokens:
            ticket = sequence.request.ticket
            try:
                step = sequence.add(token, scores, drafted)
            except BaseException as error:
                self._events.append(failure(ticket, error))
                for each in self._jobs.pop(ticket):
                    each.has_ended = True
                    self._ended.append(each)
                continue
            self._events.append(step)
            self._scheduler.charge(sequence, 1)
            if step.finish:
                self._ended.append(sequence)
                self._finish(sequence)
            elif not self._model.can_always_trim and snapshots.is_due(sequence.length - sequence.kept_length):
                self._due_snapshots.add(sequence)
        self._flush()

    def _finish(self, sequence: Sequence) -> None:
        ticket = sequence.request.ticket
        self._jobs[ticket].remove(sequence)
        if not self._jobs[ticket]:
            del self._jobs[ticket]
            self._events.append(Done(ticket))

    def _abort(self, ticket: str, error: BaseException) -> None:
        self._events.append(failure(ticket, error))
        self._release(self._jobs.pop(ticket), keep=False)

    def _release_ended(self) -> None:
        ended, self._ended = self._ended, []
        if ended:
            self._release(ended)

    def _release(self, sequences: list[Sequence], *, keep: bool = True) -> None:
        self._scheduler.remove(sequences)
        self._executor.fit(self._scheduler.spare_bytes)
        self._unload(sequences, keep=keep)

    def _unload(self, sequences: list[Sequence], *, keep: bool = True) -> None:
        """Takes sequences off the device, and offers what they had computed to the prefix cache."""
        self._batch.remove(sequences)
        self._prefill.remove(sequences)
        for sequence in sequences:
            self._paused.pop(sequence, None)
            self._claiming.pop(sequence.id, None)
        self._executor.drop(
            {each.id: (each.prefix_scope, each.key()) if keep else None for each in sequences}
        )
        if any(each.prefix_scope.holder in self._inbox.ended_caches for each in sequences):
            self._end_caches()  # They were still running when their caches ended.

    def _end_caches(self) -> None:
        holders = frozenset(self._inbox.ended_caches)
        self._caches_ended = len(holders)
        self._executor.end_caches(holders)
        for drafter in self._speculator.drafters if self._speculator else ():
            drafter.end_caches(holders)

    def _flush(self) -> None:
        if self._events:
            self._send(Report(self._events))
            self._events = []
