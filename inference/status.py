"""What runners and hosts say about themselves, for routing, the dashboard and metrics."""

from typing import Literal

from msgspec import Struct, field

from inference.builds import Build
from inference.jobs import ModelSpec
from inference.version import PROTOCOL_VERSION

CRASH_MEMORY_SECONDS = 600

ModelState = Literal["starting", "downloading", "waiting", "loading", "ready", "failed"]


class ModelStatus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One version of a model on one host. "waiting" is for memory; jobs are checked and queued meanwhile."""

    name: str
    state: ModelState
    version: str = ""  # Of its spec.
    revision: str = ""  # Of the files that its runner has read.
    error: str = ""  # Why the last load failed. It stays while the next one is tried.
    downloaded_bytes: int = 0
    download_bytes: int = 0
    tool_format: str | None = None
    tool_warning: str = ""  # Says that the format could not read a call that the template wrote.
    context_length: int | None = None
    reasons: bool | None = None
    fills_gaps: bool | None = None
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
    spare: bool = False  # The model's replicas are elsewhere, so this copy takes only what they cannot.
    on_trial: bool = False  # It is a new version, which gets no requests yet.
    answered: bool = False  # It has passed that trial.
    share: str = ""  # Of a split model: the part that this host holds, such as "layers 1 to 24".
    base: str = ""  # Registrations with the same one share a runner. Empty if this one cannot.
    # The model whose status counts the base, the KV and the prefix cache that this one shares with it.
    shared_with: str = ""
    shared_bytes: int = 0  # The weights of that base, which are then not in `weights_bytes`.

    @property
    def all_weights_bytes(self) -> int:
        """What it would take on a host of its own."""
        return self.weights_bytes + self.shared_bytes


class Files(Struct, frozen=True, omit_defaults=True):
    """What a host's disk holds of one version of a model, loaded or not."""

    missing: bool = False  # A folder that it needs is not there.
    revision: str = ""  # Empty if the files are not all there, or cannot be read.
    weights_bytes: int = 0  # On disk, which is roughly what they take in memory.
    kind: str = ""  # One of `kinds.Kind`, if an admin has stated it or the files say it.
    commits: dict[str, str] = {}  # For each hub source that names no commit: the one that is downloaded.
    build: Build = Build()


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
    files: dict[str, Files] = {}  # By version, for each in its desired state that it has looked for.
    capabilities: tuple[str, ...] = ()  # See inference/capabilities.py.
    flex_jobs: int = 0  # Among `jobs`.
    drained: bool = False  # By an admin, whereas `draining` is for shutting down. The gateway fills it in.
    crashes: dict[str, int] = {}  # Of each model's runners, within CRASH_MEMORY_SECONDS.
    disk_bytes: int = 0  # Of the fuller of the disks that hold its data folder and downloads. 0: not known.
    disk_free_bytes: int = 0
    peer_address: str = ""  # At which other workers reach it. Workers with the same one share a machine.
    link_address: str = ""  # The one that it was given for the links of split models, if any.
    rdma_workers: tuple[str, ...] = ()  # To which it has an RDMA device, in lower case.

    def is_invited_for(self, model: str) -> bool:
        return not self.only_models or model in self.only_models

    def copy_of(self, spec: ModelSpec) -> ModelStatus | None:
        versions = (spec.version, "")
        return next((x for x in self.models if x.name == spec.name and x.version in versions), None)

    def revision_of(self, spec: ModelSpec) -> str:
        """Of the files that it would answer from, or nothing if that is not known."""
        copy, files = self.copy_of(spec), self.files.get(spec.version)
        return (copy and copy.revision) or (files and files.revision) or ""

    @property
    def takes_work(self) -> bool:
        return self.protocol == PROTOCOL_VERSION and not (self.draining or self.drained)
