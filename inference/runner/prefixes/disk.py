"""The prefix cache's lower tier: what memory gives up is written to files, and read back for a later turn.

One thread writes and a few read, so the MLX thread only hands over arrays that are already evaluated.
Whatever goes wrong on those threads is a miss, and never fails a request.
"""

import hashlib
import logging
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import mlx.core as mx
import msgspec
import numpy as np

from inference.cache_folder import CacheFolder
from inference.runner.cache import kv
from inference.runner.prefixes import pieces, tensor_file
from inference.runner.prefixes.disk_index import MIN_GAIN, Loaded, Note, Search, entries_for
from inference.runner.prefixes.pieces import Rows
from inference.runner.prefixes.tree import Key, Node
from inference.settings import HostSettings

logger = logging.getLogger(__name__)

FORMAT = 1
MIN_TOKENS = 256  # A shorter conversation is read again in a moment, and is not worth a file.
READERS = 4


class Part(NamedTuple):
    """What goes into one file."""

    start: int
    end: int
    arrays: dict[str, mx.array]
    layers: list[dict[str, Any]]


@dataclass(slots=True)
class Write:
    scope: str
    done: Future[None]
    bytes: int = 0  # Of evicted nodes, which only this write keeps in memory.


class DiskTier:
    def __init__(self, folder: CacheFolder, identity: str, *, needs_snapshots: bool) -> None:
        """`identity` covers everything but the tokens that shapes the KV."""
        self._folder = folder
        self._identity = identity
        self._needs_snapshots = needs_snapshots
        self._writer = ThreadPoolExecutor(1, "cache-writer")
        self._readers = ThreadPoolExecutor(READERS, "cache-reader")
        self._writes: deque[Write] = deque()
        self._complaint = ""

    @classmethod
    def open(cls, settings: HostSettings, fingerprint: str, blank: kv.Cache) -> Self | None:
        """None if it is switched off. `blank` shows the kinds, types and bits of the model's cache."""
        folder = CacheFolder(settings)
        layout = [
            (type(layer).__name__, [(array.shape, array.dtype) for array in kv.arrays_in(layer.state)])
            for layer in kv.layers(blank)
        ]
        identity = repr([fingerprint, version("mlx-lm"), layout])
        return (
            cls(folder, identity, needs_snapshots=not kv.can_always_trim(blank)) if folder.max_bytes else None
        )

    @property
    def unwritten_bytes(self) -> int:
        while self._writes and self._writes[0].done.done():
            self._writes.popleft()
        return sum(write.bytes for write in self._writes)

    def save(self, path: list[Node], snapshots: list[Node]) -> None:
        """Starts to write the rows along a path, and the snapshots of some of its nodes."""
        if path[-1].end < MIN_TOKENS:
            return
        pieces.evaluate([node.rows for node in path if node.rows])
        mx.eval([node.rows for node in path])  # Another thread cannot wait for them.
        parts = [Part(node.start, node.end, node.rows or {}, []) for node in path]
        try:
            parts += [_snapshot_part(node) for node in snapshots]
        except TypeError as error:
            self._complain(error)
            return
        scope, key = path[0].scope, np.concatenate([node.tokens for node in path])
        self._writes.append(
            Write(scope, self._writer.submit(self._write, scope, key, parts, path[-1].used_at))
        )

    def hold(self, size: int) -> None:
        """Counts an evicted node's memory until the latest write is done."""
        if self._writes:
            self._writes[-1].bytes += size

    def search(
        self, scope: str, key: Key, rows: int, usable: int, *, needs_room: bool
    ) -> Future[list[Loaded]] | None:
        """Looks for more than memory has. With `needs_room`, it ends only once evictions are written."""
        if len(key) < MIN_TOKENS or len(key) - usable < MIN_GAIN:
            return None
        writes = [write.done for write in self._writes if needs_room or write.scope == scope]
        return self._readers.submit(self._search, scope, key, rows, usable, writes[-1:])

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown(wait=False, cancel_futures=True)

    def _write(self, scope: str, key: Key, parts: list[Part], used_at: float) -> None:
        try:
            folder = self._folder_of(scope)
            entries = entries_for(folder, key, [(part.start, part.end) for part in parts])
            for entry, part in sorted(zip(entries, parts, strict=True)):
                # Later files count as a little older, so that a conversation loses its end first.
                path, when = folder / entry.name, used_at - entry.start * 1e-6
                if not self._folder.refresh(path, when):
                    note = Note(entry.name, key[part.start : part.end].tolist(), part.layers)
                    content = tensor_file.encode(msgspec.json.encode(note).decode(), part.arrays)
                    if not self._folder.write(path, content, when):
                        return
        except Exception as error:
            self._complain(error)

    def _search(
        self, scope: str, key: Key, rows: int, usable: int, writes: list[Future[None]]
    ) -> list[Loaded]:
        wait(writes)
        try:
            folder, now = self._folder_of(scope), time.time()
            found = Search(folder, key, rows, usable, needs_snapshot=self._needs_snapshots).run()
            for each in found:
                self._folder.refresh(folder / each.entry.name, now - each.entry.start * 1e-6)
        except Exception as error:
            self._complain(error)
            return []
        return found

    def _folder_of(self, scope: str) -> Path:
        name = hashlib.sha256(msgspec.json.encode([FORMAT, self._identity, scope])).hexdigest()[:32]
        return self._folder.root / name

    def _complain(self, error: Exception) -> None:
        if (kind := type(error).__name__) != self._complaint:  # A broken disk would fill the log.
            self._complaint = kind
            logger.warning(
                "The disk cache in %s failed, so prompts are read again: %r", self._folder.root, error
            )


def rows_in(loaded: Loaded) -> Rows:
    return {name: raw.array() for name, raw in loaded.arrays.items()}


def layers_in(loaded: Loaded) -> list[dict[str, Any]]:
    def unpack(value: Any) -> Any:
        if isinstance(value, dict):
            return (
                loaded.arrays[value["array"]].array() if "array" in value else tuple(unpack(value["tuple"]))
            )
        return [unpack(each) for each in value] if isinstance(value, list) else value

    return [{name: unpack(value) for name, value in layer.items()} for layer in loaded.note.layers]


def _snapshot_part(node: Node) -> Part:
    arrays: dict[str, mx.array] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, mx.array):
            arrays[name := str(len(arrays))] = mx.contiguous(value)
            return {"array": name}
        if isinstance(value, list | tuple):
            items = [pack(each) for each in value]
            return items if isinstance(value, list) else {"tuple": items}
        if not isinstance(value, int | float | str | None):
            raise TypeError(f"this model's cache holds a {type(value).__name__}, which cannot be written")
        return value

    snapshot = kv.layers(node.snapshot or [])
    layers = [{name: pack(value) for name, value in vars(layer).items()} for layer in snapshot]
    mx.eval(arrays)
    return Part(node.end, node.end, arrays, layers)
