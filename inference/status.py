"""What runners and hosts say about themselves, for routing, the dashboard and metrics."""

from typing import Literal

from msgspec import Struct, field

from inference.version import PROTOCOL_VERSION

CRASH_MEMORY_SECONDS = 600

ModelState = Literal["starting", "downloading", "waiting", "loading", "ready", "failed"]


class ModelStatus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One model on one host. "waiting" is for memory; jobs are checked and queued meanwhile."""

    name: str
    state: ModelState
    error: str = ""
    downloaded_bytes: int = 0
    download_bytes: int = 0
    tool_format: str | None = None
    tool_warning: str = ""  # Says that the format could not read a call that the template wrote.
    context_length: int | None = None
    reasons: bool | None = None
    running: int = 0
    waiting: int = 0
    weights_bytes: int = 0  # An estimate until the model is ready.
    kv_bytes: int = 0  # Set aside for running sequences, padding included.
    cache_bytes: int = 0  # The prefix cache.
    flex_bytes: int = 0  # The part of `kv_bytes` that flex work holds, and would give up.
    token_bytes: int = 0  # What a further token of a long sequence takes. 0: not known.
    kind: str = ""  # One of `kinds.Kind`, once the runner has read the files.
    source: str = ""  # Of which that is so. After an edit, a runner of the old one may linger.
    # Why the runner will go once it has no jobs: an admin has asked, or its registration has changed or gone.
    unloading: bool = False
    outdated: bool = False


class HostStatus(Struct, frozen=True, kw_only=True):
    name: str
    version: str = ""  # Of Russet. Empty if the host has not said.
    protocol: int = PROTOCOL_VERSION
    instance: str = ""  # Differs at each start, whereas the name stays.
    memory_budget: int = 0
    memory_used: int = 0
    jobs: int = 0
    max_jobs: int = 0
    draining: bool = False
    models: tuple[ModelStatus, ...] = ()
    only_models: tuple[str, ...] = ()  # Empty: it serves every model.
    # Registered models whose folders it does not have. The admin API and stored statuses use the other name.
    missing_models: tuple[str, ...] = field(default=(), name="lacking")
    capabilities: tuple[str, ...] = ()  # See inference/capabilities.py.
    flex_jobs: int = 0  # Among `jobs`.
    drained: bool = False  # By an admin, whereas `draining` is for shutting down. The gateway fills it in.
    crashes: dict[str, int] = {}  # Of each model's runners, within CRASH_MEMORY_SECONDS.
    disk_bytes: int = 0  # Of the fuller of the disks that hold its data folder and downloads. 0: not known.
    disk_free_bytes: int = 0

    @property
    def takes_work(self) -> bool:
        return self.protocol == PROTOCOL_VERSION and not (self.draining or self.drained)
