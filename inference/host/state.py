"""What a host means to do with a model's runner, and how that changes.

This is the host's intent. How far a runner has come with its load is the runner's own report, `ModelState`.
A runner is never stopped under its jobs for either of the two reasons here: it goes once it has none.
"""

from enum import Enum, auto


class State(Enum):
    ABSENT = auto()  # It has no runner.
    KEPT = auto()  # Its runner stays until it has long been idle, or another model needs the memory.
    OUTDATED = auto()  # Its runner has a registration that has since changed or gone.
    UNLOADING = auto()  # An admin has asked for its runner to go.

    def after(self, change: "Change") -> "State":
        return _TRANSITIONS[self].get(change, self)


class Change(Enum):
    LAUNCHED = auto()
    RETIRED = auto()  # Stopped, crashed or failed to load.
    CATALOG_DIFFERS = auto()
    CATALOG_AGREES = auto()
    LOAD_ASKED = auto()
    UNLOAD_ASKED = auto()


# A change that is not listed leaves the state as it is.
_TRANSITIONS = {
    State.ABSENT: {Change.LAUNCHED: State.KEPT},
    State.KEPT: {
        Change.RETIRED: State.ABSENT,
        Change.CATALOG_DIFFERS: State.OUTDATED,
        Change.UNLOAD_ASKED: State.UNLOADING,
    },
    State.OUTDATED: {
        Change.RETIRED: State.ABSENT,
        Change.CATALOG_AGREES: State.KEPT,
        Change.UNLOAD_ASKED: State.UNLOADING,
    },
    State.UNLOADING: {Change.RETIRED: State.ABSENT, Change.LOAD_ASKED: State.KEPT},
}
