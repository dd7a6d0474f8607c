"""The terms in which a format is described. The formats themselves are in `families`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Tools = Mapping[str, Any]  # The JSON schema of each tool's parameters, by the tool's name.
ParseBlock = Callable[[str, Tools], list[tuple[str, dict[str, Any]]]]


@dataclass(frozen=True)
class Notation:
    """Arguments as one bracketed literal: JSON, or a relative of it."""

    python: bool = False  # Round brackets, `=`, Python's strings and constants are its own, not slips.
    bare_keys: bool = False
    raw_quote: str = ""  # Encloses a string in which nothing is escaped.


@dataclass(frozen=True)
class Tags:
    """Arguments as untyped text between tags, which takes its type from the tool's schema."""

    key_opener: str
    key_closer: str
    value_opener: str
    value_closer: str
    padding: str = ""  # Stands at each end of a value, and is no part of it.
    nulls: tuple[str, ...] = ("null",)  # How the format's template writes null.


@dataclass(frozen=True)
class Envelope:
    """Name and arguments together in one JSON object."""

    arguments_key: str = "arguments"


@dataclass(frozen=True)
class Syntax:
    """One way to write one call.

    `head` is the text before the arguments. In it, NAME stands for the tool's name, ID for a word to
    ignore, and a space for any whitespace or none. An envelope holds its own name and has no head.
    """

    head: str
    arguments: Notation | Tags | Envelope
    closer: str = ""
    followed_by: tuple[str, ...] = ()  # One of these must come after the head, if any are given.
    declared_only: bool = False  # It looks so much like prose that only a declared name will do.
    keyword: str = ""  # A word that is no name here, unless a tool has it.

    @cached_property
    def parts(self) -> tuple[str, ...]:
        return tuple(filter(None, re.split("(NAME|ID| )", self.head)))


@dataclass(frozen=True)
class Format:
    """How a family of models writes reasoning and calls. A marker that it lacks is the empty string."""

    name: str
    opener: str = ""  # Opens a block of one call or more, which may be a list in square brackets.
    closer: str = ""
    calls: tuple[Syntax, ...] = ()  # What belongs in a block, in the order in which it is tried.
    drift: tuple[Syntax, ...] = ()  # What else models put there.
    unmarked: tuple[Syntax, ...] = ()  # What is a call anywhere, with no opener, if its name is declared.
    leading: tuple[Syntax, ...] = ()  # The same, but only at the start of the reply or after a call.
    namespace: str = ""  # Precedes a tool's name, with a dot.
    reasoning_opener: str = ""
    reasoning_label: str = ""  # A word that follows the reasoning's opener.
    reasoning_closer: str = ""
    channels: bool = False  # The reply is a series of Harmony messages.
    inner_markers: tuple[str, ...] = ()  # The markers that stand inside heads and arguments.
    parse_block: ParseBlock | None = None  # Reads a whole block, in place of any syntax.

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The markers that end a call or a block."""
        syntaxes = (*self.calls, *self.drift, *self.unmarked)
        return _distinct(*(syntax.closer for syntax in syntaxes), self.closer)

    @cached_property
    def starts(self) -> tuple[str, ...]:
        """The markers that start a block or a call."""
        return _distinct(self.opener, *(call.parts[0] for call in self.calls if call.head.startswith("<")))

    @cached_property
    def boundaries(self) -> tuple[str, ...]:
        """The markers that cannot be part of a call's arguments, except inside a value."""
        return self.closers + (self.inner_markers if self.channels else self.starts)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every marker of the format."""
        closers = (syntax.closer for syntax in self.calls)
        reasoning = () if self.channels else (self.reasoning_opener, self.reasoning_closer)
        return _distinct(self.opener, self.closer, *closers, *self.inner_markers, *reasoning)


def buffering_format(
    name: str, opener: str, closer: str, parse: ParseBlock, reasoning: tuple[str, str] | None = None
) -> Format:
    """A format whose blocks are held back until they end, and then read by `parse(text, tools)`.

    With no `closer`, a block ends at the next opener or with the output. If `parse` raises or finds no
    call, the block is ordinary text.
    """
    if not opener:
        raise ValueError(f"The format {name!r} needs an opener: without one, no call can be found.")
    reasoning_opener, reasoning_closer = reasoning or ("", "")
    return Format(
        name,
        opener,
        closer,
        reasoning_opener=reasoning_opener,
        reasoning_closer=reasoning_closer,
        parse_block=parse,
    )


def _distinct(*markers: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, markers)))
