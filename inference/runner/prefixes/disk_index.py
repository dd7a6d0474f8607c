"""The files of one model and scope. Their names are the index, so there is none to fall out of step.

    START-END-FIRST-LAST.kv   the rows of tokens START to END, with those tokens
    END-END-LAST-LAST.kv      the snapshot after END tokens

FIRST and LAST are keyed digests of everything up to the file's first and last token. They are the same on
every machine that has the scope's key and the same model.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

from inference.lending import FILE_NAME
from inference.runner.prefixes.sealing import Note, Raw, Sealer
from inference.runner.prefixes.snapshots import opening
from inference.runner.prefixes.tree import Key, common_length

logger = logging.getLogger(__name__)

MIN_GAIN = 64  # Fewer tokens are read as quickly from the prompt as from a file.


class Entry(NamedTuple):
    start: int
    end: int
    first: str
    last: str

    @property
    def name(self) -> str:
        return "{}-{}-{}-{}.kv".format(*self)

    @property
    def is_snapshot(self) -> bool:
        return self.start == self.end


class Loaded(NamedTuple):
    entry: Entry
    reach: int  # Where it stops matching the key.
    note: Note
    arrays: dict[str, Raw]
    files: "Files"  # Where it came from.


class Files(Protocol):
    def open(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """It sees any error in reading, and raises it again."""


class OwnFiles(NamedTuple):
    folder: Path

    def names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        path = self.folder / name
        try:
            with path.open("rb") as file:
                yield file
        except (OSError, ValueError) as error:
            if not isinstance(error, FileNotFoundError):
                logger.warning("Discarding %s from the disk cache: %s", path, error)
                with contextlib.suppress(OSError):
                    path.unlink()
            raise


class BadFileError(Exception):
    pass


def entries_for(sealer: Sealer, key: Key, spans: list[tuple[int, int]]) -> list[Entry]:
    digests = _digests(sealer, key, (each for start, end in spans for each in (min(start + 1, end), end)))
    return [Entry(start, end, digests[min(start + 1, end)], digests[end]) for start, end in spans]


class Search:
    """Finds the files that take a key furthest. Memory has `rows` of its rows, of which `usable` serve."""

    def __init__(
        self,
        files: dict[str, Files],
        sealer: Sealer,
        key: Key,
        rows: int,
        usable: int,
        *,
        needs_snapshot: bool,
    ) -> None:
        """`files` says where each name is."""
        self._files, self._key, self._rows, self._usable = files, key, rows, usable
        self._reaches: dict[Entry, int] = {}
        self._sealer, self._needs_snapshot = sealer, needs_snapshot
        names = map(FILE_NAME.fullmatch, files)
        entries = [Entry(int(name[1]), int(name[2]), name[3], name[4]) for name in names if name]
        positions = (each for entry in entries for each in (entry.start + 1, entry.end))
        self._digests = _digests(sealer, key, positions)
        self._entries = [
            entry for entry in entries if self._digests.get(min(entry.start + 1, entry.end)) == entry.first
        ]

    def run(self, boundaries: Sequence[int] = ()) -> list[Loaded]:
        """Rows in their order, and then the snapshot if one is needed.

        Given the prompt's `boundaries`, the snapshots at those and within its opening follow, since later
        prompts go back to them, and a peer will not be asked again.
        """
        earlier = [each for each in self._entries if each.is_snapshot]
        earlier = [each for each in earlier if each.end in boundaries or each.end <= opening(boundaries)]
        read: dict[Entry, tuple[Note, dict[str, Raw]]] = {}
        while True:
            try:
                plan = self._plan()
                end = plan[-1][1] if plan else 0
                plan += [(each, each.end) for each in earlier if each.end < end and each in self._entries]
                for entry, _ in plan:
                    read[entry] = read.get(entry) or self._read(entry, whole=True)
            except BadFileError:
                continue  # It is off the list, and others may yet give a shorter prefix.
            return [Loaded(entry, reach, *read[entry], self._files[entry.name]) for entry, reach in plan]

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
        if entry not in self._reaches:
            tokens = np.array(self._read(entry, whole=False)[0].tokens, np.int64)
            self._reaches[entry] = entry.start + common_length(tokens, self._key[entry.start : entry.end])
        return self._reaches[entry]

    def _read(self, entry: Entry, *, whole: bool) -> tuple[Note, dict[str, Raw]]:
        try:
            with self._files[entry.name].open(entry.name) as file:
                if whole:
                    return self._sealer.read(entry.name, file)
                return self._sealer.read_note(entry.name, file), {}
        except (OSError, ValueError) as error:
            self._entries.remove(entry)
            raise BadFileError from error


def _digests(sealer: Sealer, key: Key, lengths: Iterable[int]) -> dict[int, str]:
    """Of each of these prefixes that the key has, in one pass."""
    digest, done, digests = sealer.new_digest(), 0, {}
    for length in sorted({length for length in lengths if length <= len(key)}):
        digest.update(key[done:length].tobytes())
        digests[length], done = digest.hexdigest(), length
    return digests
