"""What one dialect honours, the others honour in the same way."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hosting.core.errors import ApiError
from hosting.dialects.completions.reader import CompletionsDialect
from hosting.dialects.embeddings.reader import EmbeddingsDialect
from hosting.dialects.infill.reader import InfillDialect
from hosting.dialects.logprobs import ContentLogprobs
from hosting.dialects.rerank.reader import RerankDialect
from hosting.gateway.documents import gather_documents
from inference import pictures
from inference.events import NO_TOKEN, CallArguments, CallStart, Content, Finish, Logprob, Reasoning, Step
from inference.jobs import Message, TextGrammar, ToolCall
from inference.problems import JobError
from tests.dialects.support import WEATHER, as_sent, cue, written
from tests.dialects.test_request_types import USER, chat, messages, responses
from tests.support.checkpoints import CASES

OFF = {"enable_thinking": False, "thinking": False}
GRAMMAR = {"syntax": "regex", "definition": "[a-z]+"}
PATCH = {"type": "custom", "custom": {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds.", "parameters": WEATHER}
FIND = {"type": "function", "name": "find", "description": "Finds a customer.", "defer_loading": True}
CRM = {"type": "namespace", "name": "crm", "tools": [FIND]}
PNG_URL = "data:image/png;base64,iVBORw0KGgo="

every_chat = pytest.mark.parametrize("ask", [chat, responses, messages])


def completions(_, **fields):
    return CompletionsDialect().read({"model": "m", "prompt": "Go", **fields}, None)


@pytest.mark.parametrize("ask", [chat, responses, messages, completions])
def test_a_schema_is_enforced_in_every_spelling(ask):
    for fields in (
        {"response_format": {"type": "json_object", "schema": WEATHER}},
        {"response_format": {"type": "json_object", "json_schema": WEATHER}},
        {"response_format": {"type": "json_schema", "schema": WEATHER}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}}},
        {"json_schema": WEATHER},
        {"text": {"format": {"type": "json_schema", "name": "w", "schema": WEATHER}}},
        {"output_config": {"format": {"type": "json_schema", "schema": WEATHER}}},
        {"json_schema": {"name": "w", "schema": WEATHER}},
        {"json_schema": WEATHER, "response_format": {"type": "json_object"}},
    ):
        assert ask(USER, **fields).input.response_schema == WEATHER, fields
    with pytest.raises(ApiError, match="different schemas"):
        ask(USER, json_schema=WEATHER, response_format={"type": "json_object", "schema": {"type": "array"}})


def test_a_responses_json_object_keeps_its_schema():
    format = {"type": "json_object", "schema": WEATHER}
    assert responses(USER, text={"format": format}).input.response_schema == WEATHER


@every_chat
def test_reasoning_is_steered_in_every_spelling(ask):
    for fields in (
        {"enable_thinking": False},
        {"thinking": {"type": "disabled"}},
        {"thinking": False},
        {"think": False},
        {"thinking": {"type": "none"}},
        {"disable_reasoning": True},
        {"output_config": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
        {"reasoning": "Off"},
        {"reasoning": {"effort": "none"}},
        {"reasoning_effort": "none"},
        {"chat_template_args": OFF},
    ):
        assert OFF.items() <= ask(USER, **fields).input.template_variables.items(), fields
    on = ask(USER, thinking={"type": "enabled", "budget_tokens": 9}, reasoning={"effort": "low"}).input
    assert on.template_variables == {"enable_thinking": True, "thinking": True, "reasoning_effort": "low"}
    assert on.thinking_budget == ask(USER, thinking_token_budget=9).input.thinking_budget == 9
    assert ask(USER, thinking=None, reasoning={"summary": "auto"}).input.template_variables == {}


@pytest.mark.parametrize("ask", [chat, responses, messages, completions])
def test_a_field_that_would_change_the_reply_is_read_refused_or_noted(ask):
    request = ask(USER, max_tokens=None, max_new_tokens=7, stop_sequences=["a"], repeat_penalty=1.5)
    assert (request.max_tokens, request.stop, request.sampling.repetition_penalty) == (7, ("a",), 1.5)
    assert ask(USER, stop="b").stop == ("b",)
    for name, value in {
        "mirostat": 2,
        "typical_p": 0.5,
        "stop_token_ids": [1],
        "grammar": "root ::= x",
        "custom_logit_processor": "x",
        "return_token_ids": True,
        "enable_search": True,
    }.items():
        with pytest.raises(ApiError) as refusal:
            ask(USER, **{name: value})
        assert (refusal.value.code, refusal.value.param) == ("unsupported_parameter", name)
    assert not ask(USER, mirostat=0, typical_p=1.0, n=1, bad_words=[], verbosity="medium", mood="good").notes
    assert ask(USER, verbosity="low").notes == ("These fields had no effect: `verbosity`.",)


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"text": "Yes."}]},
        {"content": [{"type": "redacted_thinking"}, {"type": "reasoning", "text": "Hm."}, {"text": "Yes."}]},
        {"content": [{"type": "thinking", "thinking": "Hm."}, {"text": "Yes."}], "reasoning_content": "Hm."},
        {"content": "Yes.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"content": "Yes.", "reasoning_details": [{"type": "reasoning.summary", "summary": "Hm."}]},
    ],
)
def test_an_assistants_thinking_is_that_turns_reasoning(fields):
    request = chat({"role": "assistant", **fields}, USER)
    assert (request.input.messages[0], request.notes) == (Message("assistant", "Yes.", "Hm."), ())


@every_chat
@pytest.mark.parametrize(
    "thought", [{"type": "thinking", "thinking": "Hm."}, {"type": "reasoning_text", "text": "Hm."}]
)
def test_so_it_is_in_every_dialect(ask, thought):
    request = ask(USER, {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes."}]}, USER)
    assert (request.input.messages[1], request.notes) == (Message("assistant", "Yes.", "Hm."), ())


@every_chat
def test_what_keeps_earlier_reasoning_reaches_the_template(ask):
    variables = ask(USER, preserve_thinking=True, thinking={"clear_thinking": False}).input.template_variables
    assert variables == {"preserve_thinking": True, "clear_thinking": False}


@pytest.mark.parametrize("flag", ["prefix", "partial"])
def test_a_last_message_may_ask_to_be_continued(flag):
    begun = {"role": "assistant", "content": "Once", flag: True}
    assert chat(USER, begun).input.continue_last_message
    assert not chat(USER, begun, USER).input.continue_last_message


def test_tools_within_a_system_message_are_refused():
    with pytest.raises(ApiError, match=r"messages\[0\].tools"):
        chat({"role": "system", "tools": [PATCH]}, USER)


def test_logprobs_are_refused_where_a_reply_has_no_place_for_them():
    with pytest.raises(ApiError, match="logprobs"):
        messages(USER, logprobs=True)
    assert not messages(USER, logprobs=False, top_logprobs=0).notes


def test_a_completion_may_go_without_special_tokens():
    assert completions(USER).input.special_tokens
    assert not completions(USER, add_special_tokens=False).input.special_tokens


def test_an_editor_that_asks_for_several_fillings_gets_one():
    body = {"model": "m", "input_prefix": "a", "input_suffix": "", "n_cmpl": 3}
    assert InfillDialect().read(body, None).notes == ("These fields had no effect: `n_cmpl`.",)


def test_other_servers_fields_are_read_or_refused_in_embedding_and_ranking():
    embed, rank = {"model": "m", "input": "a"}, {"model": "m", "query": "q", "texts": ["a"]}
    given = EmbeddingsDialect().read(embed | {"output_dimension": 8, "prompt_name": "query"}, None).input
    assert (given.dimensions, given.input_type) == (8, "query")
    assert RerankDialect().read(rank | {"truncation": False}, None).input.truncate == "none"
    for dialect, body, name, value in (
        (EmbeddingsDialect(), embed, "normalize", False),
        (EmbeddingsDialect(), embed, "output_dtype", "int8"),
        (RerankDialect(), rank, "raw_scores", True),
    ):
        with pytest.raises(ApiError) as refusal:
            dialect.read(body | {name: value}, None)
        assert (refusal.value.code, refusal.value.param) == ("unsupported_parameter", name)


@every_chat
def test_documents_and_search_results_keep_their_titles_and_sources(ask):
    texts = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    found = {"type": "search_result", "title": "Tides", "source": "kb://7", "content": texts}
    document = {"type": "document", "context": "Old.", "source": {"type": "content", "content": texts}}
    (turn,) = ask({"role": "user", "content": [found, document]}).input.messages
    assert turn.content == "Tides\nSource: kb://7\nOne.\nTwo.\nOld.\nOne.\nTwo."


def test_a_system_message_may_expire_or_set_the_effort():
    brief = {"role": "system", "content": "Briefly.", "clear_at": "next_user_message"}
    assert len(messages(USER, brief).input.messages) == 2
    later = messages(USER, brief, USER, {"role": "system", "output_config": {"effort": "low"}}).input
    assert ([each.role for each in later.messages], later.template_variables) == (
        ["user"] * 2,
        {"reasoning_effort": "low"},
    )


def test_an_agents_message_is_read_unless_openai_has_encrypted_it():
    def said(payload):
        parts = [
            {"type": "input_text", "text": "Task:"},
            {"type": "encrypted_content", "encrypted_content": payload},
        ]
        return responses({"type": "agent_message", "author": "/root", "content": parts}).input.messages

    assert said("Count.") == (Message("user", "Message from the agent /root:\nTask:\nCount."),)
    assert "cannot read" in said("gAAAAABo-x_1==")[0].content


@pytest.mark.parametrize("field", ["image_url", "file_data"])
def test_a_picture_from_another_agent_is_not_refused(field):
    part = {"type": "input_image" if field == "image_url" else "input_file", field: PNG_URL}

    def sifted(item):
        request = gather_documents(responses(item | {"content": [part]}), None)
        return pictures.sift(request.input, lambda _: "The model reads text only.")

    asked, notes = sifted({"type": "agent_message"})
    assert (asked.messages, len(notes)) == ((Message("user", pictures.PLACEHOLDER),), 1)
    with pytest.raises(JobError, match="reads text only"):
        sifted({"role": "user"})


@pytest.mark.parametrize("kind", ["compaction", "compaction_summary", "context_compaction"])
def test_a_conversation_that_another_server_compacted_goes_on(kind):
    item = {"type": kind, "encrypted_content": "gAAAAABo"}
    request = responses(item, USER)
    assert "encrypted summary" in request.input.messages[0].content
    assert "encrypted summary" in request.notes[0]
    with pytest.raises(ApiError, match=kind):
        responses(USER, item)


def test_a_compaction_that_failed_says_nothing():
    blocks = [{"type": "compaction", "content": None}, {"type": "text", "text": "Yes."}]
    turn = messages(USER, {"role": "assistant", "content": blocks}, USER).input.messages[1]
    assert turn == Message("assistant", "Yes.")


def test_another_servers_reasoning_is_read_as_far_as_it_is_text():
    parts = [{"type": "reasoning", "text": "Hm."}, {"type": "redacted"}, {"type": "reasoning_text"}]
    turn = responses(USER, {"type": "reasoning", "content": parts}, USER).input.messages[1]
    assert turn == Message("assistant", reasoning="Hm.")


def test_an_unknown_item_is_refused_only_while_it_can_be_taken_back():
    unknown = {"type": "snapshot", "content": 7}
    assert responses(unknown, USER).notes
    with pytest.raises(ApiError, match="snapshot"):
        responses(USER, unknown)


def test_a_configuration_update_holds_until_the_next():
    first, second = ({"type": "function", "name": name} for name in "ab")
    update = {
        "type": "configuration_update",
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "schema": WEATHER}},
        "tools": {"add": [{"definition": second}], "remove": [first]},
    }
    asked = responses(update, USER, tools=[first], reasoning={"effort": "high"}).input
    assert (asked.template_variables, asked.response_schema) == ({"reasoning_effort": "low"}, WEATHER)
    assert {tool.name: tool.withheld for tool in asked.tools} == {"a": True, "b": False}
    again = {"type": "configuration_update", "tools": {"replace": [{"reference": first}]}}
    tools = responses(update, again, USER, tools=[first]).input.tools
    assert {tool.name: tool.withheld for tool in tools} == {"a": False, "b": True}


def test_a_search_that_the_client_runs_loads_tools_without_changing_the_list():
    first = responses(USER, tools=[SEARCH, CRM])
    assert {tool.name: tool.deferred for tool in first.input.tools} == {
        "tool_search": False,
        "crm__find": True,
    }
    writer, events = written(first, [CallStart("a", "tool_search"), CallArguments('{"city":\n"Oslo"}')])
    (call,) = as_sent(writer.whole())["output"]
    assert (
        call
        == events[-2]["item"]
        == call
        | {"type": "tool_search_call", "execution": "client", "call_id": "a", "arguments": {"city": "Oslo"}}
    )
    found = {"type": "tool_search_output", "execution": "client", "call_id": "a", "tools": [CRM]}
    for offered in ([SEARCH, CRM], [SEARCH]):
        second = responses(USER, call, found, tools=offered).input
        _, asking, result = second.messages
        assert second.tools == first.input.tools
        assert asking.tool_calls == (ToolCall("a", "tool_search", '{"city": "Oslo"}'),)
        assert (result.tool_call_id, "Finds a customer." in result.content) == ("a", True)


def test_a_stored_search_is_continued_by_its_output(site, client, checkpoints):
    case = {
        "id": "search",
        "output": '<tool_call>\n{"name": "tool_search", "arguments": {"city": "Oslo"}}\n</tool_call>',
    }
    site.run("models", "add", "searcher", str(checkpoints.scripted("searcher", "hermes", [case])))
    try:
        with client.responses.stream(model="searcher", input="script:search", tools=[SEARCH]) as stream:
            first = stream.get_final_response()
        (call,) = client.responses.retrieve(first.id).output
        assert (call.type, call.status, call.arguments) == ("tool_search_call", "completed", {"city": "Oslo"})
        found = {"type": "tool_search_output", "execution": "client", "call_id": call.call_id, "tools": [CRM]}
        second = client.responses.create(
            model="searcher", input=[found], tools=[SEARCH], previous_response_id=first.id
        )
        listed = client.responses.input_items.list(second.id, order="asc")
        assert [item.type for item in listed] == ["message", "tool_search_call", "tool_search_output"]
    finally:
        site.run("models", "remove", "searcher")


def test_a_tool_that_nothing_could_load_is_not_deferred():
    assert not responses(USER, tools=[CRM, SEARCH | {"execution": "server"}]).input.tools[0].deferred


def test_a_search_that_was_cut_is_never_done():
    writer, events = written(
        responses(USER, tools=[SEARCH]), [CallStart("a", "tool_search"), CallArguments('{"c')]
    )
    assert "response.output_item.done" not in [event["type"] for event in events]
    assert as_sent(writer.whole())["output"][0]["arguments"] == '{"c'


def test_chats_custom_tools_are_those_of_responses():
    call = {"id": "a", "type": "custom", "custom": {"name": "patch", "input": "x"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [PATCH]}}
    ours = chat(
        {"role": "assistant", "tool_calls": [call]},
        tools=[PATCH, {"function": {"name": "f"}}],
        tool_choice=allowed,
    )
    patch = {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}}
    theirs = responses(
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "x"},
        tools=[patch, {"type": "function", "name": "f"}],
        tool_choice={"type": "allowed_tools", "mode": "required", "tools": [patch]},
    )
    assert ours.input == theirs.input
    assert ours.input.tools[0].grammar == TextGrammar(**GRAMMAR)


@pytest.mark.parametrize(("end", "reason"), [('"}', "tool_calls"), ("", "length")])
def test_chat_gives_a_custom_calls_text_and_says_if_it_is_half(end, reason):
    parts = [CallStart("a", "patch"), CallArguments('{"input": "x\\'), CallArguments("ny" + end)]
    writer, chunks = written(chat(USER, tools=[PATCH]), parts, "tool_calls")
    (choice,) = as_sent(writer.whole())["choices"]
    assert choice["message"]["tool_calls"] == [
        {"id": "a", "type": "custom", "custom": {"name": "patch", "input": "x\ny"}}
    ]
    deltas = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert (deltas[0]["type"], "".join(call["custom"]["input"] for call in deltas)) == ("custom", "x\ny")
    assert choice["finish_reason"] == chunks[-1]["choices"][0]["finish_reason"] == reason


def test_the_sdk_gathers_a_streamed_custom_call(client):
    tools = [{"type": "custom", "custom": {"name": "get_weather"}}]
    request = {
        "model": "hermes",
        "messages": [{"role": "user", "content": cue("text-around-calls")}],
        "tools": tools,
    }
    whole = client.chat.completions.create(**request).choices[0].message.tool_calls
    chunks = client.chat.completions.create(**request, stream=True)
    pieces = [call.custom["input"] for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert "".join(pieces) == "".join(call.custom.input for call in whole) != ""


@pytest.mark.parametrize("family", ["hermes", "harmony", "gemma4"])
def test_logprobs_are_those_of_the_content_alone(client, family):
    cases = [
        case
        for case in CASES[family]
        if case["expect"].get("reasoning") and not case["expect"].get("tool_calls")
    ]
    assert cases
    for case in cases[:4]:
        history = [{"role": "user", "content": f"script:{case['id']}"}]
        request = {"model": family, "messages": history, "logprobs": True, "max_tokens": 300}
        (choice,) = client.chat.completions.create(**request).choices
        spelled = bytes(byte for entry in choice.logprobs.content for byte in entry.bytes).decode()
        assert spelled.strip() == choice.message.content.strip(), case["id"]
        chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**request, stream=True)]
        streamed = [entry.token for chunk in chunks if chunk.logprobs for entry in chunk.logprobs.content]
        response = client.responses.create(model=family, input=history, top_logprobs=1, max_output_tokens=300)
        parts = [part for item in response.output if item.type == "message" for part in item.content]
        listed = [entry.token for part in parts for entry in part.logprobs]
        assert streamed == listed == [entry.token for entry in choice.logprobs.content]


def test_an_outside_models_logprobs_are_passed_on_whole():
    halves = [
        Step("t", 0, i, NO_TOKEN, "\ufffd", parts, Logprob(bytes([byte]), 0.0))
        for i, (byte, parts) in enumerate([(0xC3, ()), (0xA9, (Content("é"),))])
    ]
    picker = ContentLogprobs()
    assert [entry.bytes for step in halves for entry in picker.add(step)] == [[0xC3], [0xA9]]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.text("<a\né", max_size=3), st.integers(0, 4)), min_size=1))
def test_each_token_of_the_content_is_listed_once_however_late_its_text_is_released(tokens):
    """A token with no text is the start of a character."""
    steps = [("<think>", ()), ("a<", (Reasoning("a"),)), ("/think>", ()), ("x", (Content("x"),))]
    held = ""
    for text, keep in [*tokens, ("z", 0)]:
        held += text
        released, held = held[: max(len(held) - keep, 0)], held[max(len(held) - keep, 0) :]
        steps.append((text, (Content(released),) if released else ()))
    picker, listed = ContentLogprobs(), []
    for place, (raw, parts) in enumerate([*steps, ("", ())]):
        finish = Finish("stop") if place == len(steps) else None
        step = Step("t", 0, place, 0, raw, parts, Logprob(json.dumps(place).encode(), 0.0), finish)
        listed += [int(entry.token) for entry in picker.add(step)]
    assert listed == list(range(3, len(steps)))
