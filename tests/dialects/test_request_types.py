"""Walks the request types of the installed SDKs, so that a new one is noticed when an SDK is upgraded.

Each field, item, part and tool that they can send is made from its type, with every member filled in. It must
then be read, replaced or refused by name, and the dialects must agree about what they have in common.
"""

import types
import typing
from collections.abc import Mapping
from typing import NotRequired, Required, get_args, get_origin

import msgspec
import pytest
from anthropic.types import message_create_params as messages_params
from anthropic.types.beta import message_create_params as beta_messages_params
from openai.types import completion_create_params as completions_params
from openai.types.beta import response_create_params as beta_responses_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import response_create_params as responses_params
from typing_extensions import get_type_hints, is_typeddict

from hosting.core.errors import ApiError
from hosting.dialects import foreign
from hosting.dialects.chat.reader import ChatDialect
from hosting.dialects.chat.shapes import ChatRequest
from hosting.dialects.completions.shapes import CompletionRequest
from hosting.dialects.messages.reader import MessagesDialect
from hosting.dialects.messages.shapes import MessagesRequest
from hosting.dialects.responses.reader import ResponsesDialect
from hosting.dialects.responses.shapes import ResponsesRequest

CHAT = [chat_params.CompletionCreateParamsBase]
RESPONSES = [responses_params.ResponseCreateParamsBase, beta_responses_params.ResponseCreateParamsBase]
MESSAGES = [messages_params.MessageCreateParamsBase, beta_messages_params.MessageCreateParamsBase]
WORD = "marmalade"  # Every string of a sample.
USER, ASSISTANT = {"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Yes."}
FUNCTION = {"name": "other", "parameters": {}}

# What says only how the provider should cache, bill, route, label or stream a reply, or run its own tools.
INERT_FIELDS = {
    *("metadata", "user", "safety_identifier", "user_profile_id", "workspace_id", "store", "betas"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_control", "diagnostics"),
    *("access_programs", "billing_policy", "inference_geo", "speed", "storage_routing", "background_options"),
    *("server_timeout_minutes", "stream_options", "fallbacks", "fallback_credit_token"),
    *("image", "max_tool_calls"),
    "truncation",  # It matters only on an overflow, which is then an error.
}
TEXTS = {
    *("text", "input_text", "output_text", "refusal", "search_result", "encrypted_content"),
    *("document:text", "document:content"),
}
PICTURES = {  # And files, of which the gateway and the runner make text and pictures.
    *("image_url", "input_image", "image:base64", "image:url", "image:file"),
    *("file", "input_file", "document:base64", "document:url", "document:file"),
}
UNREADABLE = {"input_audio", "input_video_reference", "browser_state", "container_upload"}
READ_ITEMS = {
    *("message", "agent_message", "reasoning", "current_time_reminder"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
    *("tool_search_call", "tool_search_output", "additional_tools", "configuration_update"),
}
REPLACED_ITEMS = {
    *(
        f"{tool}_call{ending}"
        for tool in (
            *("computer", "shell", "local_shell", "apply_patch", "clock"),
            *("video_read", "video_metadata", "multi_agent"),
        )
        for ending in ("", "_output")
    ),
    *("file_search_call", "web_search_call", "image_generation_call", "code_interpreter_call"),
    *("mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    *("program", "program_output", "reasoning_deadline"),
}
REPLACED_BLOCKS = {
    *("server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback"),
    *(
        f"{tool}_tool_result"
        for tool in (
            *("web_search", "web_fetch", "advisor", "mcp", "tool_search"),
            *("code_execution", "bash_code_execution", "text_editor_code_execution"),
        )
    ),
}


def options(hint):
    """The types that a field, or an element of its list, may have."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [each for argument in arguments for each in options(argument)]
    if origin in (Required, NotRequired, typing.Annotated) or is_list(hint):
        return options(arguments[0])
    return [hint]


def is_list(hint):
    return len(get_args(hint)) == 1 and isinstance(get_origin(hint), type)


def shapes(parents, field):
    hints = (get_type_hints(parent).get(field) for parent in parents)
    return list(dict.fromkeys(each for hint in hints for each in options(hint) if is_typeddict(each)))


def sample(hint, depth=0):
    """A value of that type, with its first alternative wherever there is a choice."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (typing.Union, types.UnionType, Required, NotRequired, typing.Annotated):
        return sample(arguments[0], depth)
    if origin is typing.Literal:
        return "client" if "client" in arguments else arguments[0]
    if is_typeddict(hint):
        return {name: sample(each, depth + 1) for name, each in get_type_hints(hint).items()}
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return {}
    if is_list(hint):
        return [sample(arguments[0], depth)] if depth < 5 else []
    return {str: WORD, int: 1, float: 1.0, bool: False}.get(hint, {"key": WORD})


def samples(parents, field):
    """Each with its name. A block is named after its source too, which decides whether it can be read."""
    for shape in shapes(parents, field):
        value = sample(shape)
        for source in map(sample, shapes([shape], "source")):
            yield f"{value['type']}:{source['type']}", value | {"source": source}
        if not shapes([shape], "source"):
            yield value["type"], value


def having(parents, field, key, value):
    def has(shape):
        return any(value in get_args(each) for each in options(get_type_hints(shape).get(key)))

    return list(filter(has, shapes(parents, field)))


def chat(*history, **fields):
    return ChatDialect().read({"model": "m", "messages": list(history), **fields}, None)


def responses(*history, **fields):
    return ResponsesDialect().read({"model": "m", "store": False, "input": list(history), **fields}, None)


def messages(*history, **fields):
    return MessagesDialect().read({"model": "m", "max_tokens": 1, "messages": list(history), **fields}, None)


def outcome(ask, name, *history, **fields):
    try:
        request = ask(*history, **fields)
    except ApiError as error:
        is_named = error.code == "unsupported_parameter" and name.partition(":")[0] in error.message
        return "refused" if is_named else error.message
    if any(message.pictures or message.documents for message in request.input.messages):
        return "shown"
    if request.notes:
        return "replaced"
    return "read" if WORD in msgspec.json.encode(request.input).decode() else "dropped"


@pytest.mark.parametrize(
    ("sdk", "shape"),
    [
        (CHAT, ChatRequest),
        (RESPONSES, ResponsesRequest),
        (MESSAGES, MessagesRequest),
        ([completions_params.CompletionCreateParamsBase], CompletionRequest),
    ],
)
def test_every_field_is_read_refused_noted_or_known_to_change_nothing(sdk, shape):
    known = {*shape.__struct_fields__, *foreign.REFUSED, *foreign.NOTED, *INERT_FIELDS}
    assert {name for each in sdk for name in get_type_hints(each)} - known <= {"prompt"}


def test_a_stored_prompt_is_refused():
    assert outcome(responses, "prompt", USER, prompt={"id": WORD}) == "refused"


def parts_of_users():
    yield from ((chat, *each) for each in samples(having(CHAT, "messages", "role", "user"), "content"))
    yield from ((responses, *each) for each in samples(having(RESPONSES, "input", "role", "user"), "content"))
    for name, block in samples(having(MESSAGES, "messages", "role", "user"), "content"):
        if name in TEXTS | PICTURES | UNREADABLE:  # The test of blocks has the rest.
            yield messages, name, block


def expected(name, unreadable):
    assert name in TEXTS | PICTURES | UNREADABLE
    return "read" if name in TEXTS else "shown" if name in PICTURES else unreadable


def test_a_users_part_is_refused_only_in_the_turn_that_can_be_taken_back():
    parts = list(parts_of_users())
    assert {ask for ask, _, _ in parts} == {chat, responses, messages}
    for ask, name, part in parts:
        turn = {"role": "user", "content": [part]}
        assert outcome(ask, name, turn) == expected(name, "refused"), name
        assert outcome(ask, name, turn, ASSISTANT, USER) == expected(name, "replaced"), name


def test_no_part_is_refused_in_the_assistants_turn_or_put_in_its_mouth():
    own = [(chat, *each) for each in samples(having(CHAT, "messages", "role", "assistant"), "content")]
    own += [
        (responses, *each) for each in samples(having(RESPONSES, "input", "role", "assistant"), "content")
    ]
    for ask, name, part in (*own, *parts_of_users()):
        history = (USER, {"role": "assistant", "content": [part]}, USER)
        assert outcome(ask, name, *history) == ("read" if name in TEXTS else "replaced"), name
        assert "cannot" not in ask(*history).input.messages[1].content


def test_no_part_of_a_tools_result_or_an_agents_message_is_refused():
    results = [
        (chat, name, {"role": "tool", "tool_call_id": "a", "content": [part]})
        for ask, name, part in parts_of_users()
        if ask is chat
    ]
    for kind, field in (
        ("function_call_output", "output"),
        ("custom_tool_call_output", "output"),
        ("agent_message", "content"),
    ):
        for name, part in samples(having(RESPONSES, "input", "type", kind), field):
            results.append((responses, name, {"type": kind, "call_id": "a", field: [part]}))
    turns = having(MESSAGES, "messages", "role", "user")
    for name, block in samples(having(turns, "content", "type", "tool_result"), "content"):
        result = {"type": "tool_result", "tool_use_id": "a", "content": [block]}
        results.append((messages, name, {"role": "user", "content": [result]}))
    assert {"search_result", "document:content", "encrypted_content"} <= {name for _, name, _ in results}
    for ask, name, result in results:
        wanted = "read" if name == "tool_reference" else expected(name, "replaced")
        assert outcome(ask, name, USER, result) == wanted, name


def test_every_item_of_responses():
    found = {}
    for name, item in samples(RESPONSES, "input"):
        if name == "configuration_update":  # Its first alternative would remove every tool but one.
            item |= {"tools": {"add": item["tools"]["replace"]}}
        if name != "item_reference":  # It names a stored item, which is one of the others.
            found.setdefault(outcome(responses, name, USER, item, USER), set()).add(name)
    assert found == {
        "read": READ_ITEMS,
        "replaced": REPLACED_ITEMS | {"compaction", "compaction_trigger"},
    }


def test_every_block_of_messages():
    found = {}
    for name, block in samples(having(MESSAGES, "messages", "role", "user"), "content"):
        if name not in TEXTS | PICTURES | UNREADABLE:
            role = "user" if name in ("tool_result", "tool_addition", "tool_removal") else "assistant"
            turn = {"role": role, "content": [block]}
            found.setdefault(outcome(messages, name, USER, turn, USER), set()).add(name)
    assert found == {
        "read": {"thinking", "tool_use", "tool_result", "compaction", "tool_addition", "tool_removal"},
        "replaced": REPLACED_BLOCKS,
        "dropped": {"redacted_thinking"},
    }


def test_every_message_and_call_of_chat():
    for shape in shapes(CHAT, "messages"):
        message = sample(shape) | {"audio": None}
        assert outcome(chat, message["role"], message, USER) == "read"
    for name, call in samples(having(CHAT, "messages", "role", "assistant"), "tool_calls"):
        assert outcome(chat, name, USER, {"role": "assistant", "tool_calls": [call]}) == "read"
    assert outcome(chat, "audio", USER, ASSISTANT | {"audio": {"id": "a"}}, USER) == "replaced"


@pytest.mark.parametrize(
    ("ask", "sdk", "other", "offered"),
    [
        (chat, CHAT, {"function": FUNCTION}, {"function", "custom"}),
        (
            responses,
            RESPONSES,
            {"type": "function", **FUNCTION},
            {"function", "custom", "namespace", "tool_search"},
        ),
        (messages, MESSAGES, {"name": "other", "input_schema": {}}, {"custom"}),
    ],
)
def test_a_tool_is_offered_or_else_left_out_by_name(ask, sdk, other, offered):
    tools = [*samples(sdk, "tools"), ("unheard_of", {"type": "unheard_of"})]
    assert offered < {name for name, _ in tools}
    for name, tool in tools:
        assert outcome(ask, name, USER, tools=[tool]) == ("read" if name in offered else "refused"), name
        request = ask(USER, tools=[tool, other])
        assert (len(request.input.tools), name in str(request.notes)) == (
            (2, False) if name in offered else (1, True)
        )


@pytest.mark.parametrize(
    ("ask", "sdk", "tool"),
    [
        (chat, CHAT, {"function": {"name": WORD}}),
        (responses, RESPONSES, {"type": "function", "name": WORD}),
        (messages, MESSAGES, {"name": WORD, "input_schema": {}}),
    ],
)
def test_a_choice_of_tool_is_heeded_or_else_refused_by_name(ask, sdk, tool):
    for name, choice in samples(sdk, "tool_choice"):
        if name in ("function", "custom", "tool", "any"):
            assert ask(USER, tools=[tool], tool_choice=choice).input.tool_choice == "required"
        elif name in ("auto", "none"):
            assert ask(USER, tools=[tool], tool_choice=choice).input.tool_choice == name
        elif name == "allowed_tools":
            allowed = {"mode": "auto", "tools": []}
            nothing = choice | allowed | {"allowed_tools": allowed}
            assert ask(USER, tools=[tool], tool_choice=nothing).input.tool_choice == "none"
        else:
            assert outcome(ask, name, USER, tools=[tool], tool_choice=choice) == "refused"
