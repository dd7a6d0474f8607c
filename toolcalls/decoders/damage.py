"""Recognises what a damaged marker leaves in a value.

Where nothing in a value is escaped, a marker in it may be data, or the remains of the call's own markup. A
value that has swallowed the next argument is still a valid string, so no schema would reject it. The decoders
put these questions to a value once it has ended, and keep the call from running if the answer is yes.
"""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

LIKENESS = 0.7  # At which a text is a misspelling: `param` is one of `parameter`, and `p` is none.

_BRACKET = re.compile(r"[<>|｜\[\]]")
_SHORTEST_PIECE = 5
_LONGEST_TAG = 64


def resembles(text: str, proper: str) -> bool:
    matcher = SequenceMatcher(None, text.lower(), proper.lower())
    return matcher.real_quick_ratio() >= LIKENESS and matcher.ratio() >= LIKENESS


def holds_marker(text: str, markers: Iterable[str]) -> bool:
    return any(map(text.__contains__, markers))


def starts_like_marker(text: str, markers: Iterable[str]) -> bool:
    start = text.lstrip()[:_LONGEST_TAG]
    tag = "".join(start.partition(">")[:2])
    return any(
        _is_like(start[: len(marker)], marker) or _is_like(tag, marker) or _spells_out(tag, marker)
        for marker in markers
    )


def ends_like_marker(text: str, markers: Iterable[str]) -> bool:
    end = text.rstrip()[-_LONGEST_TAG:]
    tag = "".join(end.rpartition("<")[1:])
    return any(_is_like(end[-len(marker) :], marker) or _spells_out(tag, marker) for marker in markers)


def without_markers(text: str, markers: Iterable[str]) -> str:
    for marker in sorted(markers, key=len, reverse=True):
        text = text.replace(marker, "")
    return text.strip()


def _spells_out(tag: str, marker: str) -> bool:
    """Whether the tag is the marker with more characters put into it."""
    rest = iter(tag)
    return tag[:1] == marker[0] and all(char in rest for char in marker)


def _is_like(text: str, marker: str) -> bool:
    """A marker's name is an ordinary word, so a bracket must come with it."""
    is_piece = len(text) >= _SHORTEST_PIECE and text in marker
    return bool(_BRACKET.search(text)) and (is_piece or resembles(text, marker))
