"""What a dialect provides. Keys, limits, failover and records are the gateway's, and the same for all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError
from hosting.gateway.reply import Reply
from inference.events import Step
from inference.jobs import Input, Sampling

Json = dict[str, Any]


class Writer(ABC):
    """Turns one reply's events into frames: `start`, `write` for each step, then `end` or `fail`.

    Frames are the Structs that the view names in its Operation, so OpenAPI describes what is really sent.
    """

    sse_trailer = b""
    in_lines = False  # Over HTTP its frames are lines of JSON, and not server-sent events.

    def __init__(self, reply: Reply) -> None:
        self.reply = reply

    @abstractmethod
    def start(self) -> list[Struct]: ...

    @abstractmethod
    def write(self, step: Step) -> list[Struct]: ...

    @abstractmethod
    def keep_alive(self) -> list[Struct]:
        """Frames that add nothing. Not SSE comments, which some clients do not count as a sign of life."""

    @abstractmethod
    def end(self) -> list[Struct]: ...

    @abstractmethod
    def fail(self, error: ApiError) -> list[Struct]: ...

    @abstractmethod
    def whole(self) -> Struct:
        """The body of an unstreamed reply."""

    def absorb(self, steps: Iterable[Step]) -> None:  # noqa: B027 (optional)
        """Called in place of `write` when the reply is not streamed."""

    def streams_error(self, error: ApiError) -> bool:
        """Whether to open a stream just to `fail` it, where an HTTP status could still tell the error."""
        return False

    # These three are for a dialect that stores its replies.

    def store_at_admission(self) -> None:  # noqa: B027 (optional)
        """Called on a database thread, in the transaction that saves the record."""

    async def opening(self) -> None:  # noqa: B027 (optional)
        """Called before a stream's first frames, unless they are also its last."""

    async def settle(self, error: ApiError | None, *, cancelled: bool) -> None:  # noqa: B027 (optional)
        """Called after the last step, however the reply ended. The client sees no end until it returns."""


@dataclass(frozen=True, kw_only=True)
class ValidRequest:
    """What a dialect has read, and is not yet admitted. Its fields mean what a Job's do."""

    model: str
    input: Input
    sampling: Sampling
    writer: Callable[[Reply], Writer]
    stream: bool = False
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    choices: int = 1
    top_logprobs: int | None = None
    prediction: str = ""
    count_only: bool = False
    echo: bool = False
    service_tier: str | None = None  # As the client named it.
    notes: tuple[str, ...] = ()  # For the record.
    upload_bytes: int = 0  # Of its files, some of which admission may have fetched from the database.


class Dialect(ABC):
    name: str  # As records show it.
    id_prefix: str
    params: Mapping[str, str] = {}  # Its own names for the chat fields that a runner's errors name.

    @abstractmethod
    def read(self, body: Json, caller: Caller) -> ValidRequest:
        """Validate a request, or raise ApiError. It runs on a thread, and may use the database."""

    def wording(self, error: ApiError) -> str:
        """An error's message as this API's clients see it, which is what they will search the records for."""
        return error.message

    def reads_stored_data(self, body: Json) -> bool:
        """Whether `read` will fetch data of any size. The body is not validated yet."""
        return False
