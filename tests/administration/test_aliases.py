"""Aliases that are shared, moved, or end in a star."""

from collections import Counter

import pytest
from django.core.management import CommandError

from hosting.accounts.callers import Caller
from hosting.audit.models import Entry
from hosting.catalog.aliases import all_aliases, set_targets
from hosting.catalog.models import ServedModel
from hosting.core.errors import ApiError
from hosting.dialects.completions.reader import CompletionsDialect
from hosting.gateway.conversations import Conversation
from hosting.gateway.lookup import find_model
from hosting.gateway.service import gateway
from hosting.records.models import Request
from inference.jobs import Chat, Message


def sides(caller, *later_turns, system="Be brief."):
    openings = ((Message("system", system), Message("user", f"Question {n}")) for n in range(300))
    return [
        find_model("chat", caller, Conversation(caller.scope, Chat((*each, *later_turns)))).model.name
        for each in openings
    ]


def test_conversations_are_shared_by_weight_and_stay_on_their_side(cast, russet):
    caller = Caller(cast.member)
    said = russet("aliases", "set", "chat", "small=80,", "large", "=", "20%")
    assert said == "chat now goes to small (80%), large (20%).\n"
    first = sides(caller)
    assert 40 < Counter(first)["large"] < 80
    assert sides(caller, Message("assistant", "Yes."), Message("user", "Why?"), system="It is noon.") == first
    set_targets("chat", {"small": 50, "large": 50})
    assert ("large", "small") not in zip(first, sides(caller), strict=True)
    set_targets("chat", {"small": 1, "large": 0})
    assert set(sides(caller)) == {"small"}


def test_a_conversation_that_has_begun_moves_only_when_its_model_loses_all_weight(cast, admit):
    def model_of(*turns):
        messages = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(turns)]
        return admit(cast.secrets["member"], model="chat", messages=messages).model

    set_targets("chat", {"small": 1})
    assert model_of("Hi") == "small"
    set_targets("chat", {"small": 1, "large": 1_000_000})
    assert (model_of("Hi", "Hello.", "Why?"), model_of("Another")) == ("small", "large")
    set_targets("chat", {"small": 0, "large": 1})
    assert model_of("Hi", "Hello.", "Why?", "Because.", "Oh.") == "large"


def test_a_list_of_prompts_goes_to_one_of_an_aliass_models(cast):
    set_targets("chat", {"small": 1, "large": 1})
    bodies = [{"model": "chat", "prompt": f"Prompt {n}"} for n in range(30)]
    prepared = gateway.prepare_together(CompletionsDialect(), bodies, Caller(cast.member))
    assert len({each.record.model for each in prepared}) == 1


@pytest.mark.parametrize("way", ["command", "two edits", "file", "removing the model"])
def test_whoever_may_use_an_alias_still_may_after_it_moves(cast, russet, api, admit, tmp_path, way):
    api("PATCH", "models/small", {"aliases": ["chat"]})
    api("PATCH", "users/member", {"allowed_models": ["small"]})
    api("PATCH", "users/outsider", {"allowed_models": []})
    if way == "command":
        russet("aliases", "set", "chat", "large")
    elif way == "file":
        (path := tmp_path / "russet.toml").write_text('[models.large]\naliases = ["chat"]')
        russet("apply", path)
    else:
        api("PATCH", "models/small", {"aliases": []}) if way == "two edits" else api("DELETE", "models/small")
        api("PATCH", "models/large", {"aliases": ["chat"]})
    record = admit(cast.secrets["member"], model="chat")
    assert (record.model, record.alias) == ("large", "chat")
    for who, name in (("member", "large"), ("outsider", "chat")):
        with pytest.raises(ApiError, match="does not exist"):
            admit(cast.secrets[who], model=name)
    api("PUT", "aliases/chat", {"targets": {"large": 1}, "forget": True})
    with pytest.raises(ApiError, match="does not exist"):
        admit(cast.secrets["member"], model="chat")


def test_a_name_beats_an_alias_and_a_longer_pattern_a_shorter(cast):
    for alias, model in {
        "*": "small",
        "claude-*": "large",
        "claude-h*": "small",
        "claude-hx": "large",
    }.items():
        set_targets(alias, {model: 1})
    meant = {"large": "", "gpt": "*", "claude-": "claude-*", "claude-opus[1m]": "claude-*", "claude_x": "*"}
    meant |= {"claude-haiku": "claude-h*", "claude-hx": "claude-hx"}
    assert {name: find_model(name, Caller(cast.member)).alias for name in meant} == meant
    for name in ("", "a\0", "a" * 201):
        with pytest.raises(ApiError):
            find_model(name, Caller(cast.member))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("a*b small", "may end in one \\*"),
        ("large small", "A model has this name"),
        ("chat tiny", "There is no model 'tiny'"),
        ("chat small=0", "a weight above 0"),
        ("chat small=0.5", "whole number"),
        ("chat small small", "each model once"),
        ("chat small=2000000", "from 0 to 1,000,000"),
        ("chat small vectors", "vectors cannot be compared"),
    ],
)
def test_a_wrong_alias_is_refused(cast, russet, arguments, complaint):
    ServedModel.objects.create(name="vectors", source="example/vectors", kind="embedding")
    with pytest.raises(CommandError, match=complaint):
        russet("aliases", "set", *arguments.split())
    assert all_aliases() == {}


def test_a_shared_alias_is_audited_and_survives_an_export(cast, russet, api, tmp_path):
    targets = {"small": 9, "large": 1}
    assert api("PUT", "aliases/claude-*", {"targets": targets}) == (
        200,
        {"id": "claude-*", "targets": targets},
    )
    assert Entry.objects.filter(kind="alias", action="create", channel="api").count() == 2
    (path := tmp_path / "russet.toml").write_text(russet("export"))
    assert russet("apply", path, "--prune") == "No changes.\n"
    assert api("DELETE", "aliases/claude-*")[0] == 200
    assert api("GET", "aliases/claude-*")[0] == 404
    russet("apply", path)
    assert api("GET", "aliases")[1]["data"] == [{"id": "claude-*", "targets": targets}]


def test_the_sides_are_compared_on_the_aliases_own_requests(cast, api, russet):
    set_targets("chat", {"small": 3, "large": 1})
    ended = {"status": "completed", "first_token_ms": 100, "duration_ms": 1100, "completion_tokens": 51}
    rows = [
        ended | {"finish_reason": "stop"},
        ended | {"finish_reason": "length", "first_token_ms": 600, "parser_failure_count": 2},
        {"status": "failed"},
        {"status": "running"},
        ended | {"alias": ""},
    ]
    for number, row in enumerate(rows):
        Request.objects.create(id=str(number), **{"model": "large", "alias": "chat"} | row)
    small, large = api("GET", "aliases/chat")[1]["sides"]
    assert (small["share"], small["requests"]) == (0.75, 0)
    assert (large["requests"], large["errors"], large["parser_failures"]) == (3, 1, 1)
    assert (large["finish_reasons"], large["first_token_ms"]) == ({"stop": 1, "length": 1}, 350)
    assert large["tokens_per_second"] == pytest.approx(100 / 1.5)
    assert "350 ms" in russet("aliases", "compare", "chat")
