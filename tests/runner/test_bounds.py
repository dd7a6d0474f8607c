"""A thinking budget, `min_tokens` and `ignore_eos`, which must hold through replay and speculation."""

import pytest

from inference import events
from inference.jobs import RawPrompt, Tool
from tests.runner.rigs import Rig, resumed, say

THOUGHT = "One two three four five six seven eight nine ten, and é, è and ü as well. " * 2
CALL = '<tool_call>\n{"name": "run", "arguments": {"command": "echo a long line of text"}}\n</tool_call>'
SCRIPTS = {
    "hermes": {
        "thinks": f"<think>\n{THOUGHT}\n</think>\n\nDone.",
        "calls": f"<think>\nSo.\n{CALL}",
        "short": "Hi.",
    },
    "harmony": {"thinks": f"<|channel|>analysis<|message|>{THOUGHT}<|end|>"},
}


@pytest.fixture
def rig_of(checkpoints):
    def rig_of(family, **settings):
        cases = [{"id": name, "output": output, "split": "bytes"} for name, output in SCRIPTS[family].items()]
        return Rig(checkpoints.scripted(f"budget-{family}", family, cases), **settings)

    return rig_of


def reasoning(reply):
    return "".join(part.text for part in reply.parts(events.Reasoning))


@pytest.mark.parametrize("family", SCRIPTS)
@pytest.mark.parametrize("budget", [0, 12, 57, 58])
def test_reasoning_is_closed_at_the_budget_and_the_answer_follows(rig_of, family, budget):
    reply = rig_of(family).run(say("script:thinks", thinking_budget=budget), max_tokens=100)
    thought = reasoning(reply)
    assert THOUGHT.startswith(thought)
    assert budget - 3 <= len(thought.encode()) <= budget + 1
    assert len(reply.text) > 10  # The script goes on, by position.


def test_a_budget_that_is_not_reached_changes_nothing(rig_of):
    rig = rig_of("hermes")
    assert rig.run(say("script:thinks", thinking_budget=500)).tokens == rig.run("script:thinks").tokens


def test_a_closer_is_never_imposed_within_a_call(rig_of):
    rig, tools = rig_of("hermes"), (Tool("run"),)
    bounded = rig.run(say("script:calls", tools=tools, thinking_budget=20))
    assert bounded.tokens == rig.run(say("script:calls", tools=tools)).tokens
    assert bounded.steps[-1].finish.reason == "tool_calls"


def test_a_budget_leads_into_the_grammars_answer(rig_of):
    schema = {"enum": ["yes"]}
    reply = rig_of("hermes").run(say("script:thinks", thinking_budget=9, response_schema=schema))
    assert (reply.text.strip(), len(reasoning(reply)) <= 9) == ('"yes"', True)


def test_replay_and_speculation_give_the_same_reply(rig_of):
    rig, fields = rig_of("hermes"), {"sampling": {"min_tokens": 190}, "max_tokens": 200}
    chat = say(f"{THOUGHT} script:thinks", thinking_budget=10)
    whole = rig.run(chat, **fields)
    assert len(whole.tokens) > 190
    for cut in (9, 10, 11, 12, 185):
        assert (
            rig.run(
                resumed(whole.job, whole.steps[:cut]),
            ).tokens
            == whole.tokens[cut:]
        )
        del rig.replies[f"{whole.job.id}#2"]
    assert rig_of("hermes", speculate=True).run(chat, **fields).tokens == whole.tokens


def test_neither_eos_nor_a_stop_string_comes_before_min_tokens(rig_of):
    rig = rig_of("hermes")
    assert len(rig.run("script:short").tokens) == 4
    assert len(rig.run("script:short", sampling={"min_tokens": 3}).tokens) == 4
    reply = rig.run("script:short", sampling={"min_tokens": 9}, stop=("i",), max_tokens=12)
    assert reply.text.startswith("Hi.")
    assert len(reply.tokens) > 9


def test_ignore_eos_runs_to_the_limit_unless_a_grammar_is_complete(rig_of):
    rig, sampling = rig_of("hermes"), {"ignore_eos": True}
    for prompt in ("script:short", RawPrompt("a")):
        reply = rig.run(prompt, sampling=sampling, max_tokens=30)
        assert (len(reply.tokens), reply.steps[-1].finish.reason) == (30, "length")
    chat = say("script:short", response_schema={"const": 1}, thinking_budget=0)
    reply = rig.run(chat, sampling=sampling, max_tokens=300)
    assert (reply.text.strip(), reply.steps[-1].finish.reason) == ("1", "stop")
