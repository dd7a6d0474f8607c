"""What the dialects that embed and rerank share: truncation, and a reply that is never streamed."""

import struct
from typing import Annotated

from msgspec import Meta, Struct

from hosting.core.errors import ApiError, invalid
from hosting.gateway.dialect import Writer
from inference.events import Output, Step
from inference.jobs import Sampling, Truncation

NO_SAMPLING = Sampling(seed=0)

Truncate = Annotated[
    bool | str, Meta(description="For a text that is too long: true or `end`, `start`, or false or `none`.")
]
_TRUNCATIONS: dict[bool | str, Truncation] = {
    True: "end",
    False: "none",
    "end": "end",
    "start": "start",
    "none": "none",
}


def truncation(given: bool | str | None, default: Truncation) -> Truncation:
    if given is None:
        return default
    if found := _TRUNCATIONS.get(given.strip().lower() if isinstance(given, str) else given):
        return found
    raise invalid("truncate", '`truncate` must be true, false, "end", "start" or "none".')


def floats(output: Output) -> tuple[float, ...]:
    return struct.unpack(f"<{len(output.values) // 4}f", output.values)


class WholeWriter(Writer):
    """Has no frames: `whole` is all of its reply."""

    def start(self) -> list[Struct]:
        return []

    def write(self, step: Step) -> list[Struct]:
        return []

    def keep_alive(self) -> list[Struct]:
        return []

    def end(self) -> list[Struct]:
        return []

    def fail(self, error: ApiError) -> list[Struct]:
        return []
