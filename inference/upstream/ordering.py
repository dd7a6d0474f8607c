"""Puts one choice's text and calls in the order that events promise.

A service numbers its calls, and may interleave their pieces with each other and with text. Events have no
such numbers: arguments belong to the latest call, and anything else ends it. So the reply is a queue of runs.
Only the first is passed on as it comes, and a call gives way to the next run only once its arguments are
whole.
"""

import secrets
from collections import deque
from dataclasses import dataclass, field

import msgspec

from inference.events import CallArguments, CallStart, Content, Part, Reasoning
from inference.upstream.shapes import CallDelta, Function

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


def is_object(text: str) -> bool:
    try:
        return _OBJECT.decode(text) is not None
    except (ValueError, RecursionError):
        return False


@dataclass
class _Call:
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    sent: int | None = None  # How many of the pieces. None until its start has been sent.
    judged: int = 0  # How many pieces it had when `was_whole` was last worked out.
    was_whole: bool = False
    is_closed: bool = False

    def is_whole(self) -> bool:
        fresh, self.judged = self.pieces[self.judged :], len(self.pieces)
        if text := "".join(fresh).strip():
            self.was_whole = text.endswith("}") and is_object("".join(self.pieces))
        return self.was_whole

    def gives_way_to(self, delta: CallDelta, name: str, piece: str) -> bool:
        """Some services give every call the same index or id, or none. Others repeat a name in each piece."""
        if delta.id != self.id if delta.id and self.id else delta.index is None:
            return True
        return (name != self.name or bool(piece.strip())) and self.is_whole()


class Ordering:
    def __init__(self) -> None:
        self._runs: deque[_Call | Content | Reasoning] = deque()
        self._calls: dict[int | None, _Call] = {}  # By the service's index.
        self._ids: set[str] = set()

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def add_text(self, part: Content | Reasoning) -> None:
        self._runs.append(part)

    def add_call(self, delta: CallDelta) -> str:
        """Returns the text that it added. Raises ValueError for more arguments after whole ones."""
        function, call = delta.function or Function(), self._calls.get(delta.index)
        arguments = function.arguments or ""
        piece = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        if not (function.name or piece or delta.id):
            return ""
        if call and call.id and delta.id == call.id and call.is_whole() and piece == "".join(call.pieces):
            return ""  # The last chunk of some services repeats the call.
        if call is None or (function.name and call.name and call.gives_way_to(delta, function.name, piece)):
            call = self._calls[delta.index] = _Call(delta.id or "")
            self._runs.append(call)
        if call.is_closed and piece.strip():
            raise ValueError("a call went on after its arguments were whole")
        if call.sent is None and function.name and function.name != call.name:
            call.name += function.name
        call.id = call.id or delta.id or ""
        call.pieces += [piece] if piece else []
        return (function.name or "") + piece

    def take(self, *, is_last: bool = False, is_cut: bool = False) -> list[Part]:
        """What can be passed on by now. Raises ValueError for a call that never got a name."""
        parts: list[Part] = []
        while self._runs:
            if not isinstance(run := self._runs[0], _Call):
                parts.append(run)
            else:
                if is_last and not (run.pieces or is_cut):
                    run.pieces.append("{}")
                if is_last and not (run.name or is_cut):
                    raise ValueError("a call has no name")
                if run.name and (run.pieces or is_last):
                    parts += self._unsent(run)
                if not (is_last or (len(self._runs) > 1 and run.name and run.is_whole())):
                    break
                run.is_closed = True
            self._runs.popleft()
        return parts

    def _unsent(self, call: _Call) -> list[Part]:
        parts: list[Part] = []
        if call.sent is None:
            is_usable = call.id and call.id not in self._ids
            self._ids.add(id := call.id if is_usable else f"call_{secrets.token_hex(12)}")
            parts.append(CallStart(id, call.name))
        text, call.sent = "".join(call.pieces[call.sent :]), len(call.pieces)
        return [*parts, CallArguments(text)] if text else parts
