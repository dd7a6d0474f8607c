"""A reply that is cut at any token carries on elsewhere as if nothing had happened."""

import shutil

import msgspec
import pytest

from inference.checkpoints import revision
from inference.events import Accepted, CallArguments, Declined, Done
from inference.jobs import Tool
from tests.runner.rigs import Rig, raw, resumed, say


def assert_resumes_anywhere(rig, whole, stride=1):
    expected = [msgspec.structs.astuple(step)[1:] for step in whole.steps]
    for cut in range(0, len(expected), stride):
        rest = rig.run(resumed(whole.job, whole.steps[:cut]))
        assert [msgspec.structs.astuple(step)[1:] for step in rest.steps] == expected[cut:]
        assert rest.cached_tokens <= rest.events[0].prompt_tokens == whole.events[0].prompt_tokens


def test_in_mid_call_and_mid_character(checkpoints):
    output = '<tool_call>\n{"name": "go", "arguments": {"to": "東京🍎"}}\n</tool_call>'
    case = {"id": "call", "output": output, "split": "bytes"}
    rig = Rig(checkpoints.scripted("bytewise", "hermes", [case]))
    whole = rig.run(say("script:call", tools=(Tool("go"),)))
    assert "東京🍎" in "".join(part.text for part in whole.parts(CallArguments))
    assert any(not step.raw for step in whole.steps[:-1])
    assert_resumes_anywhere(rig, whole, stride=3)  # The emoji alone has three cuts inside it.


def test_in_mid_grammar(rig):
    schema = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 3, "maxItems": 3}
    blanks = [token for token in range(256) if rig.prompter.token_bytes(token).isspace()]
    sampling = {"temperature": 1.0, "logit_bias": dict.fromkeys(blanks, -10.0)}
    whole = rig.run(say("List some.", response_schema=schema), sampling=sampling)
    assert whole.steps[-1].finish.reason == "stop"
    assert_resumes_anywhere(rig, whole, stride=len(whole.steps) // 4)


def test_in_mid_stop_string(hermes):
    assert_resumes_anywhere(hermes, hermes.run("script:hermes-plain", stop=("leaves at half",)))


def test_with_sampling_and_penalties(any_architecture):
    rig = Rig(any_architecture, prefix_cache_gb=0)
    penalties = {"frequency_penalty": 1.0, "presence_penalty": 1.0, "repetition_penalty": 1.3}
    sampling = rig.endless | penalties | {"temperature": 0.2, "top_p": 0.9}
    assert_resumes_anywhere(rig, rig.run(raw(20), max_tokens=30, sampling=sampling), stride=9)


@pytest.fixture
def two_choices(rig):
    return rig.run(raw(9), choices=2, max_tokens=6, sampling=rig.endless | {"temperature": 1.0})


def test_finished_choices_are_skipped(rig, two_choices):
    rest = rig.run(resumed(two_choices.job, two_choices.choice(0), two_choices.choice(1)[:2]))
    assert {step.choice for step in rest.steps} == {1}
    assert rest.tokens == [step.token for step in two_choices.choice(1)[2:]]


def test_a_lowered_limit_ends_a_reply_with_one_more_token_and_all_that_was_held_back(hermes):
    asked = {"stop": ("leaves at half past never",)}
    whole = hermes.run("script:hermes-plain", **asked)
    held = next(at for at, step in enumerate(whole.steps) if not (step.parts or whole.steps[at - 1].parts))
    limited = hermes.run("script:hermes-plain", max_tokens=held + 1, **asked)
    (last,) = hermes.run(msgspec.structs.replace(resumed(whole.job, whole.steps[:held]), max_tokens=1)).steps
    assert (last.parts, last.finish) == (limited.steps[-1].parts, limited.steps[-1].finish)
    assert last.finish.reason == "length"
    assert last.parts != whole.steps[held].parts == ()


def test_a_reply_that_lacked_only_its_end_is_done_at_once(rig, two_choices):
    rest = rig.submit(resumed(two_choices.job, two_choices.choice(0), two_choices.choice(1)))
    assert [type(event) for event in rest.events] == [Accepted, Done]


def test_other_weights_decline(rig):
    assert [type(event) for event in rig.run("Hello", revision="another").events] == [Declined]
    assert rig.run("Hello", revision=rig.checkpoint.revision, max_tokens=1).steps


@pytest.mark.parametrize("name", ["chat_template.jinja", "tokenizer.json", "generation_config.json"])
def test_a_copy_with_other_prompt_files_declines(rig, tmp_path, name):
    path = shutil.copytree(rig.checkpoint.folder, tmp_path / "copy") / name
    began = rig.run("Hello", max_tokens=1).events[0]
    assert revision(str(path.parent), path.parent) == began.revision
    path.write_text((path.read_text() if path.exists() else "{}") + "\n")
    copy = Rig(path.parent)
    assert isinstance(copy.run("Hello", revision=began.revision).events[0], Declined)
