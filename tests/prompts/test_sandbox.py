"""No schema or template can cost more than its budget, and the work really stops."""

import os
import string
import threading
import time

import psutil
import pytest

from inference.jobs import Tool
from inference.problems import JobError
from inference.runner import sandbox
from inference.runner.grammar import compiler
from inference.runner.process.thread_pool import FairThreadPool
from inference.runner.prompts.templates import template
from inference.runner.sandbox import budget
from tests.fleet.cluster import is_gone
from tests.prompts.schemas import SHORT, obj
from tests.prompts.support import prepare
from tests.support.waiting import eventually

LETTERS = string.ascii_lowercase[:20]
# Within every bound on its shape, and slow for its Unicode classes.
BOMB = {"anyOf": [{"type": "string", "pattern": rf"(?i){n}\pL\PL\pL"} for n in range(1500)]}
TURNS = "{% for message in messages %}{{ message.content }}{% endfor %}"


def next_child():
    return psutil.Process(sandbox.CpuBudget(1).run(os.getpid))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_schema": BOMB}, "response_format"),
        ({"tools": (Tool("f", "", obj(["a"], a=BOMB), strict=True),)}, "tools[0].function.parameters"),
        (
            {"tools": (Tool("f", "", obj(["a"], a=BOMB)),), "tool_choice": "required"},
            "tools[0].function.parameters",
        ),
    ],
)
def test_a_schema_that_takes_too_long_is_refused_and_its_work_killed(prompters, monkeypatch, fields, param):
    monkeypatch.setattr(compiler, "MAX_SECONDS", 0.02)
    prompter, child = prompters("qwen3_coder"), next_child()
    with pytest.raises(JobError, match=r"compiling needs over 0\.02 s") as caught:
        prepare(prompter, **fields)
    assert (caught.value.problem.code, caught.value.problem.param) == ("invalid_request", param)
    eventually(lambda: is_gone(child))

    monkeypatch.undo()
    child = next_child()
    with pytest.raises(JobError, match="compiling needs"):
        prepare(prompter, **fields)
    assert prepare(prompter, response_schema=SHORT).constraint()
    assert next_child() == child  # The refusal was remembered, and ordinary work reuses its process.


@pytest.mark.parametrize(
    ("source", "need"),
    [
        ("{% for _ in range(size) %}{% for _ in range(size) %}{% endfor %}{% endfor %}", "time"),
        ("{{ (size ** size ** 2) % 2 }}", "time"),
        (
            "{% set s = namespace(s='x') %}{% for _ in range(size) %}{% set s.s = s.s ~ s.s %}{% endfor %}",
            "MiB",
        ),
    ],
    ids=["silent loop", "one long operation", "doubling"],
)
def test_a_template_that_explodes_is_refused_and_its_work_killed(prompters, monkeypatch, source, need):
    prompter = prompters("hermes", chat_template="{% if size %}" + source + "{% endif %}" + TURNS)
    monkeypatch.setattr(template, "MAX_SECONDS", 2 if need == "MiB" else 0.1)
    monkeypatch.setattr(budget, "MAX_BYTES", 128 * 2**20)
    child = next_child()
    with pytest.raises(JobError, match="MiB of memory" if need == "MiB" else r"over 0\.1 s"):
        prepare(prompter, template_variables={"size": 99_999})
    eventually(lambda: is_gone(child))
    assert prepare(prompter).tokens


def patterns(form):
    return [{"type": "string", "pattern": form.replace("_", letter)} for letter in LETTERS]


LATE = patterns("^Q{0,9}(|QQQQQQQQQQQ.*_.*_.*)$")  # These compile at once, and explode within the reply.
CHAIN = {f"d{n}": part | ({"$ref": f"#/$defs/d{n - 1}"} if n else {}) for n, part in enumerate(LATE)}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": patterns(".*_.*_.*")},
        {"allOf": LATE},
        {"allOf": [obj(["a"], a=part) for part in LATE]},
        {"allOf": [{"type": "array", "items": {"anyOf": [part]}} for part in LATE]},
        {"allOf": [obj(["a"], a=LATE[0]), *({"additionalProperties": part} for part in LATE)]},
        {"$ref": "#/$defs/d19", "$defs": CHAIN},
    ],
)
def test_patterns_that_multiply_are_refused_however_they_meet(prompters, schema):
    with pytest.raises(JobError, match="10000 combinations"):
        prepare(prompters("hermes"), response_schema=schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "allOf": [{"pattern": "[A-Z]"}, {"pattern": "[a-z]+"}, {"pattern": "[0-9]"}]},
        {"allOf": [obj([key], **{key: part}) for key, part in zip(LETTERS, LATE, strict=True)]},
        {"anyOf": LATE},
    ],
)
def test_patterns_that_are_few_or_never_meet_are_enforced(prompters, schema):
    assert prepare(prompters("hermes"), response_schema=schema).constraint()


def test_work_stops_when_its_job_is_cancelled():
    child, looks = next_child(), iter([True, True, False])
    with sandbox.for_job(lambda: next(looks)), pytest.raises(sandbox.Exhausted, match="its client"):
        sandbox.CpuBudget(60).run(time.sleep, 60)
    eventually(lambda: is_gone(child))


def test_a_jobs_calls_share_one_clock(monkeypatch):
    def sleep_often():
        for _ in range(50):
            sandbox.CpuBudget(60).run(time.sleep, 0.03)

    monkeypatch.setattr(budget, "MAX_JOB_SECONDS", 0.2)
    with sandbox.for_job(lambda: True), pytest.raises(sandbox.Exhausted, match=r"over 0\.2 s"):
        sleep_often()


def test_the_sandbox_outlives_the_death_of_any_of_its_processes():
    child = next_child()
    for process in (child.parent(), child):
        process.kill()
        eventually(lambda process=process: is_gone(process))
    assert next_child() != child
    with pytest.raises(sandbox.Exhausted):
        sandbox.CpuBudget(1).run(os._exit, 1)


def test_one_visitor_holds_up_no_other_and_one_app_no_other_user():
    begun, release = [], threading.Event()
    pool = FairThreadPool(3, lambda ticket: (begun.append(ticket), release.wait()))
    for ticket in ("a1", "a2", "b1", "c1"):
        pool.submit("app", ticket, scope=ticket[0])
    pool.submit("bob", "bob")
    eventually(lambda: len(begun) == 3)
    assert set(begun) == {"a1", "b1", "bob"}
    release.set()
    eventually(lambda: len(begun) == 5)
