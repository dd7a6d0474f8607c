"""What each machine's disk holds, and pruning it. What is in use is decided here, from the database."""

import socket
from collections.abc import Iterable

from django.template.defaultfilters import filesizeformat
from msgspec import Struct
from msgspec.structs import asdict, replace

from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.core.environment import fleet_settings, host_settings
from hosting.workers.roster import roster
from inference import hub_cache
from inference.checkpoints import is_folder, named_commit, split_revision
from inference.hub_cache import DiskContents, Snapshot, Stored


class StoredModel(Stored, frozen=True):
    used_by: list[str]

    @property
    def is_prunable(self) -> bool:
        return self.by_russet and not self.used_by

    @property
    def use_in_words(self) -> str:
        return ", ".join(self.used_by) or ("no model" if self.by_russet else "no model, and not Russet's")


class MachineDisk(Struct, frozen=True):
    name: str
    error: str = ""  # Why nothing is known of it.
    size_bytes: int = 0
    free_bytes: int = 0
    prefix_cache_bytes: int = 0
    models: list[StoredModel] = []
    pruned: list[StoredModel] = []  # After a dry run, what would have been.
    pruned_bytes: int = 0


def prune(*, dry_run: bool) -> list[MachineDisk]:
    """A dry run is also how disks are shown."""
    sources = [(model.name, source) for model in ServedModel.local() for source in _sources(model)]

    def described(contents: DiskContents) -> list[StoredModel]:
        return [StoredModel(**asdict(each), used_by=_users(each, sources)) for each in contents.models]

    def doomed(contents: DiskContents) -> list[Snapshot]:
        return [(each.source, each.commit) for each in described(contents) if each.is_prunable]

    def disk(name: str, before: DiskContents, after: DiskContents) -> MachineDisk:
        left = set() if dry_run else {(each.source, each.commit) for each in after.models if each.by_russet}
        pruned = [x for x in described(before) if x.is_prunable and (x.source, x.commit) not in left]
        return replace(MachineDisk(name, **asdict(after)), models=described(after), pruned=pruned)

    disks = []
    if fleet_settings.redis_url:
        from hosting.workers import visits  # Without a fleet, Redis's client is never imported.

        answers = visits.prune_disks(doomed, dry_run=dry_run)
        disks = [disk(name, *answer) for name, answer in answers.items()]
        silent = (each.name for each in roster([]) if each.is_missed and each.name not in answers)
        disks += [MachineDisk(name, "It is not connected, or did not answer.") for name in silent]
    before = hub_cache.prune(host_settings, (), dry_run=True)
    if not fleet_settings.redis_url or doomed(before):  # A gateway may once have run models itself.
        name = socket.gethostname().partition(".")[0] + (" (gateway)" if fleet_settings.redis_url else "")
        disks.append(disk(name, before, hub_cache.prune(host_settings, doomed(before), dry_run=dry_run)))
    for each in disks:
        if each.pruned and not dry_run:
            names = ", ".join(f"{model.source}@{model.commit[:12]}" for model in each.pruned)
            Entry.objects.record(
                "prune", "worker", each.name, note=f"Freed {size(each.pruned_bytes)}: {names}."
            )
    return disks


def size(count: int) -> str:
    """For a terminal, whose tables would show a no-break space as an escape."""
    return filesizeformat(count).replace("\N{NO-BREAK SPACE}", " ")


def _sources(model: ServedModel) -> list[str]:
    """During a change, both versions are in use."""
    return [*model.spec.sources, *model.served.spec.sources]


def _users(stored: Stored, sources: Iterable[tuple[str, str]]) -> list[str]:
    """Where a source names no commit, there is no telling which one a machine would load."""
    folder = (hub_cache.repository(stored.source).name, "snapshots", stored.commit)

    def uses(source: str) -> bool:
        if is_folder(source):
            return "/".join(folder).casefold() in source.casefold()
        is_same = split_revision(source)[0].casefold() == stored.source.casefold()  # As on a Mac's disk.
        return is_same and named_commit(source) in ("", stored.commit)

    return sorted({name for name, source in sources if uses(source)})
