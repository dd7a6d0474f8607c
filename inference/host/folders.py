"""Knows what the disk holds of each model, without ever making the event loop wait for it.

A volume that sleeps takes seconds to answer, and a network one may never answer. So each model's files are
looked at on a thread of their own, one look at a time, and everybody else reads the last answer.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from inference import checkpoints
from inference.builds import Build, read_build
from inference.jobs import ModelSpec
from inference.kinds import kind_of
from inference.status import Files

LOOK_SECONDS = 1
HUB_LOOK_SECONDS = 10  # Nobody but a download changes what the hub's cache holds.
# After this long without a first answer, a folder is taken to exist. The watchdog then bounds the wait.
PATIENCE_SECONDS = 2


class BaseFiles(NamedTuple):
    stamp: Hashable = ()  # Changes whenever a file of the base does, however slightly. A hub's never do.
    are_changed_by_adapter: bool = False


class Folders:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._found: dict[ModelSpec, Files] = {}
        self._bases: dict[ModelSpec, BaseFiles] = {}
        self._asked_at: dict[ModelSpec, float] = {}
        self._unanswered: set[ModelSpec] = set()

    def files_of(self, spec: ModelSpec) -> Files | None:
        """Safe to call from any thread."""
        return self._found.get(spec)

    def base_files(self, spec: ModelSpec) -> BaseFiles:
        return self._bases.get(spec, BaseFiles())

    def is_missing(self, spec: ModelSpec) -> bool:
        """Safe to call from any thread."""
        return self._found.get(spec, Files()).missing

    def is_present(self, spec: ModelSpec) -> bool:
        """A spec is neither missing nor present while the first look at its folders is under way."""
        if spec in self._found or not spec.folders:
            return not self.is_missing(spec)
        return spec in self._asked_at and time.monotonic() - self._asked_at[spec] > PATIENCE_SECONDS

    def watch(self, specs: Iterable[ModelSpec]) -> None:
        """Looks again for those of the specs that are due, and forgets all others."""
        now, loop, wanted = time.monotonic(), asyncio.get_running_loop(), set(specs)
        for spec in self._asked_at.keys() - wanted - self._unanswered:
            del self._asked_at[spec], self._found[spec], self._bases[spec]
        for spec in wanted - self._unanswered:
            pause = LOOK_SECONDS if spec.folders else HUB_LOOK_SECONDS
            if spec not in self._asked_at or now - self._asked_at[spec] >= pause:
                self._asked_at[spec] = now
                self._unanswered.add(spec)
                # A daemon, so that a disk that hangs cannot keep the process from exiting.
                threading.Thread(target=self._look, args=(spec, loop), daemon=True).start()

    def _look(self, spec: ModelSpec, loop: asyncio.AbstractEventLoop) -> None:
        files, base = Files(), BaseFiles()
        with contextlib.suppress(OSError, ValueError):  # A runner would name the file that is at fault.
            files = _files_of(spec)
            base = BaseFiles(
                _changes(Path(each) for each in spec.folders if each in (spec.source, spec.draft))
            )
            if spec.adapter and (adapter := checkpoints.find_local(spec.adapter)):
                base = BaseFiles(base.stamp, checkpoints.changes_weights(adapter))
        with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
            loop.call_soon_threadsafe(self._note, spec, files, base)

    def _note(self, spec: ModelSpec, files: Files, base: BaseFiles) -> None:
        self._unanswered.remove(spec)
        self._bases[spec] = base
        if self._found.get(spec) != files:
            self._found[spec] = files
            self._on_change()


def _files_of(spec: ModelSpec) -> Files:
    if not all(map(os.path.isdir, spec.folders)):  # Path.is_dir raises where it may not look.
        return Files(missing=True)
    local = {source: checkpoints.find_local(source) for source in spec.sources}
    unnamed = (each for each in local if each not in spec.folders and not checkpoints.named_commit(each))
    commits = {source: found.name for source in unnamed if (found := local[source])}
    folder, adapter = local[spec.source], local.get(spec.adapter or "")
    if not folder or (spec.adapter and not adapter):
        return Files(kind=spec.kind or "", commits=commits)
    changes = _changes(filter(None, (folder, adapter)))
    weights = sum(size for path, size, _ in changes if path.suffix == ".safetensors")
    revision = _revision(spec.source, folder, adapter, changes) if weights and spec.folders else ""
    kind, build = _kind(spec, folder, changes), _build(folder, changes)
    return Files(revision=revision, weights_bytes=weights, kind=kind, commits=commits, build=build)


def _changes(folders: Iterable[Path]) -> tuple[tuple[Path, int, int], ...]:
    """The size of each file that shapes a reply, and when it last changed."""
    stats = {path: path.stat() for folder in folders for path in checkpoints.shaping_files(folder)}
    return tuple((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items())


@lru_cache(maxsize=1024)
def _revision(source: str, folder: Path, adapter: Path | None, _state: object) -> str:
    """The files are read again only when one of them has changed."""
    return checkpoints.revision(source, folder, adapter)


@lru_cache(maxsize=1024)
def _build(folder: Path, _state: object) -> Build:
    return read_build(folder)


@lru_cache(maxsize=1024)
def _kind(spec: ModelSpec, folder: Path, _state: object) -> str:
    try:
        return kind_of(folder, spec)
    except Exception:  # However the files are damaged, a runner will say so.
        return ""
