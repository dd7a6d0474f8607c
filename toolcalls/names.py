"""Tools' names, and how models misspell them."""

import re

from toolcalls.format import Tools

NAME = re.compile(r"[\w.-]+")
MAX_NAME = 256

_NO_PUNCTUATION = str.maketrans("", "", "._-")


def resolve(written: str, namespace: str, tools: Tools) -> str:
    """The name of the tool that `written` stands for, declared or not, or "" if it is no name."""
    if len(written) > MAX_NAME:
        return ""
    if not namespace or not written.startswith(namespace):
        return written
    name = written.removeprefix(f"{namespace}.")
    if written in tools and name not in tools:
        return written
    return name if name != written else _from_id(written.removeprefix(namespace), tools) or written


def _from_id(mangled: str, tools: Tools) -> str:
    """Models copy the ids in their history, where a client may have made `_ping_2` of `.ping:2`."""
    for spelling in (re.sub(r"[_-][0-9]+$", "", mangled), mangled, mangled.rstrip("0123456789")):
        letters = spelling.translate(_NO_PUNCTUATION)
        if name := next((tool for tool in tools if tool.translate(_NO_PUNCTUATION) == letters), ""):
            return name
    return ""
