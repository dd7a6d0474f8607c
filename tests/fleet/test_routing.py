from collections import Counter

import pytest

from inference.fleet.routing import Candidate, Router
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus
from tests.fleet.jobs import job

GIB = 2**30


def worker(name, state=None, jobs=0, overdue=False, silent=False, sent=(), **status):
    models = (ModelStatus(name="m", state=state, weights_bytes=8 * GIB),) if state else ()
    status = {"max_jobs": 500, "memory_budget": 16 * GIB, "models": models} | status
    return Candidate(HostStatus(name=name, **status), jobs, sent, overdue, silent)


def choices(*workers):
    """Every worker that some new conversation is sent to."""
    return {Router().choose(job(str(number)), workers) for number in range(30)}


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        pytest.param({"state": "ready", "jobs": 20}, {}, id="loaded, though busier"),
        pytest.param({}, {"state": "ready", "jobs": 40}, id="idle, once the loaded one has a queue"),
        pytest.param({"state": "ready", "jobs": 5}, {"state": "loading"}, id="ready before loading"),
        pytest.param({"sent": ["m"], "jobs": 3}, {}, id="where a load has just begun"),
        pytest.param({"state": "ready", "jobs": 1}, {"state": "ready", "jobs": 2}, id="the less busy"),
        pytest.param({"jobs": 400}, {"state": "failed"}, id="not where loading failed"),
        pytest.param({}, {"state": "ready", "overdue": True}, id="not one whose heartbeat is late"),
        pytest.param({}, {"state": "ready", "jobs": 2, "max_jobs": 2}, id="not a full one"),
    ],
)
def test_prefers(better, worse):
    assert choices(worker("better", **better), worker("worse", **worse)) == {"better"}


def test_a_model_spreads_to_where_it_fits_without_evicting_another():
    full = worker("loaded", "ready", jobs=500)
    assert choices(full, worker("crowded", memory_used=12 * GIB), worker("roomy", jobs=9)) == {"roomy"}


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"only_models": ("other",)}, "mini serves other models"),
        ({"lacking": ("m",)}, "mini lacks the model's folder"),
        ({"draining": True}, "mini is shutting down"),
        ({"protocol": 99}, "mini speaks protocol 99"),
        ({"silent": True}, "mini has stopped answering"),
        ({"memory_budget": 4 * GIB}, "mini has too little memory"),
    ],
)
def test_says_why_no_worker_will_do(flaw, reason):
    with pytest.raises(JobError, match=reason) as raised:
        Router().choose(job(), [worker("mini", **flaw), worker("studio", "ready")], avoid=["studio"])
    assert raised.value.problem.code == "unavailable"
    assert "studio has declined" in str(raised.value)


def test_full_workers_are_overloaded_rather_than_unavailable():
    with pytest.raises(JobError, match="full, at 7 requests") as raised:
        Router().choose(job(), [worker("a", jobs=3, max_jobs=3), worker("b", jobs=4, max_jobs=4)])
    assert raised.value.problem.code == "overloaded"


def test_new_conversations_spread_over_equal_workers():
    workers = [worker(name, "ready") for name in "abc"]
    counts = Counter(Router().choose(job(str(number)), workers) for number in range(300))
    assert all(70 < counts[name] < 130 for name in "abc")


@pytest.mark.parametrize("opening", ["apples", "pears", "plums", "figs"])
def test_another_gateway_finds_the_worker_that_holds_a_conversation(opening):
    holder = Router().choose(job("1", opening), [worker(name, "ready") for name in "abcd"])
    busier = [worker(name, "ready", jobs=3 * (name == holder)) for name in "abcd"]
    assert Router().choose(job("2", opening, "Yes?", "Go on."), busier) == holder


def test_a_conversation_leaves_a_much_busier_worker_and_stays_where_it_went():
    router, idle = Router(), [worker(name, "ready") for name in "ab"]
    first = router.choose(job("1", "apples"), idle)
    lopsided = [worker(name, "ready", jobs=10 * (name == first)) for name in "ab"]
    second = router.choose(job("2", "apples", "Yes?", "More."), lopsided)
    assert second != first
    assert router.choose(job("3", "apples", "Yes?", "More.", "Fine.", "Again."), idle) == second


def test_users_with_the_same_opening_are_placed_independently():
    router, workers = Router(), [worker(name, "ready") for name in "ab"]
    assert {router.choose(job("1", "hi", scope=str(user)), workers) for user in range(30)} == {"a", "b"}
