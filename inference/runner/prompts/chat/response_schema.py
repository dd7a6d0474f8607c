"""Shows the model the schema that its reply must follow. A grammar alone tells it no field's meaning.

The schema goes after the last message's text. A client may change it from one request to the next, and the
next request's history will not hold it, so anywhere earlier it would cost the cached prefix from there on.
"""

import json
from dataclasses import replace

import msgspec

from inference.jobs import Chat, Message
from inference.runner.prompts.chat.renderer import Rendered

# In words that no template escapes, so that they can be found in the rendered text.
LEAD = "Give your final answer as JSON that follows this JSON Schema"


def shows_schema(chat: Chat) -> bool:
    """Any object at all needs no explaining, and a required call leaves no room for an answer."""
    must_call = bool(chat.tools) and chat.tool_choice == "required"
    return chat.response_schema not in (None, {}, {"type": "object"}) and not must_call


def with_schema(chat: Chat) -> Chat:
    instruction = f"{LEAD}:\n{json.dumps(chat.response_schema, ensure_ascii=False)}"
    end = len(chat.messages) - chat.continue_last_message
    earlier, prefill = list(chat.messages[:end]), chat.messages[end:]
    if earlier and earlier[-1].role != "assistant":
        # A further user message would make many templates drop the reasoning of the turn so far.
        earlier[-1] = msgspec.structs.replace(earlier[-1], content=f"{earlier[-1].content}\n\n{instruction}")
    else:
        earlier.append(Message("user", instruction))
    return msgspec.structs.replace(chat, messages=(*earlier, *prefill))


def cut_before_schema(rendered: Rendered) -> Rendered:
    """A model that can resume only from a snapshot needs one where the next request will part from this."""
    before = rendered.opening.rpartition(LEAD)[0]
    # A tool's result may have been written as a JSON string.
    end = len(before.removesuffix("\\n\\n").rstrip())
    return replace(rendered, cuts=[*rendered.cuts, end])
