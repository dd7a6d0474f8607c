"""What the parser reports. No event holds empty text, and none is ever taken back."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Content:
    """Text for the user."""

    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """Text that the model wrote for itself."""

    text: str


@dataclass(frozen=True, slots=True)
class CallStart:
    """A call's name has been read. Calls are numbered from 0, and never overlap."""

    index: int
    name: str


@dataclass(frozen=True, slots=True)
class CallArguments:
    """The next piece of a call's arguments, which add up to a JSON object unless a failure says otherwise."""

    index: int
    text: str


class FailureKind(StrEnum):
    REPAIRED = "repaired"  # A slip with one clear meaning was put right.
    CUT_CALL = "cut_call"  # The output ended inside the arguments, which stay unclosed.
    MALFORMED_ARGUMENTS = "malformed_arguments"  # They were passed on as written, or left unclosed.
    UNDECLARED_NAME = "undeclared_name"
    SCHEMA_VIOLATION = "schema_violation"
    NAMELESS_MARKUP = "nameless_markup"  # It was passed on as text.


@dataclass(frozen=True, slots=True)
class Failure:
    """The model strayed from its format, `position` characters into its output. Parsing goes on."""

    kind: FailureKind
    position: int
    detail: str


Event = Content | Reasoning | CallStart | CallArguments | Failure
