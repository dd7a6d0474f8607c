"""Tools' names, and how models misspell them."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from toolcalls.schema import Schema

NAME = re.compile(r"[\w.-]+")
MAX_NAME = 256

_NO_PUNCTUATION = str.maketrans("", "", "._-")


class Declared(dict[str, Any]):
    """A request's tools: their schemas, by name."""

    def __init__(self, tools: Mapping[str, Any]) -> None:
        super().__init__(tools)
        self._schemas: dict[str, Schema] = {}

    def schema(self, name: str) -> Schema:
        """A tool's calls share one, since it remembers what it has worked out."""
        if name not in self._schemas:
            self._schemas[name] = Schema(self.get(name))
        return self._schemas[name]

    @cached_property
    def by_letters(self) -> dict[str, str]:
        """The first name that each spelling without punctuation stands for."""
        return {name.translate(_NO_PUNCTUATION): name for name in reversed(self)}


def resolve(written: str, namespace: str, tools: Declared) -> str:
    """The name of the tool that `written` stands for, declared or not, or "" if it is no name."""
    if len(written) > MAX_NAME:
        return ""
    own = written.removeprefix(f"{namespace}.")
    half = own[: len(own) // 2]
    if own == f"{half}.{half}" and half in tools and own not in tools:
        return half  # Muse's prompt shows a tool as a namespace of its own.
    if not namespace or not written.startswith(namespace):
        return written
    name = written.removeprefix(f"{namespace}.")
    if written in tools and name not in tools:
        return written
    return name if name != written else _from_id(written.removeprefix(namespace), tools) or written


def _from_id(mangled: str, tools: Declared) -> str:
    """Models copy the ids in their history, where a client may have made `_ping_2` of `.ping:2`."""
    for spelling in (re.sub(r"[_-][0-9]+$", "", mangled), mangled, mangled.rstrip("0123456789")):
        if name := tools.by_letters.get(spelling.translate(_NO_PUNCTUATION)):
            return name
    return ""
