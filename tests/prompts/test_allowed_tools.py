"""`allowed_tools` leaves the prompt as it was, and the grammar keeps the model to them."""

import pytest

from hosting.core.errors import ApiError
from hosting.dialects.chat.reader import ChatDialect
from tests.prompts.support import CONTEXT, FAMILIES, LAYOUTS, job, parse
from tests.prompts.test_grammar import allows

NAMES = ["read", "write"]


def chat(allowed=None, mode="auto"):
    def tools(names):
        return [{"type": "function", "function": {"name": name}} for name in names]

    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": tools(NAMES)}
    if allowed is not None:
        choice = {"mode": mode, "tools": tools(allowed)}
        body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": choice}
    return ChatDialect().read(body, None).input


@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_prompt_stays_and_only_an_allowed_tool_can_be_called(prompters, family, mode):
    prompter = prompters(family)
    whole, narrowed = (prompter.prepare(job(each), CONTEXT) for each in (chat(), chat(["read"], mode)))
    assert narrowed.tokens == whole.tokens
    replies = [LAYOUTS[family].write([(name, {})]) for name in NAMES]
    possible = [reply for reply in replies if allows(prompter, narrowed, reply)]
    assert [name for reply in possible for name, _ in parse(narrowed, reply).calls] == ["read"]


@pytest.mark.parametrize(("allowed", "mode"), [(["other"], "auto"), ([], "required")])
def test_a_choice_that_cannot_be_met_is_refused(allowed, mode):
    with pytest.raises(ApiError, match="tool_choice"):
        chat(allowed, mode)


def test_allowing_none_is_choosing_none():
    assert chat([]).tool_choice == "none"
