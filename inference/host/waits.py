"""Tells jobs what they wait for until a runner with a loaded model has them. From then on the runner does."""

from collections.abc import Collection, Sequence

from inference.events import Event, Started, WaitCause, Waiting
from inference.status import ModelState

_CAUSES: dict[ModelState, WaitCause] = {"downloading": "download", "waiting": "memory"}


class Waits:
    def __init__(self) -> None:
        self._told: dict[str, WaitCause] = {}  # By ticket.

    def changes(
        self, held: Collection[str], fed: Collection[str], state: ModelState, *, held_back: bool
    ) -> list[Event]:
        """The runner has the jobs that are `fed`. It is `held_back` if another model needs its memory."""
        causes: dict[str, WaitCause]
        if state == "ready":
            causes = dict.fromkeys(held if held_back else (), "memory")
        else:
            causes = dict.fromkeys([*held, *fed], _CAUSES.get(state, "loading"))
        told, self._told = self._told, causes
        changed = (ticket for ticket in told | causes if told.get(ticket) != causes.get(ticket))
        return [Waiting(ticket, causes.get(ticket)) for ticket in changed if ticket in held or ticket in fed]

    def note(self, events: Sequence[Event]) -> None:
        """What the runner has said of a job is newer than the end of its wait here."""
        for event in events if self._told else ():
            if isinstance(event, Started | Waiting):
                self._told.pop(event.ticket, None)
