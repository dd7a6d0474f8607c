"""Writes a grammar in llguidance's dialect of Lark.

Its lexer is greedy and never backs up. So free text and the marker that ends it must be one terminal, and
`Lark.sequence` joins all neighbouring regular pieces for that reason. A marker that is a control token
is matched by its id, and no text can hold it.
"""

import itertools
import json
import re
from collections.abc import Iterable, Mapping

from inference.jobs import JsonSchema
from inference.runner.grammar.schemas.reduction import Unenforceable

# Enough for usual indentation. A weak model may spend a token on each character of it, at every gap.
WHITESPACE = r" {1,2}|\n\n?( {0,16}|\t{0,4})"
MAX_CHARACTERS = 2_000_000
_SPACES = r"\s+"


class Regular(str):
    """An expression that may be part of a terminal. Any other piece names a rule or a token."""


ANYTHING = Regular("/(?s:.*)/")
# llguidance sees at once that nothing lies outside this. For `ANYTHING`, which is only UTF-8, it would try
# each length that a string may have, and run out of fuel.
_ANY_BYTES = r"(~/[^\s\S]/)"
SPACE = Regular(f"/({WHITESPACE})?/")


def exactly(text: str) -> Regular:
    return Regular(json.dumps(text, ensure_ascii=False))


def one_of(options: Iterable[Regular]) -> Regular:
    return Regular(f"({' | '.join(options)})")


def text_without(markers: Iterable[Regular], *conditions: Regular) -> Regular:
    forbidden = list(markers)
    absent = [f"~({_ANY_BYTES} {one_of(forbidden)} {_ANY_BYTES})"] if forbidden else []
    return Regular(f"({' & '.join([ANYTHING, *conditions, *absent])})")


def json_options(*, strict: bool) -> JsonSchema:
    return {"x-guidance": {"whitespace_pattern": WHITESPACE, "lenient": not strict}}


class Lark:
    def __init__(self, control_ids: Mapping[str, int], markers: Iterable[str] = ()) -> None:
        """`control_ids` holds those of the format's markers that are tokens."""
        self._control_ids = control_ids
        longest_first = sorted(control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._space = re.compile(
            f"({'|'.join([*(re.escape(each) for each in markers if ' ' in each), _SPACES])})"
        )
        self._lines = ["%llguidance {}"]
        self._characters = 0
        self._numbers = itertools.count()
        self._terminals: dict[str, str] = {}

    def text(self, start: str) -> str:
        return "\n".join([*self._lines, f"start: {start}"])

    def name(self) -> str:
        return f"r{next(self._numbers)}"

    def define(self, name: str, alternatives: Iterable[str]) -> str:
        line = f"{name}: {' | '.join(alternatives)}"
        self._characters += len(line)
        if self._characters > MAX_CHARACTERS:
            raise Unenforceable(f"its grammar takes more than {MAX_CHARACTERS} characters")
        self._lines.append(line)
        return name

    def rule(self, *alternatives: str) -> str:
        return self.define(self.name(), alternatives)

    def json(self, schema: JsonSchema, *, strict: bool) -> str:
        return self.rule("%json " + json.dumps(schema | json_options(strict=strict)))

    def sequence(self, *pieces: str) -> str:
        joined: list[str] = []
        for is_regular, run in itertools.groupby(pieces, key=lambda piece: isinstance(piece, Regular)):
            expression = " ".join(run)
            joined.append(self._terminal(expression) if is_regular else expression)
        return " ".join(joined) or '""'

    def markup(self, text: str) -> list[str]:
        """Pieces for text that may hold control tokens."""
        parts = filter(None, self._control.split(text))
        return [
            f"<[{self._control_ids[part]}]>" if part in self._control_ids else exactly(part) for part in parts
        ]

    def loose_markup(self, text: str) -> list[str]:
        """The same, with any whitespace, or none, wherever the text has some outside a marker."""
        parts = self._space.split(text)
        return [piece for part in parts for piece in ([SPACE] if part.isspace() else self.markup(part))]

    def _terminal(self, expression: str) -> str:
        if expression not in self._terminals:
            self._terminals[expression] = self.define(self.name().upper(), [expression])
        return self._terminals[expression]
