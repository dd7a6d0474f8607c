"""An output item's id holds its response's, so that a reference to it needs no table of items."""

import re

RESPONSE_PREFIX = "resp_"
RESPONSE_ID = re.compile(RESPONSE_PREFIX + r"[0-9a-f]{24}")

_ITEM_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}


def item_id(kind: str, response_id: str, index: int | str) -> str:
    return f"{_ITEM_PREFIXES.get(kind, 'item')}_{response_id.removeprefix(RESPONSE_PREFIX)}{index}"


def response_id_of(item_id: str) -> str:
    return RESPONSE_PREFIX + item_id.partition("_")[2][:24]
