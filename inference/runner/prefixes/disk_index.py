"""The files of one model and scope. Their names are the index, so there is none to fall out of step.

    START-END-FIRST-LAST.safetensors   the rows of tokens START to END, with those tokens
    END-END-LAST-LAST.safetensors      the snapshot after END tokens

FIRST and LAST are digests of everything up to the file's first and last token, keyed by the folder's name. A
file repeats its own name under its checksum, so one from another model, scope or installation is refused.
"""

import contextlib
import hashlib
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from inference.runner.prefixes import tensor_file
from inference.runner.prefixes.tensor_file import Raw
from inference.runner.prefixes.tree import Key, common_length

logger = logging.getLogger(__name__)

NAME = re.compile(r"([0-9]+)-([0-9]+)-([0-9a-f]{32})-([0-9a-f]{32})\.safetensors")
MIN_GAIN = 64  # Fewer tokens are read as quickly from the prompt as from a file.


class Note(msgspec.Struct):
    name: str
    tokens: list[int] = []
    layers: list[dict[str, Any]] = []  # A snapshot's attributes, with a stand-in for each array.


class Entry(NamedTuple):
    start: int
    end: int
    first: str
    last: str

    @property
    def name(self) -> str:
        return "{}-{}-{}-{}.safetensors".format(*self)

    @property
    def is_snapshot(self) -> bool:
        return self.start == self.end


class Loaded(NamedTuple):
    entry: Entry
    reach: int  # Where it stops matching the key.
    note: Note
    arrays: dict[str, Raw]


class BadFileError(Exception):
    pass


def entries_for(folder: Path, key: Key, spans: list[tuple[int, int]]) -> list[Entry]:
    digests = _digests(folder, key, (each for start, end in spans for each in (min(start + 1, end), end)))
    return [Entry(start, end, digests[min(start + 1, end)], digests[end]) for start, end in spans]


class Search:
    """Finds the files that take a key furthest. Memory has `rows` of its rows, of which `usable` serve."""

    def __init__(self, folder: Path, key: Key, rows: int, usable: int, *, needs_snapshot: bool) -> None:
        self._folder, self._key, self._rows, self._usable = folder, key, rows, usable
        self._needs_snapshot = needs_snapshot
        names = (NAME.fullmatch(path.name) for path in folder.glob("*"))
        entries = [Entry(int(name[1]), int(name[2]), name[3], name[4]) for name in names if name]
        positions = (each for entry in entries for each in (entry.start + 1, entry.end))
        self._digests = _digests(folder, key, positions)
        self._entries = [
            entry for entry in entries if self._digests.get(min(entry.start + 1, entry.end)) == entry.first
        ]

    def run(self) -> list[Loaded]:
        """Rows in their order, and then the snapshot if one is needed."""
        read: dict[Entry, tuple[Note, dict[str, Raw]]] = {}
        while True:
            try:
                plan = self._plan()
                for entry, _ in plan:
                    read[entry] = read.get(entry) or self._read(entry, whole=True)
            except BadFileError:
                continue  # It is off the list, and others may yet give a shorter prefix.
            return [Loaded(entry, reach, *read[entry]) for entry, reach in plan]

    def _plan(self) -> list[tuple[Entry, int]]:
        plan: list[tuple[Entry, int]] = []
        length = self._rows
        while covering := [entry for entry in self._entries if entry.start <= length < entry.end]:
            reach, entry = max((self._reach(entry), entry) for entry in covering)
            if reach <= length:
                break
            plan.append((entry, reach))
            length = reach
        if self._needs_snapshot:
            snapshots = [entry for entry in self._entries if entry.is_snapshot and entry.end <= length]
            if not snapshots:
                return []
            snapshot = max(snapshots)
            length = snapshot.end
            plan = [*((entry, reach) for entry, reach in plan if entry.start < length), (snapshot, length)]
        return plan if length >= self._usable + MIN_GAIN else []

    def _reach(self, entry: Entry) -> int:
        if self._digests.get(entry.end) == entry.last:
            return entry.end
        tokens = np.array(self._read(entry, whole=False)[0].tokens, np.int64)
        return entry.start + common_length(tokens, self._key[entry.start : entry.end])

    def _read(self, entry: Entry, *, whole: bool) -> tuple[Note, dict[str, Raw]]:
        path = self._folder / entry.name
        try:
            with path.open("rb") as file:
                text, arrays = tensor_file.read(file) if whole else (tensor_file.read_note(file), {})
            note = msgspec.json.decode(text, type=Note)
            if note.name != entry.name:
                raise ValueError("it was written for another prompt, model or user")
        except (OSError, ValueError, msgspec.DecodeError) as error:
            self._entries.remove(entry)
            if not isinstance(error, FileNotFoundError):
                logger.warning("Discarding %s from the disk cache: %s", path, error)
                with contextlib.suppress(OSError):
                    path.unlink()
            raise BadFileError from error
        return note, arrays


def _digests(folder: Path, key: Key, lengths: Iterable[int]) -> dict[int, str]:
    """Of each of these prefixes that the key has, in one pass."""
    digest, done, digests = hashlib.sha256(folder.name.encode()), 0, {}
    for length in sorted({length for length in lengths if length <= len(key)}):
        digest.update(key[done:length].tobytes())
        digests[length], done = digest.hexdigest()[:32], length
    return digests
