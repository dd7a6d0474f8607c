"""The terms in which a format is described. The formats themselves are in `families`.

One description serves both directions. The parser reads it loosely, and takes any whitespace between markers.
Grammars and histories write the last of a format's `calls`, with the spacing that is stated here.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolcalls.reader import END

Tools = Mapping[str, Any]  # The JSON schema of each tool's parameters, by the tool's name.
ParseBlock = Callable[[str, Tools], list[tuple[str, dict[str, Any]]]]

GAP = "·"  # In a head, where whitespace is read but none is written.
SPACE = "␣"  # In a head, a space that is part of a marker, and must be there.
KEY = "KEY"  # Among what may follow a head: one of the tool's keys, which lacks its opener.


@dataclass(frozen=True)
class Notation:
    """Arguments as one bracketed literal: JSON, or a relative of it."""

    python: bool = False  # Round brackets, `=`, Python's strings and constants are its own, not slips.
    bare_keys: bool = False
    raw_quote: str = ""  # Encloses a string in which nothing is escaped.
    raw_end: str = ""  # The call's closer, which ends such a string if the reply ends there too.


@dataclass(frozen=True)
class Label:
    """An attribute after a key, in which the model says what type the value has."""

    attribute: str
    string: str = "string"
    other: str = ""  # Stands for every other type. With none, each has its name in JSON.

    def of(self, type: str) -> str:
        return self.string if type == "string" else self.other or type.replace("integer", "number")


@dataclass(frozen=True)
class Tags:
    """Arguments as untyped text between tags, which takes its type from the tool's schema."""

    key_opener: str
    key_closer: str
    value_opener: str
    value_closer: str
    padding: str = ""  # Stands at each end of a value, and is no part of it.
    nulls: tuple[str, ...] = ("null",)  # How the format's template writes null.
    python: bool = False  # The template writes values that are no strings as Python prints them.
    key_quote: str = ""
    label: Label | None = None
    verbatim: tuple[str, str] | None = None  # May enclose a string, in which no tag then counts.
    spacing: str = ""  # Is written between tags.

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Those around keys and values, with the key's opener first. A lone `>` is too common to count."""
        markers = (self.key_opener, self.key_closer, self.value_opener, self.value_closer)
        return tuple(marker for marker in markers if len(marker) > 1)

    @cached_property
    def opening_tag(self) -> str:
        """How any tag starts that a value's closer could close."""
        return self.value_opener or re.sub(r"( \w+)?=$", "", self.key_opener)


@dataclass(frozen=True)
class Elements:
    """Arguments as nested elements that are named after their keys, with `prefix` before each tag."""

    prefix: str
    item: str = "item"  # The name of an array's elements.

    @property
    def key_opener(self) -> str:
        return self.prefix


@dataclass(frozen=True)
class Envelope:
    """Name and arguments together in one JSON object."""

    arguments_key: str = "arguments"
    name_key: str = "name"
    id_key: str = ""  # Holds the call's number, ahead of the name.


@dataclass(frozen=True)
class Syntax:
    """One way to write one call.

    `head` is the text before the arguments. In it, NAME stands for the tool's name, in quotes or not, and ID
    for a word to ignore. A space or a GAP stands for any whitespace or none. An envelope holds its own name.
    """

    head: str
    arguments: Notation | Tags | Elements | Envelope
    closer: str = ""
    followed_by: tuple[str, ...] = ()  # One of these must come after the head, if any are given.
    declared_only: bool = False  # It looks so much like prose that only a declared name will do.
    keyword: str = ""  # A word that is no name here, unless a tool has it.
    starts_line: bool = False  # Within a sentence it is only mentioned.
    tail: str = ""  # Punctuation after the arguments, which unlike a closer may stand inside them too.
    closes_itself: bool = False  # It has no arguments, unless a key follows at once.
    name_alone: bool = False  # It is a call only of a tool that requires no argument.

    @cached_property
    def parts(self) -> tuple[str, ...]:
        head = self.head.replace(GAP, " ").replace('"NAME"', "NAME")
        return tuple(part.replace(SPACE, " ") for part in re.split("(NAME|ID| )", head) if part)


@dataclass(frozen=True)
class Listing:
    """What is written around calls, inside a block's markers."""

    start: str = ""
    end: str = ""
    separator: str = ""
    shared: bool = False  # One block holds all the calls. Otherwise the separator stands between blocks.
    bare: bool = False  # The block's markers are left out.


@dataclass(frozen=True)
class Frames:
    """Markers that enclose the answer or end the reply. In the middle of a sentence they are text."""

    answers: tuple[tuple[str, str], ...] = ()  # Openers, each with its closer.
    end: str = ""  # Is written last of all.
    strays: tuple[str, ...] = ()  # Never belong in an answer, but models write them before a call or EOS.
    # These are dropped unless they are quoted. One that ends in a colon goes on to list a citation's sources.
    asides: tuple[str, ...] = ()

    @cached_property
    def openers(self) -> tuple[str, ...]:
        return tuple(opener for opener, _ in self.answers)

    @cached_property
    def closers(self) -> tuple[str, ...]:
        return _distinct(*(closer for _, closer in self.answers), self.end)


@dataclass(frozen=True)
class Headers:
    """A reply as a series of messages. Each has the author, and then one of the other headers."""

    author: str
    reasoning: str
    preamble: str  # Text that calls follow.
    answer: str
    call: str  # Holds NAME.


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
    listing: Listing = Listing()
    frames: Frames = Frames()
    headers: Headers | None = None
    chains_envelopes: bool = False  # An envelope directly after another is a call.
    # Envelopes within one of these pairs are calls, if they are all the content.
    bare_wrappers: tuple[tuple[str, str], ...] = ()
    reasoning_cue: str = ""  # May follow the reasoning's opener at the end of a prompt.
    other_reasoning: tuple[str, str] = ("", "")  # A second pair of markers, which is read but never written.

    def opens_reasoning(self, prompt: str) -> bool:
        """Only the very end counts: anything earlier may have been typed by a user."""
        end = prompt.rstrip().removesuffix(self.reasoning_cue).rstrip()
        return bool(self.reasoning_opener) and end.endswith(self.reasoning_opener + self.reasoning_label)

    @property
    def reasoning_sign(self) -> str:
        """What the template of a model that reasons mentions. Apriel's asks only for the answer's opener."""
        return (
            self.reasoning_closer if self.reasoning_closer in self.frames.openers else self.reasoning_opener
        )

    @cached_property
    def names_alone(self) -> tuple[Syntax, ...]:
        """The heads of its calls, broken off after the name by a marker or by the end of the reply."""
        heads = (re.match('.*NAME"?(:ID)?', call.head) for call in self.calls)
        followers = (*self.boundaries, END)
        tags = (call.arguments for call in self.calls if isinstance(call.arguments, Tags | Elements))
        arguments = next(tags, None) or Notation()
        return tuple(
            Syntax(head + GAP, arguments, followed_by=followers, declared_only=True, name_alone=True)
            for head in _distinct(*(head[0] for head in heads if head), "NAME")
        )

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The markers that end a call or a block."""
        syntaxes = (*self.calls, *self.drift, *self.unmarked)
        return _distinct(*(syntax.closer for syntax in syntaxes), self.closer)

    @property
    def call_closer(self) -> str:
        """The marker that follows a call's arguments: its own closer, or else its block's."""
        return self.calls[-1].closer or self.closer

    @cached_property
    def starts(self) -> tuple[str, ...]:
        """The markers that start a block or a call."""
        firsts = (part for call in self.calls for part in call.parts[:1])
        return _distinct(self.opener, *(part for part in firsts if "<" in part))

    @cached_property
    def boundaries(self) -> tuple[str, ...]:
        """The markers that cannot be part of a call's arguments, except inside a value."""
        return self.closers + (self.inner_markers if self.channels else self.starts)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every marker of the format."""
        closers = (syntax.closer for syntax in self.calls)
        reasoning = () if self.channels else (self.reasoning_opener, self.reasoning_closer)
        frames = (*self.frames.openers, *self.frames.closers)
        return _distinct(self.opener, self.closer, *closers, *self.inner_markers, *reasoning, *frames)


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
