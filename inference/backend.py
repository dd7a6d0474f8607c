"""The seam between a gateway and whatever generates for it: its own Host, or a Fleet of workers."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from inference.desired import Placement
from inference.events import Event
from inference.jobs import Job
from inference.status import HostStatus

Deliver = Callable[[Sequence[Event]], None]


class Backend(Protocol):
    """Lives on one event loop, and no method blocks it."""

    async def start(self, deliver: Deliver) -> None:
        """Begin. `deliver` is called on the loop with events as they come, never from within `submit`."""

    def submit(self, job: Job, avoid: Collection[str] = ()) -> str:
        """Hand the job to a host not named in `avoid` and return its name, or raise JobError.

        Unless it is cancelled, the attempt always ends with one of LAST_EVENTS, whichever process dies.
        Its events come in order, once each, and with none missing before that ending.
        """

    def cancel(self, ticket: str) -> None:
        """Stop an attempt, if it is still going."""

    def set_placement(self, placement: Placement) -> None:
        """Say what each host should hold, from now on."""

    def set_drained(self, names: frozenset[str]) -> None:
        """Say which hosts get no new jobs. Safe to call from any thread."""

    def hosts(self) -> list[HostStatus]:
        """The live hosts, as last heard of. Safe to call from any thread."""

    def trouble(self) -> str | None:
        """Why no host can be reached, if that is so, in words meant for anybody."""

    async def close(self) -> None:
        """Stop, and leave no process or key behind."""
