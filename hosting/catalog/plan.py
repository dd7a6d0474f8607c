"""What has been decided about one model: where it stays loaded, and which version and files are served.

A plan is stored on its model's row, and is written only under `lock_edits`. Gateways hand down what it says
and decide nothing else, so they cannot disagree.
"""

from typing import Any

from msgspec import Struct


class Change(Struct, frozen=True, omit_defaults=True):
    """An edit that needs another load. The row holds what is to be, and this what still serves."""

    old: dict[str, Any]  # The model's VERSION_FIELDS before the edit.
    hosts: tuple[str, ...] = ()  # Those that have been told to try the new version.
    old_hosts: tuple[str, ...] = ()  # Those that have the old one loaded.
    error: str = ""  # Why it is not going on.
    failed: bool = False  # The new version was tried and would not serve. Only an admin starts it again.


class Plan(Struct, frozen=True, omit_defaults=True):
    change: Change | None = None

    # For a model with replicas.
    copies: tuple[str, ...] = ()  # The hosts that keep it loaded.
    complete: bool = False  # They are as many as were asked for, and all are ready.
    shortfall: str = ""  # Why they are too few, or why a split model's group is incomplete.

    # The rest is known of this version, and is forgotten when another is served.
    version: str = ""
    has_loaded: bool = False
    cannot_be_served: bool = False  # Hosts are at work, but each lacks it or has failed to load it.
    weights_bytes: int = 0
    # For a model from a folder, in a fleet: the files that are served, and those that each worker last had.
    revision: str = ""
    revisions: dict[str, str] = {}

    @property
    def differing(self) -> list[str]:
        """The workers that get no requests for the model, since their files are not those that are served."""
        return sorted(name for name, revision in self.revisions.items() if revision != self.revision)

    def of_version(self, version: str) -> "Plan":
        return self if version == self.version else Plan(self.change, self.copies, version=version)
