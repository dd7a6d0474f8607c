"""What the desired state asks of one version of a model, and which of an admin's requests are still open.

An admin's every load or unload begins a new generation. A load is open until one has ended in its generation,
and an unload for as long as the runner is from an earlier one.
"""

from inference.desired import DesiredModel, Residency


class Orders:
    """Its properties are safe to read from any thread."""

    def __init__(self) -> None:
        self.desired: DesiredModel | None = None  # None: not registered, as far as this host has heard.
        self.is_outdated = False  # A desired state has come that does not list it.
        self.was_listed = False
        self.launched_in = 0  # The generation in which the runner was started.
        self._warmed_in: int | None = None  # The latest generation in which a load succeeded or failed.

    def take(self, desired: DesiredModel | None) -> bool:
        """Returns whether it begins a new generation."""
        before, self.desired = self.generation, desired
        # A job can bring a new spec before any desired state does, so this is judged only when one comes.
        self.is_outdated = desired is None
        self.was_listed |= desired is not None
        return self.generation > before

    def note_launch(self) -> None:
        self.launched_in, self.is_outdated = self.generation, False

    def note_load_ended(self) -> None:
        if self.desired:
            self._warmed_in = self.generation

    @property
    def generation(self) -> int:
        return desired.generation if (desired := self.desired) else 0

    @property
    def residency(self) -> Residency | None:
        return desired.residency if (desired := self.desired) else None

    @property
    def is_warming(self) -> bool:
        return self.residency == "warm" and self._warmed_in != self.generation

    @property
    def is_unloading(self) -> bool:
        desired = self.desired
        return desired is not None and desired.unload_older and self.launched_in < desired.generation

    @property
    def is_dismissed(self) -> bool:
        """Whether the desired state wants its runner gone, so that one that dies is not replaced."""
        return self.is_outdated or self.is_unloading
