"""Says where a request's time goes. Each moment belongs to one phase, so the phases add up to its duration.

The stage follows from the ordinary events: preparing, a slot, reading, writing. While a host says that the
request waits for something, that takes the stage's place. Whatever must be done again after a lost attempt
counts as failover, until the reply moves on. All times are the gateway's, so other clocks do not matter.
"""

from collections.abc import Callable

from inference.events import Accepted, Event, Outputs, Started, Step, Waiting


class Stopwatch:
    def __init__(self, elapsed_ms: Callable[[], float], *, flex: bool) -> None:
        self.elapsed_ms = elapsed_ms
        self._flex = flex
        self._totals: dict[str, float] = {}
        self._phase = self._stage = "preparing"
        self._since_ms = 0.0
        self._is_repeating = False

    def note(self, event: Event) -> None:
        if isinstance(event, Step):
            if self._phase != "writing":
                self._advance("writing")
        elif isinstance(event, Outputs):
            self._advance("reading")
        elif isinstance(event, Waiting):
            self._enter(event.cause or self._stage)
        elif isinstance(event, Started):
            self._stage = self._stage if self._is_repeating else "reading"
            self._enter(self._stage)
        elif isinstance(event, Accepted) and not self._is_repeating:
            was_waiting, self._stage = self._phase != self._stage, "slot"
            if not was_waiting:  # A prompt is checked while its model loads.
                self._enter(self._stage)

    def interrupt(self, phase: str, *, starts_afresh: bool = False) -> None:
        """The attempt has ended, and another will follow. This phase lasts until that has caught up."""
        self._is_repeating = not starts_afresh and (
            self._is_repeating or self._stage in ("reading", "writing")
        )
        self._stage = phase
        self._enter(phase)

    def stop(self, duration_ms: float) -> dict[str, float]:
        """The milliseconds of each phase that it has been in."""
        self._count(duration_ms)
        return {phase: round(ms, 1) for phase, ms in self._totals.items()}

    def _advance(self, stage: str) -> None:
        self._stage, self._is_repeating = stage, False
        self._enter(stage)

    def _enter(self, phase: str) -> None:
        if phase != self._phase:
            self._count(self.elapsed_ms())
            self._phase = phase

    def _count(self, now_ms: float) -> None:
        # Flex work is meant to wait, which says nothing about the need for slots or memory.
        phase = "flex" if self._flex and self._phase in ("slot", "memory", "paused") else self._phase
        self._totals[phase] = self._totals.get(phase, 0) + now_ms - self._since_ms
        self._since_ms = now_ms
