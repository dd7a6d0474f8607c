"""Reads the host's orders, and checks each job before it queues: off the MLX thread, and without weights.

Rendering and tokenizing a long prompt takes seconds, in which running replies must keep moving. It needs only
the tokenizer, so a bad request is refused while the model is still loading or its batch is full.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from inference.documents import documents_of
from inference.events import Accepted, Declined, Done, Event, Failed, Logprob, PromptScores
from inference.jobs import Chat, Job, ModelSpec
from inference.kinds import check_kind
from inference.pictures import pictures_of
from inference.pipe import Allowance, Cancel, EndCaches, Join, Leave, Report, Stop
from inference.problems import DeclinedError, JobError, Problem
from inference.runner import sandbox
from inference.runner.decoding.request import Request
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.models.device import is_device_error
from inference.runner.process.channel import Channel, Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.thread_pool import FairThreadPool

if TYPE_CHECKING:
    from inference.runner.prompts import Prompter

logger = logging.getLogger(__name__)

LARGE_JOB_BYTES = 64 * 1024

# The first events, of which the first is Accepted, and the request for the engine if there is any work to do.
Checked = tuple[list[Event], object | None]


def failure(ticket: str, error: BaseException) -> Failed | Declined:
    """Callers catch BaseException, which is what a panic in tokenizers or llguidance raises.

    A device error is no one job's failure. It is raised again, to end the runner, and every job is replayed.
    """
    if is_device_error(error):
        raise error
    if isinstance(error, DeclinedError):
        return Declined(ticket, error.problem)
    if isinstance(error, JobError):
        return Failed(ticket, error.problem)
    logger.error("Job %s failed", ticket, exc_info=error)
    message = f"The model's runner failed on this request ({type(error).__name__}). Its log has the details."
    return Failed(ticket, Problem("internal", message))


def _has_schema(job: Job) -> bool:
    chat = job.input
    return isinstance(chat, Chat) and (
        chat.response_schema is not None
        or chat.tool_choice == "required"
        or any(tool.strict or tool.grammar or tool.withheld for tool in chat.tools)
    )


class Intake:
    def __init__(self, inbox: Inbox, send: Send) -> None:
        self._inbox = inbox
        self._send = send
        self._opened: Future[tuple[Checkpoint, Callable[[Job], Checked]]] = Future()
        self._seats: dict[str, tuple[Checkpoint, Callable[[Job], Checked]]] = {}  # By version.
        # By template and tool format. Each holds a tokenizer, so registrations share them where they can.
        self._prompters: WeakValueDictionary[tuple[str | None, str | None], Prompter] = WeakValueDictionary()
        self._making_prompter = threading.Lock()
        sandbox.start()  # Its imports overlap the runner's own.

    def open(self, checkpoint: Checkpoint, prompter: "Prompter") -> None:
        self._prompters[checkpoint.spec.chat_template, checkpoint.spec.tool_format] = prompter
        self.open_with(checkpoint, partial(self._prepare_prompt, checkpoint, prompter))

    def open_with(self, checkpoint: Checkpoint, prepare: Callable[[Job], Checked]) -> None:
        self._opened.set_result((checkpoint, prepare))

    def base(self) -> Checkpoint:
        """Waits until the registration that the runner was launched with is open."""
        return self._opened.result()[0]

    def prompter_for(self, checkpoint: Checkpoint) -> "Prompter":
        from inference.runner.prompts import Prompter

        key = checkpoint.spec.chat_template, checkpoint.spec.tool_format
        with self._making_prompter:
            prompter = self._prompters.get(key) or Prompter(checkpoint.folder, checkpoint.spec)
            return self._prompters.setdefault(key, prompter)

    def open_seat(self, checkpoint: Checkpoint, prompter: "Prompter") -> None:
        self._seats[checkpoint.spec.version] = checkpoint, partial(self._prepare_prompt, checkpoint, prompter)

    def close_seat(self, spec: ModelSpec) -> None:
        self._seats.pop(spec.version, None)

    def listen(self, channel: Channel, on_seat: Callable[[Join | Leave], None]) -> None:
        # Apart, so that no number of huge prompts or costly schemas holds up an ordinary request.
        small_jobs, large_jobs, schemas = (
            FairThreadPool(4, self.check),
            FairThreadPool(3, self.check),
            FairThreadPool(4, self.check),
        )
        while True:
            order, size = channel.receive()
            match order:
                case Job():
                    self._inbox.hold(order)
                    pool = (
                        large_jobs
                        if size > LARGE_JOB_BYTES or pictures_of(order.input) or documents_of(order.input)
                        else schemas
                        if _has_schema(order)
                        else small_jobs
                    )
                    pool.submit(order.owner, order.ticket, order.cache_scope)
                case Cancel():
                    self._inbox.cancel(order.ticket)
                case Join() | Leave():
                    on_seat(order)
                case Allowance():
                    self._inbox.allow(order)
                case EndCaches():
                    self.end_caches(order.holders)
                case Stop():
                    self._inbox.stop()

    def end_caches(self, holders: frozenset[str]) -> None:
        self._inbox.end_caches(holders)
        for reference in self._prompters.valuerefs():  # A list, since another thread may be adding one.
            if prompter := reference():
                prompter.forget()

    def check(self, ticket: str) -> None:
        """Answers a job that the inbox holds, and passes it on if there is something to generate."""
        first = self._opened.result()
        job = self._inbox.unchecked(ticket)
        if job is None:
            return
        checkpoint, prepare = self._seats.get(job.model.version, first)
        if job.model.adapter != checkpoint.spec.adapter:  # Its seat is gone, and the base must not answer.
            self._end(ticket, Declined(ticket, Problem("unavailable", f"{job.model.name} is not loaded.")))
            return
        if job.revision not in (None, checkpoint.revision):
            reason = f"The reply began on revision {job.revision}, and this host has {checkpoint.revision}."
            self._end(ticket, Declined(ticket, Problem("unavailable", reason)))
            return
        try:
            check_kind(job.model.name, checkpoint.kind, job.input)
            events, request = prepare(job)
        except BaseException as error:
            self._end(ticket, failure(ticket, error))
            return
        if request is None:
            self._end(ticket, *events, Done(ticket))
        elif self._inbox.unchecked(ticket):
            self._send(Report(events))
            self._inbox.accept(request)

    def _prepare_prompt(self, checkpoint: Checkpoint, prompter: "Prompter", job: Job) -> Checked:
        with sandbox.for_job(lambda: self._inbox.unchecked(job.ticket)):
            request = Request(job, checkpoint, prompter)
        if request.prefix_scope.holder in self._inbox.ended_caches:
            prompter.forget()
        prompt = request.prompt
        accepted = Accepted(
            job.ticket,
            len(prompt.tokens),
            checkpoint.revision,
            prompter.tool_format,
            prompt.parser().prompt_suffix,
            prompt.notes,
            prompt.boundaries,
        )
        events: list[Event] = [accepted]
        if job.echo:
            events.append(prompter.echo(job.ticket, prompt.tokens, checkpoint.context_length))
        if job.scores_prompt and not job.scored:
            events.append(PromptScores(job.ticket, 0, (Logprob(prompter.token_bytes(prompt.tokens[0]), 0),)))
        return events, None if job.count_only or not request.choices else request

    def _end(self, ticket: str, *events: Event) -> None:
        if self._inbox.unchecked(ticket):
            self._inbox.cancel(ticket)
            self._send(Report(list(events)))
