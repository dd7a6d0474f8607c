"""The events that answer one job."""

import json
import re

import pytest

from inference.events import Accepted, CallArguments, CallStart, Done, Failed, ParserFailure, Started, Step
from inference.jobs import RawPrompt, Tool
from tests.conformance.load import TEXT
from tests.runner.rigs import Rig, raw, say

WEATHER = (Tool("get_weather"),)


def test_a_reply_is_accepted_started_stepped_and_done(hermes):
    reply = hermes.run("script:hermes-plain")
    steps = reply.steps
    assert [type(event) for event in reply.events] == [Accepted, Started, *[Step] * len(steps), Done]
    assert [step.position for step in steps] == list(range(len(steps)))
    assert reply.text.startswith("The ferry leaves")
    assert "".join(step.raw for step in steps) == reply.text


def test_eos_is_a_token_without_text(hermes):
    *others, last = hermes.run("script:hermes-plain").steps
    assert (last.token in hermes.prompter.eos_ids, last.raw, last.finish.reason) == (True, "", "stop")
    assert not any(step.finish for step in others)


def test_a_leading_space_is_kept(checkpoints):
    folder = checkpoints.scripted("spaced", "hermes", [{"id": "spaced", "output": " indented"}])
    assert Rig(folder).run("script:spaced").text == " indented"


@pytest.mark.parametrize("max_tokens", [1, 2, 3, 20])
def test_max_tokens_is_exact(checkpoints, max_tokens):
    reply = Rig(checkpoints.firehose()).run("script:prose", max_tokens=max_tokens)
    assert reply.text == " ".join(TEXT.split(" ")[:max_tokens])
    assert reply.steps[-1].finish.reason == "length"


def test_eos_as_the_last_token_allowed_is_a_stop(hermes):
    length = len(hermes.run("script:hermes-plain").steps)
    assert hermes.run("script:hermes-plain", max_tokens=length).steps[-1].finish.reason == "stop"


def test_a_stop_string_is_matched_on_text_across_tokens(hermes):
    reply = hermes.run("script:hermes-plain", stop=("ry lea",))
    assert reply.text == "The fer"
    assert (reply.steps[-1].finish.reason, reply.steps[-1].finish.stop_string) == ("stop", "ry lea")


def test_held_back_text_is_flushed_by_a_length_cut(hermes):
    whole = hermes.run("script:hermes-plain", max_tokens=3).text
    assert hermes.run("script:hermes-plain", max_tokens=3, stop=(whole + "never",)).text == whole


def test_a_call_closed_by_eos_is_a_call(checkpoints):
    output = '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}'
    folder = checkpoints.scripted("eos-call", "mistral", [{"id": "call", "output": output}])
    reply = Rig(folder).run(say("script:call", tools=WEATHER))
    assert [call.name for call in reply.parts(CallStart)] == ["get_weather"]
    assert json.loads("".join(part.text for part in reply.parts(CallArguments))) == {"city": "Oslo"}
    assert reply.steps[-1].finish.reason == "tool_calls"


def test_call_ids_differ_between_jobs_choices_and_calls(hermes):
    replies = [hermes.run(say("script:hermes-parallel", tools=WEATHER), choices=2) for _ in range(2)]
    ids = {call.id for reply in replies for call in reply.parts(CallStart)}
    assert len(ids) == 8
    assert all(re.fullmatch(r"call_[a-z0-9]{24}", each) for each in ids)


def test_parser_failures_are_passed_on(hermes):
    assert hermes.run(say("script:hermes-no-name-in-wrapper", tools=WEATHER)).parts(ParserFailure)


def test_count_only_generates_nothing(rig):
    accepted, done = rig.run(raw(37), count_only=True).events
    assert (accepted.prompt_tokens, type(done)) == (37, Done)


def test_the_context_limit_ends_a_reply_and_refuses_a_prompt(rig):
    limited = Rig(rig.checkpoint.folder, {"context_limit": 40})
    reply = limited.run(raw(30), sampling=rig.endless, max_tokens=500)
    assert (len(reply.steps), reply.steps[-1].finish.reason) == (10, "length")
    assert limited.run(raw(40)).problem.code == "context_length_exceeded"


def test_a_prompt_of_one_token_is_served(any_architecture):
    rig = Rig(any_architecture)
    assert len(rig.run(RawPrompt((5,)), sampling=rig.endless, max_tokens=4).steps) == 4


@pytest.mark.parametrize("token", [-1, 10**6])
def test_a_logit_bias_outside_the_vocabulary_is_refused_before_it_queues(rig, token):
    (failed,) = rig.submit("Hello", sampling={"logit_bias": {token: 1.0}}).events
    assert isinstance(failed, Failed)
    assert (failed.problem.code, failed.problem.param) == ("invalid_request", "logit_bias")


def test_a_panic_in_a_rust_library_fails_the_job(rig, monkeypatch):
    def panic(*_):
        raise BaseException("pyo3's PanicException is no Exception")

    monkeypatch.setattr(rig.prompter, "prepare", panic)
    assert rig.run("Hello").problem.code == "internal"
