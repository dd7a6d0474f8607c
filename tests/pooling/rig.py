"""A runner's real parts without their threads, so that a test decides what happens between two turns."""

import datetime
import itertools

import numpy as np

from inference.events import LAST_EVENTS, Failed, Outputs
from inference.jobs import Job, ModelSpec, Sampling
from inference.pipe import Allowance, Launch
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.pooling.start import start_pooling
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Intake
from inference.runner.process.vitals import Vitals
from inference.settings import HostSettings

PLENTY = 2**34


class Rig:
    def __init__(self, folder, budget=PLENTY, **stated):
        self.spec = ModelSpec("model", str(folder), **stated)
        self.events, self.heartbeat, self._ids = [], None, itertools.count()
        self.inbox = Inbox()
        self.intake = Intake(self.inbox, self._record)
        self.vitals = Vitals("model", self.inbox, self._record)
        self.inbox.allow(Allowance(PLENTY, PLENTY))
        launch, parts = Launch(self.spec, HostSettings(), budget), (self.inbox, self.intake, self.vitals)
        self.engine = start_pooling(Checkpoint.fetch(self.spec), launch, self._record, *parts)

    def allow(self, room, ceiling=PLENTY):
        """Both are counted on top of the weights."""
        weights = self.heartbeat.status.weights_bytes
        self.inbox.allow(Allowance(weights + room, weights + ceiling))

    def submit(self, given, owner="ann", **fields):
        known = {"model": self.spec, "sampling": Sampling(0), "date": datetime.date(2026, 1, 1)}
        job = Job(id=f"job-{next(self._ids)}", owner=owner, cache_scope=owner, input=given, **known | fields)
        self.inbox.hold(job)
        self.intake.check(job.ticket)
        return job

    def turn(self):
        assert self.inbox.has_news or not self.engine.is_idle, "the engine would wait for ever"
        self.engine.turn()

    def end_of(self, job):
        return next((e for e in self.events if e.ticket == job.ticket and isinstance(e, LAST_EVENTS)), None)

    def outputs(self, job):
        """So far, by index."""
        own = (event for event in self.events if event.ticket == job.ticket and isinstance(event, Outputs))
        return {each.index: np.frombuffer(each.values, "<f4") for event in own for each in event.outputs}

    def finish(self, job):
        while not self.end_of(job):
            self.turn()
        return self.end_of(job)

    def values(self, given):
        end = self.finish(job := self.submit(given))
        assert not isinstance(end, Failed), end.problem
        return np.array([values for _, values in sorted(self.outputs(job).items())])

    def problem(self, given):
        return self.finish(self.submit(given)).problem

    def _record(self, report):
        self.events += report.events
        self.heartbeat = report.heartbeat or self.heartbeat
