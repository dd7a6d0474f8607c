"""Any mixture of an API's own words is translated or refused, and never breaks the reader."""

import contextlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hosting.core.errors import ApiError
from hosting.dialects.messages.reader import MessagesDialect
from hosting.dialects.responses import inputs, listing
from hosting.dialects.responses.reader import ResponsesDialect
from hosting.dialects.responses.shapes import Item, ItemsQuery

WORDS = st.sampled_from(["", "a", "b", "\0é"])
ROLES = st.sampled_from(["user", "assistant", "system"])


def typed(types, words=(), **others):
    """Objects of those types, with any of the fields that some type has."""
    optional = dict.fromkeys(words, WORDS) | others
    return st.fixed_dictionaries({"type": st.sampled_from(types.split())}, optional=optional)


def few(elements):
    return st.lists(elements, max_size=2)


PARTS = few(typed("input_text output_text refusal input_image", ["text", "refusal"]))
TOOL = typed("function custom web_search", name=st.sampled_from("ab"))
TOOLS = few(TOOL | typed("namespace", name=st.just("n"), tools=few(TOOL)))
ITEM = typed(
    "message reasoning function_call custom_tool_call function_call_output additional_tools",
    ["id", "call_id", "name", "namespace", "arguments", "input", "encrypted_content"],
    role=ROLES,
    content=WORDS | PARTS,
    output=WORDS | PARTS,
    summary=PARTS,
    tools=TOOLS,
)
BLOCK = typed(
    "text thinking redacted_thinking tool_use tool_result document",
    ["text", "thinking", "name", "tool_use_id", "input", "source"],
    content=WORDS | few(typed("text image", ["text"])),
)


@pytest.mark.django_db
@settings(derandomize=True, deadline=None, max_examples=300)
@given(few(ITEM), TOOLS, st.none() | typed("function allowed_tools", ["name"], tools=TOOLS))
def test_responses_items_that_are_read_can_be_stored_and_listed(items, tools, tool_choice):
    body = {"model": "m", "store": False, "input": items, "tools": tools, "tool_choice": tool_choice}
    with contextlib.suppress(ApiError):
        assert ResponsesDialect().read(body, None).input.messages
        packed = inputs.pack(msgspec.convert(items, list[Item]), "resp_0", "scope")
        inputs.save(packed)
        page = listing.page_of(inputs.read("resp_0"), ItemsQuery())
        packed.row.delete()
        assert len({item["id"] for item in page.data}) == len(items)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(few(st.fixed_dictionaries({"role": ROLES, "content": WORDS | few(BLOCK)})), st.none() | few(BLOCK))
def test_messages_that_are_read_leave_something_to_answer(messages, system):
    body = {"model": "m", "max_tokens": 1, "messages": messages, "system": system}
    with contextlib.suppress(ApiError):
        assert MessagesDialect().read(body, None).input.messages
