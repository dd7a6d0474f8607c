"""A call in progress: where decoders write, and what judges the result."""

from dataclasses import dataclass, field
from enum import Enum, auto

from toolcalls.events import FailureKind
from toolcalls.format import Tools
from toolcalls.output import Output
from toolcalls.reader import Sink, TextReader
from toolcalls.schema import Schema


class Outcome(Enum):
    """How a value, or a call's arguments, ended."""

    COMPLETE = auto()
    CUT = auto()
    MALFORMED = auto()


@dataclass(frozen=True)
class Target:
    """Takes a decoder's JSON text, and a description of each slip that it repairs."""

    write: Sink
    repair: Sink
    schema: Schema = field(default_factory=lambda: Schema(None))  # Says which words are keys.


class Call:
    """Making one announces it to the client."""

    def __init__(self, name: str, position: int, tools: Tools, reader: TextReader, output: Output) -> None:
        self.schema = Schema(tools.get(name))
        self.target = Target(self.write, self.repair, self.schema)
        self._reader = reader
        self._output = output
        self._position = position
        self._arguments: list[str] = []
        self._repairs: set[str] = set()
        self._strays: list[str] = []
        interrupts_reasoning = output.in_reasoning
        output.call(name)
        if interrupts_reasoning:
            self.repair("a call inside the reasoning", position)
        if name not in tools:
            output.failure(FailureKind.UNDECLARED_NAME, position, f"no tool is named {name}")

    def write(self, text: str) -> None:
        self._arguments.append(text)
        self._output.arguments(text)

    def repair(self, slip: str, position: int | None = None) -> None:
        """Records a slip, the first time that this call makes it."""
        if slip not in self._repairs:
            self._repairs.add(slip)
            where = self._reader.position if position is None else position
            self._output.failure(FailureKind.REPAIRED, where, slip)

    def stray(self, text: str) -> None:
        """Keeps text that stood inside the call but is no argument. It becomes content after the call."""
        self._strays.append(text)

    def end(self, outcome: Outcome) -> None:
        fail, here = self._output.failure, self._reader.position
        self._output.unsound_calls += outcome is not Outcome.COMPLETE or bool(self._strays)
        if outcome is Outcome.CUT:
            self._output.cut_call(here)
        elif outcome is Outcome.MALFORMED:
            fail(FailureKind.MALFORMED_ARGUMENTS, self._position, "the arguments are not a JSON object")
        elif violation := self.schema.violation("".join(self._arguments)):
            fail(FailureKind.SCHEMA_VIOLATION, self._position, violation)
        if self._strays:
            fail(FailureKind.NAMELESS_MARKUP, self._position, "the call holds text that is no argument")
            self._output.text(" ".join(self._strays))
