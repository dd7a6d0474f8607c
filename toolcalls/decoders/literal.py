"""Rewrites one value in JSON, Python's or Gemma's notation as JSON.

Valid JSON comes out exactly as it went in. Slips with one clear meaning are repaired. From the first thing
that has none, the rest of the value is passed on as written.
"""

from enum import Enum, auto

from toolcalls.call import Outcome, Target
from toolcalls.decoders.scalars import Place, Scalars
from toolcalls.decoders.verbatim import pass_on
from toolcalls.format import Notation
from toolcalls.reader import END, WHITESPACE, Step, TextReader

MAX_DEPTH = 100

_CLOSERS = {"{": "}", "[": "]", "(": ")"}


class _Due(Enum):
    KEY = auto()
    COLON = auto()
    VALUE = auto()
    COMMA = auto()


class Literal:
    """Reads one value. Outside strings, any of `ends` stops it, unread.

    With `arguments`, the value is a call's arguments, so its outermost round brackets make an object.
    """

    def __init__(
        self,
        reader: TextReader,
        notation: Notation,
        target: Target,
        ends: tuple[str, ...],
        arguments: bool = False,
    ) -> None:
        self.malformed = False
        self._reader = reader
        self._notation = notation
        self._target = target
        self._ends = ends
        self._end_initials = {end[0] for end in ends}
        self._arguments = arguments
        self._open: list[tuple[str, str]] = []  # Each open bracket's closer, in the notation and in JSON.
        self._keys: dict[int, str] = {}  # The latest key at each depth, as written.
        self._at_key = Place(self._open, self._keys, is_key=True, in_arguments=arguments)
        self._at_value = self._at_key._replace(is_key=False)
        self._due = _Due.VALUE
        self._may_close = False  # True unless a key still awaits its value.
        self._held = ""  # A comma and whitespace, kept back until it is clear that something follows them.
        self._scalars = Scalars(reader, notation, target, ends, self._write)

    def read(self) -> Step[Outcome]:
        reader = self._reader
        while self._open or self._due is not _Due.COMMA:
            char = reader.next or (yield from reader.peek())
            if char in WHITESPACE:
                self._held += yield from reader.space()
                continue
            if not char or (char in self._end_initials and (yield from reader.at(*self._ends))):
                return self._stop_early(cut=reader.cut and not char)
            if not (yield from self._token(char)):
                self.malformed = True
                self._write("")
                closed = yield from pass_on(reader, self._target.write, self._ends, len(self._open))
                return Outcome.CUT if reader.cut and not closed else Outcome.MALFORMED
            if self._scalars.in_string:
                return Outcome.CUT
        return Outcome.COMPLETE

    def _token(self, char: str) -> Step[bool]:
        """Reads what starts with `char`. If that cannot stand here, reads nothing and returns False."""
        if char in "}])":
            return (yield from self._closing_bracket(char))
        if self._due is _Due.COMMA or self._due is _Due.COLON:
            return self._punctuation(char) or (yield from self._missing_comma(self._at_value))
        place = self._at_key if self._due is _Due.KEY else self._at_value
        if char in _CLOSERS and not (yield from self._scalars.lacks_opener(place)):
            return (yield from self._opening_bracket(char))
        start = self._reader.position
        if not (yield from self._scalars.read(char, place)):
            return False
        if place.is_key:
            self._keys[len(self._open)] = self._reader.since(start)
        self._may_close = self._due is _Due.VALUE
        self._due = _Due.COMMA if self._may_close else _Due.COLON
        return True

    def _punctuation(self, char: str) -> bool:
        if self._due is _Due.COMMA and char == ",":
            self._held += char
            self._due = _Due.KEY if self._open[-1][1] == "}" else _Due.VALUE
        elif self._due is _Due.COLON and (char == ":" or (char == "=" and self._notation.bare_keys)):
            self._write(":")
            self._due = _Due.VALUE
        else:
            return False
        self._reader.skip(char)
        return True

    def _missing_comma(self, place: Place) -> Step[bool]:
        if self._due is not _Due.COMMA or not (yield from self._scalars.key_follows(place)):
            return False
        self._target.repair("a missing comma")
        self._held, self._due = "," + self._held, _Due.KEY
        return True

    def _opening_bracket(self, char: str) -> Step[bool]:
        if self._due is _Due.KEY or len(self._open) == MAX_DEPTH:
            return False
        if char == "(" and not self._notation.python:
            self._target.repair("round brackets")
        self._reader.skip(char)
        is_arguments = self._arguments and not self._open
        is_object = char != "[" if is_arguments else char == "{" and not (yield from self._is_set())
        self._scalars.has_plain_quotes = False
        self._write("{" if is_object else "[")
        self._open.append((_CLOSERS[char], "}" if is_object else "]"))
        self._due = _Due.KEY if is_object else _Due.VALUE
        self._may_close = True
        return True

    def _is_set(self) -> Step[bool]:
        if self._notation.python and (yield from self._scalars.item_follows()):
            self._target.repair("a set")
            return True
        return False

    def _closing_bracket(self, char: str) -> Step[bool]:
        if not self._may_close:
            return False
        if not any(char == closer for closer, _ in reversed(self._open)):
            return (yield from self._foreign_bracket(char))
        while self._open[-1][0] != char:
            self._target.repair("a missing bracket")
            self._close()
        self._close()
        self._reader.skip(char)
        return True

    def _foreign_bracket(self, char: str) -> Step[bool]:
        """A bracket that matches none of ours closes them all, if the call ends with it."""
        reader, start = self._reader, self._reader.position
        reader.skip(char)
        is_last = (yield from reader.followed_by(*self._ends)) or (
            (yield from reader.followed_by(END)) and not reader.cut
        )
        reader.rewind(start)
        if is_last and self._ends:
            self._close_all()
        return not self._open

    def _stop_early(self, cut: bool) -> Outcome:
        after_value = self._due is _Due.COMMA or "," in self._held
        if not cut and self._may_close and (after_value or (self._arguments and len(self._open) == 1)):
            self._close_all()
            return Outcome.COMPLETE
        self._write("")
        return Outcome.CUT if cut else Outcome.MALFORMED

    def _close_all(self) -> None:
        self._target.repair("a missing bracket")
        # In Gemma's arrays, the marker that stops the arguments may stand in the place of a quote.
        awaits_item = self._notation.raw_quote and self._due is _Due.VALUE
        if self._scalars.gemma_strings.hold_marker or awaits_item:
            self._target.doubt("a marker stands among the values, and the call lacks a bracket")
        self._held = self._held.rstrip()
        while self._open:
            self._close()

    def _close(self) -> None:
        if "," in self._held:
            self._held = self._held.replace(",", "")
            if not self._notation.python:
                self._target.repair("a trailing comma")
        self._write(self._open.pop()[1])
        self._due = _Due.COMMA

    def _write(self, text: str) -> None:
        self._target.write(self._held + text)
        self._held = ""
