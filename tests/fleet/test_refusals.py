"""What a client is told when no worker takes its request."""

import datetime
import itertools

import pytest

from hosting.dialects.completions.reader import CompletionsDialect
from hosting.gateway.admission import Admitted
from hosting.gateway.fallback import Route
from hosting.gateway.generation import Generation
from hosting.gateway.reply import Choice, Reply
from hosting.records.models import Request
from inference.events import Declined
from inference.jobs import Job, ModelSpec, RawPrompt, Sampling
from inference.problems import JobError, Problem

ANSWERS = {
    "full": lambda ticket: Declined(ticket, Problem("overloaded", "It is full."), temporary=True),
    "unable": lambda ticket: Declined(ticket, Problem("unavailable", "It cannot load the model.")),
}


class Workers(list):
    def submit(self, job, avoid):
        if names := [name for name in self if name not in avoid]:
            return names[0]
        raise JobError("unavailable", "No worker is left.")

    def cancel(self, ticket):
        pass


@pytest.mark.parametrize("order", list(itertools.permutations(ANSWERS)))
def test_the_reason_is_that_of_the_worker_that_may_yet_serve_it(order):
    asked = {"input": RawPrompt("a"), "sampling": Sampling(0), "date": datetime.date.min}
    job = Job(id="j", owner="o", cache_scope="o", model=ModelSpec("m", "m"), **asked)
    reply = Reply("j", "m", 0, [Choice()])
    admitted = Admitted(CompletionsDialect(), [Route(job)], Request(), reply, None, False, {}, False)
    generation = Generation(admitted, Workers(order), None, lambda _: None)
    generation.start()
    for number, name in enumerate(order, 1):
        generation.handle(ANSWERS[name](f"j#{number}"))
    assert generation.error.message == "No worker is left. On full: It is full."
