"""Asks a conformance case through Responses and Messages, with the official SDKs, and compares with chat."""

import json

import anthropic
import jiter

from tests.conformance import check
from tests.support.deployment import LOOPBACK

STOP_REASONS = {"stop": {"end_turn", "stop_sequence"}, "length": {"max_tokens"}, "tool_calls": {"tool_use"}}


def anthropic_client(site, key=None):
    options = {"max_retries": 0, "timeout": 120, "http_client": anthropic.DefaultHttpxClient(**LOOPBACK)}
    return anthropic.Anthropic(base_url=site.url, api_key=key or site.key, **options)


def check_responses(client, body, chat, case_id, unstreamed_too):
    request = {
        "model": body["model"],
        "input": [item for message in body["messages"] for item in _items(message)],
        "tools": [{"type": "function", **tool["function"]} for tool in body.get("tools", [])],
        "max_output_tokens": body["max_tokens"],
        **{
            name: body[name] for name in ("temperature", "tool_choice", "parallel_tool_calls") if name in body
        },
    }
    with client.responses.stream(**request) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events))), case_id

    def streamed(kind):
        return "".join(event.delta for event in events if event.type == f"response.{kind}.delta")

    assert (streamed("output_text"), streamed("reasoning_text")) == (chat.content, chat.reasoning), case_id
    assert streamed("function_call_arguments") == "".join(call.arguments for call in chat.calls), case_id
    unstreamed = [client.responses.create(**request)] if unstreamed_too else []
    for response in (events[-1].response, *unstreamed):
        calls = [item for item in response.output if item.type == "function_call"]
        reasoning = "".join(item.content[0].text for item in response.output if item.type == "reasoning")
        assert (response.output_text, reasoning) == (chat.content, chat.reasoning), case_id
        assert [check.Call(call.name, call.arguments) for call in calls] == chat.calls, case_id
        assert all(call.status == "incomplete" for call in calls if not _parsed(call.arguments)), case_id
        assert response.status == ("incomplete" if chat.finish_reason == "length" else "completed"), case_id
        assert response.usage.output_tokens == chat.completion_tokens, case_id


def check_messages(client, body, chat, case, unstreamed_too):
    functions = [tool["function"] for tool in body.get("tools", [])]
    request = {
        "model": body["model"],
        "messages": [_anthropic_message(message) for message in body["messages"]],
        "tools": [{"name": f["name"], "input_schema": f["parameters"]} for f in functions],
        "max_tokens": body["max_tokens"],
        "stop_sequences": body.get("stop", []),
        "tool_choice": {"type": body.get("tool_choice", "auto")},
        "extra_body": {"temperature": 0},
    }
    messages = []
    if unstreamed_too or any(not _parsed(call.arguments) for call in chat.calls):
        messages.append(whole := client.messages.create(**request))
        inputs = [(_parsed(call.arguments) or [{"INVALID_JSON": call.arguments}])[0] for call in chat.calls]
        assert [block.input for block in whole.content if block.type == "tool_use"] == inputs, case["id"]
    if all(_could_become_json(call.arguments) for call in chat.calls):
        with client.messages.stream(**request) as stream:
            arguments = "".join(event.partial_json for event in stream if event.type == "input_json")
            messages.append(stream.get_final_message())
    else:  # The SDK's helper raises on arguments that the model got wrong.
        deltas = [e.delta for e in client.messages.create(**request, stream=True) if hasattr(e, "delta")]
        arguments = "".join(getattr(delta, "partial_json", "") for delta in deltas)
    assert arguments == "".join(call.arguments for call in chat.calls), case["id"]
    stop_reasons = STOP_REASONS["length" if "cut_call" in case.get("failures", []) else chat.finish_reason]
    for message in messages:
        texts = [
            "".join(getattr(b, kind) for b in message.content if b.type == kind)
            for kind in ("text", "thinking")
        ]
        assert texts == [chat.content, chat.reasoning], case["id"]
        names = [block.name for block in message.content if block.type == "tool_use"]
        assert names == [call.name for call in chat.calls], case["id"]
        assert message.stop_reason in stop_reasons, case["id"]


def _parsed(arguments):
    """A list of the one object, or None."""
    try:
        value = json.loads(arguments)
    except ValueError:
        return None
    return [value] if isinstance(value, dict) else None


def _could_become_json(arguments):
    try:
        jiter.from_json(arguments.encode() or b"{", partial_mode=True)
    except ValueError:
        return False
    return True


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def _items(message):
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": _text(message)}
        return
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        yield {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": reasoning}]}
    yield {"role": message["role"], "content": _text(message)}
    for call in message.get("tool_calls") or []:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _anthropic_message(message):
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": _text(message)}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": _text(message)}]
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        blocks.insert(0, {"type": "thinking", "thinking": reasoning, "signature": ""})
    for call in message.get("tool_calls") or []:
        name, arguments = call["function"]["name"], call["function"]["arguments"] or "{}"
        (value,) = _parsed(arguments) or [{"INVALID_JSON": arguments}]
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": value})
    return {"role": {"developer": "system"}.get(message["role"], message["role"]), "content": blocks}
