"""The scripted requests of `scripts.py`, asked through each of the four APIs and read into one form."""

from tests.fleet import scripts
from tests.fleet.streams import Stream

ENOUGH_TOKENS = 2000


class MessagesStream(Stream):
    api, path = "messages", "messages"

    def translate(self, chat):
        body = _common(chat) | {
            "messages": chat["messages"],
            "max_tokens": chat.get("max_tokens") or ENOUGH_TOKENS,
        }
        if "tools" in chat:
            body["tools"] = [{"name": "note", "input_schema": scripts.SCHEMA}]
        if "response_format" in chat:
            body["output_config"] = {"format": {"type": "json_schema", "schema": scripts.SCHEMA}}
        return body

    def _add(self, event):
        match event:
            case {"type": "error"}:
                self.error = event["error"]
            case {"type": "message_start"}:
                self.ids.add(event["message"]["id"])
            case {"type": "content_block_start", "content_block": {"type": "tool_use", "id": call_id}}:
                self.call_ids.append(call_id)
            case {"delta": {"text": piece} | {"partial_json": piece}}:
                self.pieces.append(piece)
            case {"type": "message_delta", "delta": {"stop_reason": reason}}:
                self.finish_reasons.append("length" if reason == "max_tokens" else reason)
                self.usage = {"completion_tokens": event["usage"]["output_tokens"]}
            case {"type": "message_stop"}:
                self.is_done = True


class ResponsesStream(Stream):
    api, path = "responses", "responses"

    def translate(self, chat):
        body = _common(chat) | {"input": chat["messages"], "max_output_tokens": chat.get("max_tokens")}
        if "tools" in chat:
            body["tools"] = [
                {"type": "function", "name": "note", "parameters": scripts.SCHEMA, "strict": False}
            ]
        if "response_format" in chat:
            body["text"] = {"format": {"type": "json_schema", "name": "n", "schema": scripts.SCHEMA}}
        return body

    def _add(self, event):
        if response := event.get("response"):
            self.ids.add(response["id"])
        match event["type"].removeprefix("response."):
            case "failed" | "error":
                self.error = (response or event)["error"]
            case "output_item.added" if "call_id" in event["item"]:
                self.call_ids.append(event["item"]["call_id"])
            case "output_text.delta" | "function_call_arguments.delta":
                self.pieces.append(event["delta"])
            case "completed" | "incomplete" as status:
                self.finish_reasons.append("length" if status == "incomplete" else "stop")
                self.usage = {"completion_tokens": response["usage"]["output_tokens"]}
                self.is_done = True


class CompletionsStream(Stream):
    """A raw prompt passes through no template, so it can cue only the first script."""

    api, path = "completions", "completions"
    cues = ("fruit",)

    def translate(self, chat):
        options = {"max_tokens": ENOUGH_TOKENS, "stream_options": {"include_usage": True}}
        return _common(chat) | options | {"prompt": "~" * 32}

    def _add_choice(self, choice):
        self.pieces.append(choice["text"])


def _common(chat):
    return {"model": chat["model"], "temperature": chat["temperature"], "stream": True}


STREAMS = (Stream, MessagesStream, ResponsesStream, CompletionsStream)
