"""A prompt's scores reach the client once each, whichever attempts they come from."""

import datetime

from hosting.dialects.completions.reader import CompletionsDialect
from hosting.gateway.admission import Admitted
from hosting.gateway.fallback import Route
from hosting.gateway.generation import Generation
from hosting.gateway.reply import Choice, Reply
from hosting.records.models import Request
from inference.events import Accepted, Done, Echo, Logprob, Lost, PromptScores
from inference.jobs import Job, ModelSpec, RawPrompt, Sampling


class Attempts(list):
    def submit(self, job, avoid):
        self.append(job)
        return "mac"

    def cancel(self, ticket):
        pass


def attempt(ticket, *stretches):
    yield Accepted(ticket, 5, "revision", "hermes")
    yield Echo(ticket, (), (), "", 9, {})
    for start, end in stretches:
        yield PromptScores(ticket, start, tuple(Logprob(b"a", -place) for place in range(start, end)))
    yield Done(ticket) if end == 5 else Lost(ticket, "dropped", "Its worker is gone.")


def test_a_lost_attempt_is_replayed_from_the_first_missing_score():
    asked = {
        "input": RawPrompt("a"),
        "sampling": Sampling(0),
        "echo": True,
        "top_logprobs": 0,
        "max_tokens": 0,
    }
    job = Job(id="j", owner="o", cache_scope="o", model=ModelSpec("m", "m"), date=datetime.date.min, **asked)
    reply, jobs = Reply("j", "m", 0, [Choice()]), Attempts()
    admitted = Admitted(CompletionsDialect(), [Route(job)], Request(), reply, None, False, {}, False)
    generation = Generation(admitted, jobs, None, lambda _: None)
    generation.start()
    for event in (*attempt("j#1", (0, 1), (1, 2)), *attempt("j#2", (2, 4)), *attempt("j#3", (3, 5))):
        generation.handle(event)
    assert [(each.scored, each.revision) for each in jobs] == [(0, None), (2, "revision"), (4, "revision")]
    assert [each.logprob for each in reply.prompt_scores] == [0, -1, -2, -3, -4]
    assert generation.record.status == Request.Status.COMPLETED
