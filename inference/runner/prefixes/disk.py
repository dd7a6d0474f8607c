"""The prefix cache's lower tier: what memory gives up is written to files, and read back for a later turn.

One thread writes and a few read, so the MLX thread only hands over arrays that are already evaluated.
Whatever goes wrong on those threads is a miss, and never fails a request. Every file is sealed under its
scope's key, which only the job brought, and nothing is written for a cache that has ended.

A search may take in a peer's files too, and a peer may have a prefix written so that it can fetch it. A rank
of a split model does neither, since all ranks would need their own parts at once.
"""

import contextlib
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple, Self

import mlx.core as mx
import numpy as np

from inference.cache_folder import CacheFolder, marks_trailer
from inference.jobs import PrefixScope
from inference.lending import Wanted
from inference.runner.cache import kv
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.prefixes import pieces
from inference.runner.prefixes.borrowing import Lender, LinkSpeeds, PeerFiles
from inference.runner.prefixes.disk_index import MIN_GAIN, Files, Loaded, OwnFiles, Search, entries_for
from inference.runner.prefixes.fingerprint import fingerprint
from inference.runner.prefixes.hints import likely_prefixes
from inference.runner.prefixes.pieces import Rows
from inference.runner.prefixes.sealing import Note, Sealer
from inference.runner.prefixes.tree import Key, Node
from inference.settings import HostSettings

logger = logging.getLogger(__name__)

MIN_TOKENS = 256  # A shorter conversation is read again in a moment, and is not worth a file.
READERS = 4
BORROWERS = 16  # Apart from the readers, so that a slow peer holds up no other prompt.


class Part(NamedTuple):
    """What goes into one file."""

    start: int
    end: int
    arrays: dict[str, mx.array]
    layers: list[dict[str, Any]]
    marks: Sequence[int] = ()


@dataclass(slots=True)
class Write:
    scope: PrefixScope
    done: Future[None]
    bytes: int = 0  # Of evicted nodes, which only this write keeps in memory.


class DiskTier:
    def __init__(
        self,
        folder: CacheFolder,
        identity: str,
        source: str,
        blank: kv.Cache,
        ended: Collection[str],
        *,
        is_whole: bool,
    ) -> None:
        """`identity` covers everything but the tokens that shapes the KV."""
        self.blank = blank
        self.link_speeds = LinkSpeeds()
        self._source = source
        self._is_whole = is_whole
        rows = pieces.rows_of(blank).values()
        self._token_bytes = sum(math.prod(each.shape[:-2]) * each.shape[-1] * each.itemsize for each in rows)
        self._borrowers = ThreadPoolExecutor(BORROWERS, "cache-borrower")
        self._folder = folder
        self._identity = identity
        self._ended = ended
        self._needs_snapshots = not kv.can_always_trim(blank)
        self._writer = ThreadPoolExecutor(1, "cache-writer")
        self._readers = ThreadPoolExecutor(READERS, "cache-reader")
        self._writes: deque[Write] = deque()
        self._complaint = ""

    @classmethod
    def open(
        cls,
        settings: HostSettings,
        checkpoints: list[Checkpoint],
        blank: kv.Cache,
        ended: Collection[str],
        share: str = "",
    ) -> Self | None:
        """None if it is switched off. `blank` shows the kinds, types and bits of the model's cache.

        `ended` names the holders whose caches have ended. Another thread adds to it, also during `close`.
        `share` names the part of a split model that this runner holds.
        """
        folder = CacheFolder(settings)
        if not folder.max_bytes:
            return None
        layout = [
            (type(layer).__name__, [(array.shape, array.dtype) for array in kv.arrays_in(layer.state)])
            for layer in kv.layers(blank)
        ]
        fingerprints = [fingerprint(each, folder.root.with_name("digests")) for each in checkpoints]
        identity = repr([fingerprints, version("mlx-lm"), layout, share])
        return cls(folder, identity, checkpoints[0].spec.source, blank, ended, is_whole=not share)

    @property
    def unwritten_bytes(self) -> int:
        while self._writes and self._writes[0].done.done():
            self._writes.popleft()
        return sum(write.bytes for write in self._writes)

    def save(self, path: list[Node], snapshots: list[Node]) -> None:
        """Starts to write the rows along a path, and the snapshots of some of its nodes."""
        if path[-1].end < MIN_TOKENS or not path[0].scope.key:
            return
        pieces.evaluate([node.rows for node in path if node.rows])
        mx.eval([node.rows for node in path])  # Another thread cannot wait for them.
        parts = [
            Part(node.start, node.end, node.rows or {}, [], sorted(node.marks, key=node.marks.__getitem__))
            for node in path
        ]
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
        self, scope: PrefixScope, key: Key, rows: int, usable: int, lender: Lender | None, *, needs_room: bool
    ) -> Future[list[Loaded]] | None:
        """Looks for more than memory has. With `needs_room`, it ends only once evictions are written."""
        if len(key) < MIN_TOKENS or len(key) - usable < MIN_GAIN or not scope.key:
            return None
        writes = [write.done for write in self._writes if needs_room or write.scope == scope]
        lender = lender if self._is_whole else None
        threads = self._borrowers if lender else self._readers
        return threads.submit(self._search, scope, key, rows, usable, lender, writes[-1:])

    def wanted_prefixes(self, wanted: Wanted, roots: Iterable[Node]) -> list[tuple[PrefixScope, Key]]:
        """What a peer's prompt may begin with, if its scope has one of these trees."""
        for root in roots if self._is_whole else ():
            if (
                wanted.folder.startswith(root.scope.holder)
                and (sealer := self._sealer(root.scope)).folder_name == wanted.folder
            ):
                return [(root.scope, key) for key in likely_prefixes(sealer, root, wanted.hints)]
        return []

    def after_writes(self, then: Callable[[], None]) -> None:
        self._writer.submit(then)

    def discard_ended(self) -> None:
        """The host deletes these files too, but may do so just before one is finished here."""
        self._writer.submit(self._folder.discard, frozenset(self._ended))

    def close(self) -> None:
        self._writer.shutdown()
        self._folder.discard(frozenset(self._ended))
        for threads in (self._readers, self._borrowers):
            threads.shutdown(wait=False, cancel_futures=True)

    def _sealer(self, scope: PrefixScope) -> Sealer:
        return Sealer(scope, self._identity, self._source)

    def _write(self, scope: PrefixScope, key: Key, parts: list[Part], used_at: float) -> None:
        try:
            sealer = self._sealer(scope)
            folder = self._folder.root / sealer.folder_name
            entries = entries_for(sealer, key, [(part.start, part.end) for part in parts])
            for entry, part in sorted(zip(entries, parts, strict=True)):
                if scope.holder in self._ended:
                    return
                # Later files count as a little older, so that a conversation loses its end first.
                path, when = folder / entry.name, used_at - entry.start * 1e-6
                if not self._folder.refresh(path, when):
                    note = Note(key[part.start : part.end].tolist(), part.layers)
                    (size, chunks), marks = (
                        sealer.seal(entry.name, note, part.arrays),
                        marks_trailer(part.marks),
                    )
                    if not self._folder.write(
                        path, size + len(marks), itertools.chain(chunks, [marks]), when
                    ):
                        return
        except Exception as error:
            self._complain(error)

    def _search(
        self,
        scope: PrefixScope,
        key: Key,
        rows: int,
        usable: int,
        lender: Lender | None,
        writes: list[Future[None]],
    ) -> list[Loaded]:
        wait(writes)
        try:
            sealer = self._sealer(scope)
            own, now = OwnFiles(self._folder.root / sealer.folder_name), time.time()
            files: dict[str, Files] = {}
            with contextlib.ExitStack() as stack:
                if lender:
                    peer = PeerFiles(lender, len(key) - usable, self._token_bytes, self.link_speeds)
                    if stack.enter_context(contextlib.closing(peer)).is_worth_trying:
                        files |= dict.fromkeys(peer.names(sealer, key), peer)
                files |= dict.fromkeys(own.names(), own)
                found = Search(files, sealer, key, rows, usable, needs_snapshot=self._needs_snapshots).run(
                    lender.boundaries if lender else ()
                )
            for each in found:
                self._folder.refresh(own.folder / each.entry.name, now - each.entry.start * 1e-6)
        except Exception as error:
            self._complain(error)
            return []
        return found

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
