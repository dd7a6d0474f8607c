"""A conversation's next turn reads only what is new, and says the same as it would have."""

import random

import pytest

from inference.jobs import Chat, Message, RawPrompt, Tool, ToolCall
from tests.runner.rigs import Rig, assert_same_output, raw
from tests.support import tiny

OPTIONS = {"max_tokens": 12, "top_logprobs": 0}
SYSTEM = Message("system", "You are a careful assistant who answers briefly.")
QUESTION = Message("user", "What is the weather like in Oslo at this time of the year?")

# Like Qwen3's: the prompt opens a reasoning block, and history keeps none before the latest question.
DROPS_REASONING = """
{%- set asked = namespace(at=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set asked.at = loop.index %}{% endif %}{% endfor %}
{%- for m in messages %}
{{- '<|im_start|>' + m.role + '\n' }}
{%- if m.reasoning_content and loop.index > asked.at %}{{ '<think>\n' + m.reasoning_content + '</think>' }}
{%- endif %}
{{- m.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}{% endif %}"""
GENERATION_PROMPT = len("<assistant\n<\n")  # In tokens, at most.


def warm_turn(rig, prompt, **spec):
    """Runs a prompt, and checks the reply against that of a runner without a cache."""
    reply = rig.run(prompt, sampling=rig.endless, **OPTIONS)
    cold = Rig(rig.checkpoint.folder, spec, prefix_cache_gb=0).run(reply.job)
    assert cold.cached_tokens == 0
    assert_same_output(reply, cold)
    return reply


def test_a_repeated_prompt_reads_only_its_last_token(any_architecture):
    rig = Rig(any_architecture)
    assert [warm_turn(rig, raw(60)).cached_tokens for _ in range(3)] == [0, 59, 59]


def test_a_reply_that_comes_back_is_not_read_again(any_architecture):
    rig = Rig(any_architecture)
    tokens = raw(10).prompt
    for turn in range(4):
        reply = warm_turn(rig, RawPrompt(tokens))
        assert turn == 0 or reply.cached_tokens >= len(tokens) - 6
        tokens += (*reply.tokens, *raw(5).prompt)


def test_the_turn_after_a_tool_call_starts_from_the_last_prompt(any_architecture):
    rig, tools = Rig(any_architecture), (Tool("weather"),)
    first = warm_turn(rig, Chat((SYSTEM, QUESTION), tools))
    call = Message("assistant", tool_calls=(ToolCall("call_1", "weather", '{"city": "Oslo"}'),))
    second = warm_turn(
        rig, Chat((SYSTEM, QUESTION, call, Message("tool", "Wet", tool_call_id="call_1")), tools)
    )
    assert second.cached_tokens >= first.events[0].prompt_tokens - 1


def test_a_template_that_drops_reasoning_keeps_what_came_before(any_architecture):
    spec = {"chat_template": DROPS_REASONING}
    rig = Rig(any_architecture, spec)
    messages, known = (SYSTEM, QUESTION), 0
    for _ in range(3):
        reply = warm_turn(rig, Chat(messages), **spec)
        assert reply.cached_tokens >= known
        known = reply.events[0].prompt_tokens - GENERATION_PROMPT
        messages += (Message("assistant", "Wet.", reasoning="It rains there."), Message("user", "And then?"))


def test_a_new_conversation_shares_the_system_prompt(any_architecture):
    rig = Rig(any_architecture)
    warm_turn(rig, Chat((SYSTEM, QUESTION)))
    assert warm_turn(rig, Chat((SYSTEM, Message("user", "Hello")))).cached_tokens > 30


@pytest.mark.parametrize("shared", [1, 10, 59])
def test_a_prompt_that_diverges_is_not_misled(any_architecture, shared):
    rig = Rig(any_architecture)
    for length in (15, 70):
        warm_turn(rig, raw(length))
    assert warm_turn(rig, RawPrompt(raw(shared).prompt + raw(9, start=100).prompt)).cached_tokens <= shared


def test_scopes_are_private(rig):
    counts = [rig.run(raw(60), owner=owner, max_tokens=1).cached_tokens for owner in ("ann", "bob", "ann")]
    assert counts == [0, 0, 59]


def test_the_least_recently_used_entries_go_at_the_bound(rig):
    rig.run(raw(200), max_tokens=1)
    rig.settle()
    bound = 2.5 * rig.vitals.load.cache_bytes
    rig = Rig(rig.checkpoint.folder, prefix_cache_gb=bound / 2**30)
    hits = []
    for start in (0, 1, 0, 2, 0, 1):
        hits.append(rig.run(raw(200, start), max_tokens=1).cached_tokens > 0)
        rig.settle()
        assert 0 < rig.vitals.load.cache_bytes <= bound
    assert hits == [False, False, True, False, True, False]


def test_a_cancelled_prompt_is_not_read_twice(rig):
    first = rig.submit(raw(3000))
    rig.advance()
    rig.inbox.cancel(first.job.ticket)
    assert 0 < rig.run(raw(3000), max_tokens=1).cached_tokens < 2999


def test_choices_read_their_prompt_once(rig, passes):
    rig.run(raw(300), choices=4, max_tokens=2)
    assert sum(map(sum, passes)) == 299 + 4 * 2


def next_turn(rig, tokens, owner="ann", rewritten=False):
    """Returns the reply, and the prompt after it. A template may not give a reply back as it was written."""
    reply = rig.run(RawPrompt(tokens), owner=owner, max_tokens=4, sampling=rig.endless)
    rig.settle()
    return reply, (*tokens, *([] if rewritten else reply.tokens), *raw(6, len(tokens)).prompt)


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
@pytest.mark.parametrize("owners", [("ann", "bob"), ("ann", "ann")])
def test_agents_that_take_turns_both_hit_in_memory_that_just_holds_them(checkpoints, kind, owners):
    rig = Rig(tiny.build(checkpoints, kind))
    rig.allow(int(2.3 * rig.model.footprint.bytes(1100)))
    prompts = [raw(1000, start).prompt for start in (0, 1)]
    for turn, agent in enumerate([0, 1, 0, 0, 1, 1, 0, 1]):
        length = len(prompts[agent])
        reply, prompts[agent] = next_turn(rig, prompts[agent], owners[agent], rewritten=turn % 3 == 0)
        assert turn < 2 or reply.cached_tokens >= length - 12


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_turns_of_a_conversation_share_their_storage(checkpoints, kind):
    rig, sizes, tokens = Rig(tiny.build(checkpoints, kind)), [], raw(1000).prompt
    for _ in range(8):
        _, tokens = next_turn(rig, tokens, rewritten=True)
        sizes.append(rig.vitals.load.cache_bytes)
    assert sizes[-1] < 1.6 * sizes[0]


def test_a_hybrids_old_snapshots_go_before_the_one_that_the_next_turn_needs(checkpoints):
    folder = tiny.build(
        checkpoints, "hybrid", linear_num_value_heads=16
    )  # A snapshot is as large as 300 rows.
    rig, tokens = Rig(folder), raw(300).prompt
    next_turn(rig, tokens)
    rig = Rig(folder, prefix_cache_gb=1.1 * rig.vitals.load.cache_bytes / 2**30)
    for turn in range(6):
        length = len(tokens)
        reply, tokens = next_turn(rig, tokens, rewritten=turn % 2 == 0)
        assert turn == 0 or reply.cached_tokens >= length - 12


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_branches_that_come_and_go_in_little_memory_never_mislead(checkpoints, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("inference.runner.prefixes.tree.SEGMENT", 64)
    folder, chance = tiny.build(checkpoints, kind), random.Random(0)
    rig, cold = Rig(folder, home=str(tmp_path)), Rig(folder, prefix_cache_gb=0)
    prompts, hits = [raw(300).prompt], 0
    rig.run(raw(300), max_tokens=1)
    for _ in range(8):
        rig.allow(int(chance.uniform(1, 2.5) * rig.model.footprint.bytes(700)))
        for base in chance.choices(prompts, k=3):
            shared = chance.choice([len(base), chance.randrange(260, len(base))])
            prompts.append(base[:shared] + raw(chance.randrange(1, 50), chance.randrange(99)).prompt)
        options = {"sampling": rig.endless, "max_tokens": 2, "top_logprobs": 0}
        for reply in rig.finish(*(rig.submit(RawPrompt(each), **options) for each in prompts[-3:])):
            assert_same_output(reply, cold.run(reply.job))
            hits += reply.cached_tokens > 0
    assert hits >= 8


def test_one_users_many_prompts_do_not_push_out_anothers(rig, monkeypatch):
    monkeypatch.setattr("inference.runner.prefixes.store.MAX_NODES", 8)
    rig.run(raw(60), owner="bob", max_tokens=1)
    rig.finish(*(rig.submit(raw(5, start), max_tokens=1) for start in range(20)))
    assert rig.run(raw(5), max_tokens=1).cached_tokens == 0
    assert rig.run(raw(60), owner="bob", max_tokens=1).cached_tokens == 59
