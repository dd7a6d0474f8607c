from collections import Counter

import pytest
from msgspec.structs import replace

from inference.fleet.routing import Candidate, Route, host_to_load_on, route
from inference.jobs import Embed, RawPrompt, Tool
from inference.lending import Speeds
from inference.problems import JobError
from inference.status import Files, HostStatus, ModelStatus
from tests.fleet.jobs import MODEL, chained, job

GIB = 2**30
RULES = "Mind the rules. " * 500


def worker(name, state=None, jobs=0, overdue=False, silent=False, sent=(), **status):
    models = (ModelStatus(name="m", state=state, weights_bytes=8 * GIB),) if state else ()
    status = {"max_jobs": 500, "memory_budget": 16 * GIB, "models": models} | status
    return Candidate(HostStatus(name=name, **status), jobs, sent, overdue, silent)


def choose(job, workers, **options):
    return route(chained(job), workers, **options).worker


def holding(candidate, *jobs, **speeds):
    marks = {mark for each in jobs for mark in chained(each).marks}
    return candidate._replace(marks=marks, speeds={"m": Speeds(**speeds)})


def choices(*workers):
    """Every worker that some new conversation is sent to."""
    return {choose(job(str(number)), workers) for number in range(30)}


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
        ({"missing_models": ("m",)}, "mini lacks the model's folder"),
        ({"draining": True}, "mini is shutting down"),
        ({"protocol": 99}, "mini speaks protocol 99"),
        ({"silent": True}, "mini has stopped answering"),
        ({"memory_budget": 4 * GIB}, "mini has too little memory"),
    ],
)
def test_says_why_no_worker_will_do(flaw, reason):
    with pytest.raises(JobError, match=reason) as raised:
        choose(job(), [worker("mini", **flaw), worker("studio", "ready")], avoid=["studio"])
    assert raised.value.problem.code == "unavailable"
    assert "studio has declined" in str(raised.value)


def test_work_that_needs_the_extra_goes_only_to_a_worker_that_has_it():
    embedding, plain = replace(job(), input=Embed(("a",))), worker("plain", "ready")
    assert choose(embedding, [plain, worker("full", capabilities=("embeddings",))]) == "full"
    with pytest.raises(JobError, match=r"plain needs the extra russet\[full\] for embeddings"):
        choose(embedding, [plain])


def test_a_vision_model_gets_even_its_text_only_where_the_extra_is():
    seen = {MODEL.version: Files(kind="vision")}
    plain, full = worker("plain"), worker("full", jobs=400, capabilities=("pictures",), files=seen)
    assert choices(plain, full) == {"full"}
    with pytest.raises(JobError, match=r"plain needs the extra russet\[full\] for pictures"):
        choose(job(), [worker("plain", files=seen)])
    assert choices(worker("plain", files={MODEL.version: Files(kind="text")})) == {"plain"}


def test_a_model_is_loaded_where_its_first_job_would_go():
    workers = worker("failed", "failed"), worker("crowded", memory_used=12 * GIB), worker("roomy")
    assert host_to_load_on(MODEL, [each.status for each in workers]).name == "roomy"


def test_full_workers_are_overloaded_rather_than_unavailable():
    with pytest.raises(JobError, match="full, at 7 requests") as raised:
        choose(job(), [worker("a", jobs=3, max_jobs=3), worker("b", jobs=4, max_jobs=4)])
    assert raised.value.problem.code == "overloaded"


def test_new_conversations_spread_over_equal_workers():
    workers = [worker(name, "ready") for name in "abc"]
    counts = Counter(choose(job(str(number)), workers) for number in range(300))
    assert all(70 < counts[name] < 130 for name in "abc")


@pytest.mark.parametrize(("busier_by", "stays"), [(0, True), (4, True), (5, False)])
@pytest.mark.parametrize("opening", ["apples", "pears", "plums", "figs"])
def test_a_conversation_stays_where_it_is_held_unless_that_is_much_busier(opening, busier_by, stays):
    holder = holding(worker("a", "ready", jobs=busier_by), job("1", opening))
    chosen = choose(job("2", opening, "Yes?", "Go on."), [holder, *(worker(name, "ready") for name in "bcd")])
    assert (chosen == "a") == stays


@pytest.mark.parametrize("opening", ["apples", "pears", "plums", "figs"])
def test_a_conversation_that_has_moved_stays_where_it_went(opening):
    turns = [opening, *(f"Turn {number}." for number in range(300))]
    left, went = (
        holding(worker(name, "ready"), job("1", *turns[:count])) for name, count in [("a", 297), ("b", 299)]
    )
    assert choose(job("2", *turns), [left, went]) == "b"


@pytest.mark.parametrize("change", [{}, {"system": RULES + "Folder: /b"}, {"tools": (Tool("grep"),)}])
def test_a_subagent_goes_where_its_parents_system_prompt_is(change):
    parent = job("1", "Mend it.", system=RULES + "Folder: /a")
    workers = [holding(worker("a", "ready", jobs=1), parent), worker("b", "ready"), worker("c", "ready")]
    subagents = (job(str(number), **{"system": RULES + "Folder: /a"} | change) for number in range(10))
    assert {choose(each, workers) for each in subagents} == {"a"}


def test_a_short_system_prompt_draws_no_new_conversation():
    assert choices(holding(worker("a", "ready"), job()), worker("b", "ready")) == {"a", "b"}


def test_users_with_the_same_opening_are_placed_independently():
    workers = [holding(worker("a", "ready"), job("1", RULES)), worker("b", "ready")]
    assert {choose(job("1", RULES, scope=str(user)), workers) for user in range(30)} == {"a", "b"}


def test_requests_with_one_cache_key_go_together_but_follow_what_is_held():
    def chosen(workers, system="Be brief."):
        return {route(chained(job(str(n), system=system), "key"), workers).worker for n in range(20)}

    (hinted,) = chosen([worker(name, "ready") for name in "abc"])
    assert chosen([worker(name, "ready", jobs=3 * (name == hinted)) for name in "abc"]) == {hinted}
    assert hinted not in chosen([worker(name, "ready", jobs=9 * (name == hinted)) for name in "abc"])
    assert chosen([worker(hinted, "ready"), holding(worker("z", "ready"), job(system=RULES))], RULES) == {"z"}


@pytest.mark.parametrize(
    ("state", "lender"),
    [
        ({"drained": True}, "a"),
        ({"draining": True}, "a"),
        ({"jobs": 99}, "a"),
        ({}, "a"),
        ({"silent": True}, ""),
        ({"only_models": ("other",)}, ""),
    ],
)
def test_the_worker_that_a_conversation_leaves_lends_it_if_it_still_answers(state, lender):
    left = holding(worker("a", "ready" if state else None, **state), job("1", RULES))
    assert route(chained(job("2", RULES, "Yes?", "More.")), [left, worker("b", "ready")]) == Route(
        "b", lender
    )


def test_an_edit_of_turns_that_were_read_elsewhere_may_borrow_their_snapshots():
    before, moved = job("1", RULES, "So.", "And?"), job("2", RULES, "So.", "And?", "Yes.", "More.")
    workers = [holding(worker("a", "ready", drained=True), before), holding(worker("b", "ready"), moved)]
    assert route(chained(job("3", RULES, "Pruned.", "And?")), workers) == Route("b", "a")
    assert route(chained(moved), workers) == Route("b", "")
    assert route(chained(job("4", "Another.", "So.", "And?")), workers) == Route("b", "")


def test_a_worker_from_which_a_model_was_taken_is_not_shown_its_prompts_as_a_lender():
    laptop = holding(worker("laptop", "ready"), job("1", RULES))
    later = replace(chained(job("2", RULES, "Yes?", "More.")), workers=("b",))
    assert route(later, [laptop, worker("b", "ready")]) == Route("b", "")


def test_a_worker_that_lacks_an_earlier_versions_folder_is_tried_with_the_corrected_one():
    files = {replace(MODEL, source="/typo").version: Files(missing=True)}
    assert choose(job(), [worker("a", missing_models=("m",), files=files)]) == "a"


def mac(name, gib, jobs=0, flex_jobs=0, sent_tokens=0, **model):
    """A worker with the model loaded. 8,192 tokens take 1 GiB."""
    models = (ModelStatus(name="m", state="ready", weights_bytes=8 * GIB, token_bytes=2**17, **model),)
    plain = worker(name, jobs=jobs, models=models, memory_budget=gib * GIB)
    return plain._replace(flex_jobs=flex_jobs, sent_tokens=sent_tokens)


def choices_for(tokens, *workers, **fields):
    jobs = (replace(job(), input=RawPrompt((number,) * tokens), **fields) for number in range(12))
    return {choose(each, workers) for each in jobs}


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        pytest.param({"gib": 64, "jobs": 300}, {"gib": 12}, id="the only one that could hold it"),
        pytest.param({"gib": 12, "jobs": 9}, {"gib": 10}, id="the largest, if it seems to fit nowhere"),
        pytest.param({"gib": 32, "jobs": 20}, {"gib": 64, "kv_bytes": 52 * GIB}, id="where it need not wait"),
        pytest.param({"gib": 32, "jobs": 5}, {"gib": 32, "sent_tokens": 150_000}, id="counting a burst"),
        pytest.param({"gib": 64, "cache_bytes": 55 * GIB}, {"gib": 20}, id="a cache counts as free"),
        pytest.param(
            {"gib": 64, "kv_bytes": 55 * GIB, "flex_bytes": 55 * GIB}, {"gib": 20}, id="so does flex"
        ),
    ],
)
def test_a_long_prompt_goes_to(better, worse):
    assert choices_for(65_536, mac("better", **better), mac("worse", **worse)) == {"better"}


def test_a_short_prompt_goes_to_a_small_idle_worker():
    assert choices_for(100, mac("mini", 12), mac("studio", 64, jobs=1)) == {"mini"}


def test_a_long_chat_goes_to_the_larger_worker_before_any_has_loaded_the_model():
    workers = [worker("mini", memory_budget=4 * GIB), worker("studio", jobs=3, memory_budget=64 * GIB)]
    assert choose(job("1", "word " * 60_000), workers) == "studio"


@pytest.mark.parametrize(("link", "chosen"), [(1e6, "a"), (110e6, "a"), (1.1e9, "b")])
def test_a_long_conversation_bears_more_load_the_slower_it_would_move(link, chosen):
    opening = "word " * 60_000
    workers = [holding(mac("a", 64, jobs=30), job("1", opening)), holding(mac("b", 64), bytes_fetched=link)]
    assert choose(job("2", opening, "Yes?", "More."), workers) == chosen


def test_flex_jobs_are_a_load_only_to_each_other():
    workers = mac("night", 64, jobs=200, flex_jobs=200), mac("day", 64, jobs=3)
    assert choices_for(10, *workers) == {"night"}
    assert choices_for(10, *workers, flex=True) == {"day"}
