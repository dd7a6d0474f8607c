"""Two ways to drive a runner: turn by turn in this process, or as the child process that a host starts."""

import datetime
import functools
import hashlib
import itertools
import socket
import subprocess
import sys
from collections import defaultdict

import msgspec
import pytest

from inference import events
from inference.jobs import Chat, Job, Message, ModelSpec, PrefixScope, Progress, RawPrompt, Sampling
from inference.pipe import LENGTH, Allowance, Launch, decode_report, frame
from inference.runner.decoding.batch import Batch
from inference.runner.engine import Engine
from inference.runner.executor.drafts.source import DraftSource
from inference.runner.executor.executor import Executor
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.models.weights import plan_weights
from inference.runner.prefixes.disk import DiskTier
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Intake
from inference.runner.process.vitals import Vitals
from inference.runner.prompts import Prompter
from inference.runner.vision.encoder import Encoder
from inference.runner.vision.network import load_with_encoder
from inference.settings import HostSettings
from tests.support.deployment import host_settings

PLENTY = 8 * 2**30
_ids = itertools.count()


def say(text, **options):
    return Chat((Message("user", text),), **options)


def raw(length, start=0):
    """A prompt of exactly this many tokens. Those with different starts share no prefix."""
    return RawPrompt(tuple((start + 7 * index) % 200 + 1 for index in range(length)))


def scope_of(owner, subject=""):
    holder = hashlib.sha256(owner.encode()).hexdigest()[:16]
    return PrefixScope(holder, f"the key of {owner}/{subject}".encode())


def resumed(job, *replies):
    """The next attempt at a job, given the steps that its client has of each choice."""
    delivered = tuple(
        Progress(tuple(step.token for step in steps), finished=bool(steps and steps[-1].finish))
        for steps in replies
    )
    return msgspec.structs.replace(job, attempt=job.attempt + 1, delivered=delivered)


class Reply:
    """The events of one attempt so far."""

    def __init__(self):
        self.job = None
        self.events = []

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def parts(self, kind):
        return [part for step in self.steps for part in step.parts if isinstance(part, kind)]

    def choice(self, index):
        return [step for step in self.steps if step.choice == index]

    @property
    def ended(self):
        return bool(self.events) and isinstance(self.events[-1], events.LAST_EVENTS)

    @property
    def steps(self):
        return self.of(events.Step)

    @property
    def tokens(self):
        return [step.token for step in self.steps]

    @property
    def text(self):
        return "".join(part.text for part in self.parts(events.Content))

    @property
    def cached_tokens(self):
        return self.of(events.Started)[0].cached_tokens

    @property
    def problem(self):
        return self.events[-1].problem


class Driver:
    def __init__(self, folder, spec):
        self.spec = ModelSpec("model", str(folder), **spec)
        self.replies = defaultdict(Reply)
        self.reports = []
        self.heartbeats = []

    def job(self, prompt, *, owner="ann", subject="", sampling=None, **fields):
        fields.setdefault("prefix_scope", scope_of(owner, subject))
        return Job(
            id=f"job-{next(_ids)}",
            owner=owner,
            cache_scope=owner + subject,
            model=self.spec,
            input=say(prompt) if isinstance(prompt, str) else prompt,
            sampling=Sampling(**{"seed": 1, "temperature": 0.0} | (sampling or {})),
            date=datetime.date(2026, 1, 1),
            **fields,
        )

    def submit(self, prompt, **fields):
        job = prompt if isinstance(prompt, Job) else self.job(prompt, **fields)
        reply = self.replies[job.ticket] = Reply()
        reply.job = job
        self._hand_over(job)
        return reply

    def run(self, prompt, **fields):
        return self.finish(self.submit(prompt, **fields))[0]

    def finish(self, *replies):
        self.until(lambda: all(reply.ended for reply in replies))
        return replies

    def until(self, condition):
        while not condition():
            self.advance()

    def _record(self, report):
        if report.heartbeat:
            self.heartbeats.append(report.heartbeat)
        else:
            self.reports.append(report)
        for event in report.events:
            reply = self.replies[event.ticket]
            assert not reply.ended, f"{event} follows {reply.events[-1]}"
            reply.events.append(event)


@functools.cache
def _load(spec):
    checkpoint = Checkpoint.fetch(spec)
    prompter = Prompter(checkpoint.folder, spec)
    encoder = Encoder.open(checkpoint, prompter.pictures)
    network = load_with_encoder(checkpoint, encoder, plan_weights(checkpoint, PLENTY), PLENTY)
    model = Model(network, spec.kv_bits, encoder)
    if draft := DraftSource.open(checkpoint):
        draft.add_to(model, plan_weights(checkpoint, PLENTY), PLENTY)
    return checkpoint, prompter, model


class Rig(Driver):
    """The real parts without their threads, so that a test decides what happens between two turns.

    It has a disk tier, with that tier's threads, only if it is given a `home`. It speculates only if asked
    to, since a turn's tokens then depend on the clock.
    """

    def __init__(self, folder, spec=None, **settings):
        super().__init__(folder, spec or {})
        self.checkpoint, self.prompter, self.model = _load(self.spec)
        self.inbox = Inbox()
        self.intake = Intake(self.inbox, self._record)
        self.intake.open(self.checkpoint, self.prompter)
        self.vitals = Vitals("model", self.inbox, self._record)
        host = HostSettings(**{"speculate": False} | settings)
        disk = (
            DiskTier.open(host, [self.checkpoint], self.model.blank, self.inbox.ended_caches)
            if "home" in settings
            else None
        )
        self.engine = Engine(Executor(self.model, host, disk), host, self.inbox, self.vitals, self._record)
        self.allow(PLENTY)

    @property
    def endless(self):
        """Sampling settings under which a random model never ends its reply."""
        return {"logit_bias": dict.fromkeys(self.prompter.eos_ids, -100.0)}

    @property
    def is_stuck(self):
        return self.engine.is_idle and not self.inbox.has_news

    def allow(self, room, ceiling=PLENTY):
        """Both are counted on top of the weights."""
        self.inbox.allow(Allowance(self.model.weights_bytes + room, self.model.weights_bytes + ceiling))

    def advance(self):
        assert not self.is_stuck, "the engine would wait for ever"
        self.engine.turn()

    def settle(self):
        self.until(lambda: self.is_stuck)

    def _hand_over(self, job):
        self.inbox.hold(job)
        self.intake.check(job.ticket)


def spawn(connection):
    command = [sys.executable, "-m", "inference.runner", str(connection.fileno())]
    return subprocess.Popen(command, pass_fds=[connection.fileno()])


class Process(Driver):
    def __init__(self, folder, spec=None, budget=PLENTY, member=None, start=spawn, **settings):
        super().__init__(folder, spec or {})
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.child = start(theirs)
        self._reader = self.socket.makefile("rb")
        self.send(Launch(self.spec, host_settings(**settings), budget, member))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.child.kill()
        self.child.wait()

    def hang_up(self):
        self._reader.close()
        self.socket.close()

    def send(self, order):
        self.socket.sendall(frame(order))

    def reach(self, state):
        self.until(lambda: self.heartbeats and self.heartbeats[-1].status.state == state)
        return self.heartbeats[-1]

    def load(self):
        self.send(Allowance(PLENTY, PLENTY))
        self.reach("ready")
        return self

    def advance(self):
        header = self._reader.read(LENGTH.size)
        assert header, f"the runner has gone; its last heartbeat was {self.heartbeats[-1:]}"
        self._record(decode_report(self._reader.read(*LENGTH.unpack(header))))

    def _hand_over(self, job):
        self.send(job)


def never_run_ahead(monkeypatch):
    """Each step then waits for its tokens, as otherwise only some do."""
    monkeypatch.setattr(Batch, "_should_run_ahead", lambda *_: False)


def assert_same_output(reply, expected):
    """Log probabilities too, which show a wrong cache long before the tokens do."""
    assert reply.tokens == expected.tokens
    logprobs = [[step.logprob.logprob for step in each.steps] for each in (reply, expected)]
    assert logprobs[0] == pytest.approx(logprobs[1], abs=2e-4)
