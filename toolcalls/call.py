"""A call in progress: where decoders write, and what judges the result."""

from enum import Enum, auto
from typing import NamedTuple

from toolcalls.events import FailureKind
from toolcalls.names import Declared
from toolcalls.output import Output
from toolcalls.reader import Sink, TextReader, discard
from toolcalls.schema import Schema
from toolcalls.wrappers import WRAPPERS, starts_wrapper, unwrap


class Outcome(Enum):
    """How a value, or a call's arguments, ended."""

    COMPLETE = auto()
    CUT = auto()
    MALFORMED = auto()


class Target(NamedTuple):
    """Takes a decoder's JSON text, and a description of each slip that it repairs."""

    write: Sink
    repair: Sink
    schema: Schema = Schema(None)  # Says which words are keys.
    doubt: Sink = discard  # Takes a reason why the call must not run.


class Call:
    """Making one announces it to the client."""

    def __init__(self, name: str, position: int, tools: Declared, reader: TextReader, output: Output) -> None:
        self.schema = tools.schema(name)
        self.target = Target(self.write, self.repair, self.schema, self.doubt)
        self.wrappers = WRAPPERS - self.schema.keys if name in tools else frozenset()
        self._reader = reader
        self._output = output
        self._position = position
        self._arguments: list[str] = []
        self._repairs: set[str] = set()
        self._strays: list[str] = []
        self._doubt = ""
        # Arguments are held while they may be wrapped, and from the first doubt on.
        self._held: list[str] | None = []
        self._is_wrapped: bool | None = None
        interrupts_reasoning = output.in_reasoning
        output.call(name)
        if interrupts_reasoning:
            self.repair("a call inside the reasoning", position)
        if name not in tools:
            output.failure(FailureKind.UNDECLARED_NAME, position, f"no tool is named {name}")

    def write(self, text: str) -> None:
        if self._held is None:
            self._arguments.append(text)
            self._output.arguments(text)
            return
        self._held.append(text)
        if self._is_wrapped is None:
            self._is_wrapped = starts_wrapper(held := "".join(self._held), self.wrappers)
            if self._is_wrapped is False:
                self._held = None
                self.write(held)

    def doubt(self, reason: str) -> None:
        """Keeps the call from running, since its arguments may not be those that the model meant.

        What has been sent cannot be taken back, so the arguments are left without their last brace.
        """
        self._doubt = self._doubt or reason
        self.hold()

    def hold(self) -> None:
        """Sends no more of the arguments until the call ends, so that it can still be doubted."""
        self._held, self._is_wrapped = self._held or [], self._is_wrapped or False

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
        held, self._held = "".join(self._held or ()), None
        if self._doubt and outcome is not Outcome.CUT:
            held, outcome = held.rstrip().removesuffix("}"), Outcome.MALFORMED
        elif self._is_wrapped and outcome is Outcome.COMPLETE and (inner := unwrap(held, self.schema)):
            self.repair("arguments inside a wrapper", self._position)
            held = inner
        self.write(held)
        self._output.unsound_calls += outcome is not Outcome.COMPLETE or bool(self._strays)
        if outcome is Outcome.CUT:
            self._output.cut_call(here)
        elif outcome is Outcome.MALFORMED:
            reason = self._doubt or "the arguments are not a JSON object"
            fail(FailureKind.MALFORMED_ARGUMENTS, self._position, reason)
        elif violation := self.schema.violation("".join(self._arguments)):
            fail(FailureKind.SCHEMA_VIOLATION, self._position, violation)
        if self._strays:
            fail(FailureKind.NAMELESS_MARKUP, self._position, "the call holds text that is no argument")
            self._output.text(" ".join(self._strays))
