"""Knows which models' folders exist, without ever making the event loop wait for a disk.

A volume that sleeps takes seconds to answer, and a network one may never answer. So each folder is looked at
on a thread of its own, one look at a time, and everybody else reads the last answer.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable

from inference.checkpoints import is_folder
from inference.jobs import ModelSpec

LOOK_SECONDS = 1
# After this long without a first answer, a folder is taken to exist. The watchdog then bounds the wait.
PATIENCE_SECONDS = 2


def _folders_of(spec: ModelSpec) -> list[str]:
    return [source for source in (spec.source, spec.adapter, spec.draft) if source and is_folder(source)]


class Folders:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._exists: dict[str, bool] = {}
        self._asked_at: dict[str, float] = {}
        self._unanswered: set[str] = set()

    def is_missing(self, spec: ModelSpec) -> bool:
        """Safe to call from any thread."""
        return any(self._exists.get(folder) is False for folder in _folders_of(spec))

    def is_present(self, spec: ModelSpec) -> bool:
        """A spec is neither missing nor present while the first look at its folders is under way."""
        now = time.monotonic()
        return all(
            self._exists.get(folder, now - self._asked_at.get(folder, now) > PATIENCE_SECONDS)
            for folder in _folders_of(spec)
        )

    def watch(self, specs: Iterable[ModelSpec]) -> None:
        """Looks again at those of the specs' folders that are due, and forgets all others."""
        now, loop = time.monotonic(), asyncio.get_running_loop()
        wanted = {folder for spec in specs for folder in _folders_of(spec)}
        for folder in self._asked_at.keys() - wanted - self._unanswered:
            del self._asked_at[folder], self._exists[folder]
        for folder in wanted - self._unanswered:
            if folder not in self._asked_at or now - self._asked_at[folder] >= LOOK_SECONDS:
                self._asked_at[folder] = now
                self._unanswered.add(folder)
                # A daemon, so that a disk that hangs cannot keep the process from exiting.
                threading.Thread(target=self._look, args=(folder, loop), daemon=True).start()

    def _look(self, folder: str, loop: asyncio.AbstractEventLoop) -> None:
        exists = os.path.isdir(folder)  # noqa: PTH112 (Path.is_dir raises where it may not look)
        with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
            loop.call_soon_threadsafe(self._note, folder, exists)

    def _note(self, folder: str, exists: bool) -> None:
        self._unanswered.remove(folder)
        if self._exists.get(folder) != exists:
            self._exists[folder] = exists
            self._on_change()
