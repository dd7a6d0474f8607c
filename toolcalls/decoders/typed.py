"""Gives an untyped value the type that its schema asks for.

Between tags, `42` may be a number or a string, and only the schema can say which. A value that can only be a
string streams at once. Any other is first read as a scalar or a container, by a reader of its own. If that
fails, or gives a type that the schema does not allow, the reader is rewound and the same text becomes a
string.
"""

from toolcalls.call import Outcome, Target
from toolcalls.decoders.literal import Literal
from toolcalls.decoders.spellings import JSON_SCALAR, PYTHON_CONSTANTS, RESPELT, WORD, respelt, scalar_types
from toolcalls.decoders.strings import escape
from toolcalls.format import Notation
from toolcalls.reader import Pipe, Step, TextReader

# An array or object is held back, since it stays a string if it turns out not to be one. Once this much of it
# has been well formed, it is believed and streams.
BELIEVED_AFTER = 512

_CONTAINERS = {"[": "array", "{": "object"}


class TypedValue:
    """Takes a value's text through `write`, and writes it to the target as JSON."""

    def __init__(
        self, target: Target, types: frozenset[str], nulls: tuple[str, ...] = ("null",), python: bool = False
    ) -> None:
        self._target = target
        self._types = types
        self._nulls = nulls
        self._python = python
        self._may_be_string = "string" in types
        self._is_string = False
        self._delimited = False
        self._slips: dict[str, None] = {}
        self._held: list[str] | None = []  # None once the container is believed.
        self._held_length = 0
        if types == {"string"}:
            self._start_string()
        else:
            self._pipe = Pipe(self._read)

    def write(self, text: str) -> None:
        if self._is_string:
            self._target.write(escape(text))
        else:
            self._pipe.write(text)

    def close(self, delimited: bool, cut: bool) -> Outcome:
        """Ends the value: at markup if `delimited`, and otherwise with the output."""
        self._delimited = delimited
        outcome = None if self._is_string else self._pipe.close(cut and not delimited)
        if outcome is not None:
            for slip in self._slips:
                self._target.repair(slip)
            return outcome
        if not delimited:
            return Outcome.CUT
        self._target.write('"')
        return Outcome.COMPLETE

    def _start_string(self) -> None:
        self._is_string = True
        self._target.write('"')

    def _read(self, reader: TextReader) -> Step[Outcome | None]:
        """Reads the value as any other type, or else starts it as a string and returns None."""
        yield from reader.space()
        is_container = _CONTAINERS.get((yield from reader.peek())) in self._types
        outcome = yield from (self._container(reader) if is_container else self._scalar(reader))
        if outcome is None:
            self._start_string()
            reader.rewind(0)
            yield from reader.rest(self.write)
        return outcome

    def _scalar(self, reader: TextReader) -> Step[Outcome | None]:
        word = yield from reader.span(WORD)
        if not self._may_be_string:
            yield from reader.space()
        scalar = PYTHON_CONSTANTS.get(word, word)
        if not JSON_SCALAR.fullmatch(scalar):
            scalar = respelt(word, self._types)
        if (yield from reader.peek()) or not scalar:
            return None
        # Where a string would do as well, only the format's own spelling means anything else.
        if self._may_be_string and (
            reader.since(0) != word or (scalar == "null" and word not in self._nulls)
        ):
            return None
        if not scalar_types(scalar) & self._types:
            return None
        if scalar != word and word not in PYTHON_CONSTANTS:
            self._slips[RESPELT] = None
        elif scalar != word and not self._python:
            self._slips["a Python literal"] = None
        self._target.write(scalar)
        return Outcome.COMPLETE

    def _container(self, reader: TextReader) -> Step[Outcome | None]:
        def write(text: str) -> None:
            if self._held is None:
                self._target.write(text)
            elif not literal.malformed:
                self._held.append(text)
                self._held_length += len(text)
                if self._held_length >= BELIEVED_AFTER and not self._may_be_string:
                    self._believe()

        target = Target(write, self._slips.setdefault, self._target.schema)
        literal = Literal(reader, Notation(python=self._python), target, ())
        outcome = yield from literal.read()
        yield from reader.space()
        has_more = bool((yield from reader.peek()))
        if self._held is None:
            yield from reader.rest(self._target.write)
            return Outcome.MALFORMED if has_more else outcome
        fits = outcome is Outcome.COMPLETE or (outcome is Outcome.CUT and not self._delimited)
        if has_more or literal.malformed or not fits or (self._may_be_string and self._slips):
            return None
        self._believe()
        return outcome

    def _believe(self) -> None:
        self._target.write("".join(self._held or ()))
        self._held = None
