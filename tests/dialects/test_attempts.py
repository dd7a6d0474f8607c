"""What a generation does between attempts, with a backend that only takes notes."""

import datetime

from hosting.dialects.completions.reader import CompletionsDialect
from hosting.gateway.admission import Admitted
from hosting.gateway.attempts import MAX_FAILED_ATTEMPTS
from hosting.gateway.fallback import Route
from hosting.gateway.generation import Generation
from hosting.gateway.reply import Choice, Reply
from hosting.records.models import Request
from inference.events import Accepted, Declined, Finish, Lost, Step
from inference.jobs import Job, ModelSpec, RawPrompt, Sampling
from inference.problems import JobError, Problem
from inference.status import HostStatus


class Macs(list):
    def hosts(self):
        return [HostStatus(name="small", memory_budget=10), HostStatus(name="large", memory_budget=20)]

    def submit(self, job, avoid):
        for host in self.hosts():
            if host.name not in avoid:
                self.append(job)
                return host.name
        raise JobError("unavailable", "No worker.")

    def cancel(self, ticket):
        pass


def started(choices=1):
    asked = {"input": RawPrompt("a"), "sampling": Sampling(0), "choices": choices}
    job = Job(id="j", owner="o", cache_scope="o", model=ModelSpec("m", "m"), date=datetime.date.min, **asked)
    reply, jobs = Reply("j", "m", 0, [Choice() for _ in range(choices)]), Macs()
    admitted = Admitted(CompletionsDialect(), [Route(job)], Request(), reply, None, False, {}, False)
    generation = Generation(admitted, jobs, None, lambda _: None)
    generation.start()
    generation.handle(Accepted("j#1", 5, "revision", "hermes"))
    return generation, jobs


def test_evictions_use_up_no_attempts():
    generation, jobs = started()
    for cause in ["evicted"] * 100 + ["dropped"] * MAX_FAILED_ATTEMPTS:
        assert not generation.ended
        generation.handle(Lost(jobs[-1].ticket, cause, "It was unloaded."))
    assert generation.error.code == "unavailable"


def outgrow_and_be_declined(generation, jobs):
    generation.handle(Step("j#1", 0, 0, 7, "a", ()))
    generation.handle(Step("j#1", 0, 1, 8, "b", (), finish=Finish("length", outgrown_bytes=10)))
    assert (generation.record.worker, jobs[-1].outgrown_bytes) == ("large", 10)
    assert jobs[-1].delivered[0].tokens == (7,)
    generation.handle(Declined("j#2", Problem("unavailable", "Its weights differ.")))
    assert generation.reply.choices[0].finish.reason == "length"


def test_a_reply_that_the_larger_mac_declines_ends_where_it_was_cut():
    generation, jobs = started()
    outgrow_and_be_declined(generation, jobs)
    assert generation.record.status == Request.Status.COMPLETED


def test_its_other_choices_go_back_to_the_smaller_mac():
    generation, jobs = started(choices=2)
    outgrow_and_be_declined(generation, jobs)
    assert (generation.ended, generation.record.worker, jobs[-1].outgrown_bytes) == (False, "small", 0)
