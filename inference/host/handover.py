"""Keeps a host that is stopping and its successor within one budget, while both are on the machine.

The one that is stopping keeps a note in the data folder of the memory that it still holds. The successor
hands out only the rest. A note that is not renewed is a dead process's, and counts for nothing.
"""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

RENEW_SECONDS = 0.25
STALE_SECONDS = 5


class Handover:
    def __init__(self, home: str) -> None:
        self.held_by_predecessors = 0
        self.has_begun = False
        self._folder = Path(home).expanduser() / "stopping"
        self._note = self._folder / str(os.getpid())
        self._tasks: list[asyncio.Task[None]] = []

    async def watch_predecessors(self) -> None:
        async def watch() -> None:
            while self.held_by_predecessors:
                await asyncio.sleep(RENEW_SECONDS)
                self.held_by_predecessors = await asyncio.to_thread(self._read_notes)

        self.held_by_predecessors = await asyncio.to_thread(self._read_notes)
        self._tasks.append(asyncio.create_task(watch()))

    def begin(self, held: Callable[[], int]) -> None:
        async def renew() -> None:
            while True:
                await asyncio.to_thread(self._write_note, held())
                await asyncio.sleep(RENEW_SECONDS)

        if not self.has_begun:
            self.has_begun = True
            self._tasks.append(asyncio.create_task(renew()))

    def end(self) -> None:
        for task in self._tasks:
            task.cancel()
        with suppress(OSError):
            self._note.unlink()

    def _write_note(self, held: int) -> None:
        with suppress(OSError):  # A full disk must not keep the host from stopping.
            self._folder.mkdir(exist_ok=True)
            draft = self._note.with_suffix(".draft")
            draft.write_text(str(held))
            draft.replace(self._note)

    def _read_notes(self) -> int:
        held = 0
        for note in self._folder.glob("*[0-9]"):
            with suppress(OSError, ValueError):
                if time.time() - note.stat().st_mtime < STALE_SECONDS:
                    held += int(note.read_text())
                else:
                    note.unlink()
        return held
