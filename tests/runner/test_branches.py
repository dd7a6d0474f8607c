"""A prompt that branches from earlier ones reads little more than it must, and says what it would cold."""

import shutil

import pytest

from inference.jobs import Chat, Message, RawPrompt, Tool, ToolCall
from tests.runner.rigs import Rig, assert_same_output, raw, scope_of
from tests.support import tiny

INTERVAL = 128
INSTRUCTIONS = "".join(f"Rule {number}: be careful.\n" for number in range(40))


@pytest.fixture(params=["hybrid", "sliding"])
def folder(checkpoints, request):
    return tiny.build(checkpoints, request.param)


@pytest.fixture
def short_intervals(monkeypatch):
    monkeypatch.setattr("inference.runner.prefixes.tree.SEGMENT", INTERVAL)
    monkeypatch.setattr("inference.runner.prefixes.snapshots.INTERVAL", INTERVAL)


def ask(rig, prompt, max_tokens=4, **fields):
    reply = rig.run(prompt, sampling=rig.endless, max_tokens=max_tokens, top_logprobs=0, **fields)
    rig.settle()
    return reply


def checked(rig, prompt, **fields):
    reply = ask(rig, prompt, **fields)
    assert_same_output(reply, Rig(rig.checkpoint.folder, prefix_cache_gb=0).run(reply.job))
    return reply


def session(where, *later):
    return Chat((Message("system", f"{INSTRUCTIONS}Folder: /{where}"), Message("user", "Hello"), *later))


def shared(rig, one, other):
    tokens = [rig.prompter.prepare(rig.job(each), 4096).tokens for each in (one, other)]
    return next(index for index, pair in enumerate(zip(*tokens, strict=False)) if pair[0] != pair[1])


def edited(tokens, position):
    return RawPrompt((*tokens[:position], 250, *tokens[position + 1 :]))


@pytest.mark.parametrize("restart", [False, True])
def test_a_system_prompt_whose_last_line_changes(folder, tmp_path, restart):
    rig, later = Rig(folder, home=str(tmp_path)), ()
    for _ in range(5):  # The first conversation has long moved on.
        ask(rig, session("a/one", *later))
        later += (Message("assistant", "Yes."), Message("user", "And?"))
    common = shared(rig, session("a/one"), session("a/two"))
    assert 0.85 * common <= checked(rig, session("a/two")).cached_tokens < common
    if restart:
        rig.engine.close()
        rig = Rig(folder, home=str(tmp_path))
    assert checked(rig, session("a/3")).cached_tokens == common
    assert checked(rig, session("b")).cached_tokens >= common - 32


@pytest.mark.parametrize("line", ["Folder: /{}", "Folder: /{}" + " and so on" * 20], ids=["short", "long"])
def test_a_last_line_that_changes_ahead_of_the_tools(folder, tmp_path, line):
    copy = shutil.copytree(folder, tmp_path / "model")
    template = copy / "chat_template.jinja"
    template.write_text(tiny.SYSTEM_FIRST + template.read_text())
    rig, tools = Rig(copy), (Tool("read", "Reads. " * 250),)
    first, second = (
        Chat((Message("system", INSTRUCTIONS + line.format(where)), Message("user", "Hello")), tools)
        for where in "ab"
    )
    ask(rig, first)
    assert checked(rig, second).cached_tokens >= 0.85 * shared(rig, first, second)
    subagent = Chat(first.messages, (Tool("read", "Reads. " * 250 + "Only that."),))
    assert checked(rig, subagent).cached_tokens >= 0.85 * shared(rig, first, subagent)


def test_an_edit_anywhere_in_a_grown_history_costs_one_interval_more_at_most(folder, short_intervals):
    rig, tokens = Rig(folder), raw(300).prompt
    for turn in range(10):  # Most of these replies are long enough to pass an interval's end.
        tokens += (*ask(rig, RawPrompt(tokens), max_tokens=40).tokens, *raw(9, turn).prompt)
    for position in range(len(tokens) - 20, 0, -97):
        assert position - INTERVAL <= checked(rig, edited(tokens, position)).cached_tokens <= position


@pytest.mark.parametrize("speculate", [False, True])
def test_an_edit_within_a_long_reply_does_not_go_back_to_its_start(folder, short_intervals, speculate):
    rig = Rig(folder, speculate=speculate)
    reply = checked(rig, raw(20), max_tokens=400)
    tokens = (*raw(20).prompt, *reply.tokens)
    for position in (410, 290, 170):
        assert position - INTERVAL - 16 <= checked(rig, edited(tokens, position)).cached_tokens <= position


def test_short_turns_keep_about_one_snapshot_for_each_interval(checkpoints, short_intervals):
    rig, tokens = Rig(tiny.build(checkpoints, "hybrid", linear_num_value_heads=16)), raw(20).prompt
    for turn in range(30):
        tokens += (*ask(rig, RawPrompt(tokens)).tokens, *raw(9, turn).prompt)
    footprint = rig.model.footprint
    assert rig.vitals.load.cache_bytes < footprint.bytes(len(tokens)) + 8 * footprint.fixed_bytes


def test_extra_snapshots_are_thinned_before_anybodys_conversation_goes(checkpoints, short_intervals):
    rig = Rig(tiny.build(checkpoints, "hybrid", linear_num_value_heads=16))
    footprint = rig.model.footprint
    bound = 2 * footprint.bytes(1100) + 8 * footprint.fixed_bytes
    rig = Rig(rig.checkpoint.folder, prefix_cache_gb=bound / 2**30)
    for _ in range(2):
        replies = [ask(rig, raw(1100), owner=owner) for owner in ("ann", "bob")]
        assert rig.vitals.load.cache_bytes <= bound
    assert [reply.cached_tokens for reply in replies] == [1099, 1099]
    assert checked(rig, edited(raw(1100).prompt, 700)).cached_tokens == 512


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_colleagues_who_ask_at_once_read_their_instructions_once(checkpoints, kind):
    rig = Rig(tiny.build(checkpoints, kind))
    options = {"sampling": rig.endless, "max_tokens": 2, "top_logprobs": 0, "prefix_scope": scope_of("team")}
    prompts = [RawPrompt(raw(900).prompt + raw(100, start).prompt) for start in (1, 2, 3)]
    replies = rig.finish(*(rig.submit(each, owner=str(n), **options) for n, each in enumerate(prompts)))
    assert [reply.cached_tokens for reply in replies] == [0, 900, 900]
    for reply in replies:
        assert_same_output(reply, Rig(rig.checkpoint.folder, prefix_cache_gb=0).run(reply.job))


def test_a_colleague_whose_leader_is_cancelled_reads_on(rig):
    first, second = (rig.submit(raw(3000), owner=x, max_tokens=1, prefix_scope=scope_of("t")) for x in "ab")
    rig.until(lambda: first.events[1:])
    rig.inbox.cancel(first.job.ticket)
    assert 0 < rig.finish(second)[0].cached_tokens < 2999


def test_the_same_tools_in_another_order_hit(folder):
    rig, tools, question = Rig(folder), (Tool("read"), Tool("edit"), Tool("list")), (Message("user", "Go"),)
    first = ask(rig, Chat(question, tools))
    assert checked(rig, Chat(question, tools[::-1])).cached_tokens == first.events[0].prompt_tokens - 1


def test_an_agents_steps_hit_through_reminders_and_changes_of_the_allowed_tools(folder):
    rig, messages, known = Rig(folder), (Message("user", "Go"),), 0
    for step in range(3):
        tools = (Tool("read", withheld=step == 1), Tool("edit", withheld=step == 2))
        reply = checked(rig, Chat(messages, tools))
        assert reply.cached_tokens >= known
        known = reply.events[0].prompt_tokens - 1
        messages += (
            Message("assistant", tool_calls=(ToolCall(f"c{step}", "read", "{}"),)),
            Message("tool", "Text.", tool_call_id=f"c{step}"),
            Message("user", f"<system-reminder>{step} steps so far.</system-reminder>"),
        )
