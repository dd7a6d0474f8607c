"""Tools' names, and how models misspell them."""

import re

from toolcalls.format import Tools

NAME = re.compile(r"[\w.-]+")
MAX_NAME = 256


def resolve(written: str, namespace: str, tools: Tools) -> str:
    """The name of the tool that `written` stands for, declared or not, or "" if it is no name."""
    if len(written) > MAX_NAME:
        return ""
    if not namespace:
        return written
    name = written.removeprefix(f"{namespace}.")
    if name in tools:
        return name
    if written in tools:
        return written
    # Models copy the ids in their history, where a client may have made functions_ping_2 of functions.ping:2.
    if mangled := re.fullmatch(rf"{re.escape(namespace)}_(.+?)(?:_[0-9]+)?", written):
        return next((tool for tool in tools if _flat(tool) == _flat(mangled[1])), mangled[1])
    return name


def _flat(name: str) -> str:
    return name.replace(".", "_").replace("-", "_")
