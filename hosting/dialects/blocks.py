"""Cuts a reply into the blocks of Responses and Messages: a run of reasoning, a run of text, or a call.

Steps bring bare pieces of text, while these APIs announce where each block starts and stops. So only the last
block is ever open: a piece of the same kind continues it, and any other closes it and opens the next. Each
block keeps its pieces, since its closing frames and the whole reply repeat them.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from hosting.gateway.dialect import Writer
from hosting.gateway.reply import Reply
from inference.events import CallArguments, CallStart, Content, Finish, ParserFailure, Reasoning, Step

Opener = Content | Reasoning | CallStart

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+("?)', re.DOTALL)  # The group is its closing quote, if it has one.


class Block:
    """Gives the frames of one block: `open`, `add` for each piece of its text, then `close`."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @abstractmethod
    def open(self) -> list[Struct]: ...

    @abstractmethod
    def add(self, piece: str) -> list[Struct]: ...

    @abstractmethod
    def close(self, *, cut: bool) -> list[Struct]:
        """`cut`: the token limit ended it, and not the model."""


BlockT = TypeVar("BlockT", bound=Block)


class BlockWriter(Writer, Generic[BlockT]):
    """Writes one choice. An unstreamed reply is made of the same blocks, with their frames thrown away."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self.blocks: list[BlockT] = []
        self._continued_by: type | None = None

    @property
    def finish(self) -> Finish | None:
        return self.reply.choices[0].finish

    @abstractmethod
    def new_block(self, opener: Opener, index: int) -> BlockT: ...

    def write(self, step: Step) -> list[Struct]:
        frames: list[Struct] = []
        for part in step.parts:
            if isinstance(part, ParserFailure):
                continue
            if not isinstance(part, CallArguments) and type(part) is not self._continued_by:
                frames += self._begin_block(part)
            if not isinstance(part, CallStart):
                self.blocks[-1].pieces.append(part.text)
                frames += self.blocks[-1].add(part.text)
        if step.finish and self.blocks:
            frames += self.blocks[-1].close(cut=step.finish.reason == "length")
        return frames

    def absorb(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.write(step)

    def _begin_block(self, opener: Opener) -> list[Struct]:
        frames = self.blocks[-1].close(cut=False) if self.blocks else []
        self.blocks.append(self.new_block(opener, len(self.blocks)))
        self._continued_by = CallArguments if isinstance(opener, CallStart) else type(opener)
        return frames + self.blocks[-1].open()


def is_json_object(arguments: str) -> bool:
    try:
        _OBJECT.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def is_unfinished(arguments: str) -> bool:
    """Whether the arguments break off inside a string or a bracket, whatever else is wrong with them."""
    outside_strings = _STRING.sub("", arguments)
    opened, closed = (sum(map(outside_strings.count, brackets)) for brackets in ("{[", "}])"))
    return not arguments or opened > closed or "" in _STRING.findall(arguments)
