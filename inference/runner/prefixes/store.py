"""Keeps the KV of earlier prompts and replies, so that a conversation's next turn reads only what is new.

A sequence, known here by its id, passes through four calls. `claim`, when it is admitted, protects its prefix
from the shedding that makes room for it, and has the disk searched. `ready` names it once that is done.
`find` gives it a copy of the prefix, and `release` ends the claim. No look-up crosses a scope.

In a fleet, `describe` gives a claim its prompt's marks and perhaps a peer, whose disk is then searched too.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from inference.jobs import Chain, PrefixScope
from inference.lending import Speeds, Wanted
from inference.runner.cache import kv
from inference.runner.prefixes import pieces, snapshots
from inference.runner.prefixes.borrowing import Lender, PeerFiles
from inference.runner.prefixes.disk import DiskTier, layers_in, rows_in
from inference.runner.prefixes.disk_index import Loaded
from inference.runner.prefixes.eviction import Awaited, Eviction
from inference.runner.prefixes.tree import Key, Match, Node, Tree

logger = logging.getLogger(__name__)

# Each node costs some memory that its arrays do not show, and Metal allows a process about 500,000 buffers.
MAX_NODES = 2048
MAX_ARRAYS = 200_000
DISK_PATIENCE_SECONDS = 60
LAST_CUTS = 2  # The end of a prompt's messages, and of the prompt.


@dataclass(slots=True)
class Claim:
    scope: PrefixScope
    key: Key
    boundaries: Sequence[int]
    last_line: Sequence[int]
    give_up_at: float  # On the search.
    search: Future[list[Loaded]] | None = None
    has_copy: bool = False
    most: int | None = None  # How many of its tokens `find` may give.
    extra_stops: set[int] = field(default_factory=set)
    marks: dict[int, int] = field(default_factory=dict)  # Each with its position.
    lender: Lender | None = None


class PrefixCache:
    def __init__(
        self,
        new_cache: Callable[[], kv.Cache],
        max_bytes: int | None,
        disk: DiskTier | None,
        *,
        wants_stops: bool,
    ) -> None:
        """A model `wants_stops` if any of its layers needs snapshots, even one that another rank holds."""
        self._wants_stops = wants_stops
        self._new_cache = new_cache
        self._needs_snapshots = not kv.can_always_trim(new_cache())
        self._max_bytes = max_bytes
        self._max_nodes = MAX_NODES
        self._disk = disk
        self._room = self._limit = 0
        self._tree = Tree()
        self._eviction = Eviction(self._tree)
        self._claims: dict[int, Claim] = {}
        self._new: dict[int, Claim] = {}  # Not yet named by `ready`.

    @property
    def bytes(self) -> int:
        """Beyond what is set aside for sequences. What has been evicted counts until it is written."""
        return min(self._tree.bytes, self._limit) + (self._disk.unwritten_bytes if self._disk else 0)

    @property
    def is_busy(self) -> bool:
        """Whether a claim or some memory waits for the disk."""
        return bool(self._new) or bool(self._disk and self._disk.unwritten_bytes)

    @property
    def link_speed(self) -> float:
        """In bytes a second, of the latest transfer from a peer."""
        return self._disk.link_speeds.latest if self._disk else Speeds().bytes_fetched

    def fit(self, room: int) -> None:
        """Sheds entries, now and later, to stay within `room` bytes."""
        self._room = max(room, 0)
        self._limit = self._room if self._max_bytes is None else min(self._room, self._max_bytes)
        self._shed()

    def claim(
        self, holder: int, scope: PrefixScope, key: Key, boundaries: Sequence[int], last_line: Sequence[int]
    ) -> None:
        claim = Claim(scope, key, boundaries, last_line, time.monotonic() + DISK_PATIENCE_SECONDS)
        self._claims[holder] = self._new[holder] = claim

    def describe(self, holder: int, chain: Chain, lender: Lender | None) -> None:
        """A chain knows only bytes, so a mark's position is estimated, between two that are known."""
        claim = self._claims[holder]
        opening, end = snapshots.opening(claim.boundaries), max(claim.boundaries, default=len(claim.key))
        known = [(0, 0), *([(chain.opening, opening)] if opening else []), (chain.sizes[-1], end)]
        sizes, lengths = np.array(known).T
        positions = np.ceil(np.interp(chain.sizes, sizes, lengths)).astype(int).clip(1)
        claim.marks = dict(zip(chain.marks, positions.tolist(), strict=True))
        if lender:
            claim.lender = lender._replace(boundaries=claim.boundaries)
            # A transfer has its own, closer limits.
            claim.give_up_at += len(claim.key) * lender.token_seconds

    def ready(self) -> list[int]:
        """Those that have no more to wait for from the disk. Each is named once."""
        for claim in self._new.values():
            claim.search = claim.search or self._search(claim)
        holders = []
        for holder, claim in list(self._new.items()):
            if claim.search and claim.search.done():
                self._take_in(claim, claim.search.result())
            elif claim.search and time.monotonic() < claim.give_up_at:
                continue
            claim.search = None
            del self._new[holder]
            holders.append(holder)
        return holders

    def shorten(self, holder: int, most: int) -> int:
        """Holds `find` to this many tokens, and returns how many it would then give."""
        claim = self._claims[holder]
        claim.most = most
        return self._best(claim.scope, claim.key[:most])[0].length

    def find(self, holder: int, slots: int) -> tuple[kv.Cache, int] | None:
        """A private cache of this size that holds the claim's longest known prefix, and that length."""
        claim = self._claims[holder]
        claim.has_copy = True
        hit, source = self._best(claim.scope, claim.key[: claim.most])
        if self._wants_stops and self._max_bytes != 0:
            shared = self._tree.match(claim.scope, claim.key).length
            claim.extra_stops = snapshots.extra_stops(
                claim.key, claim.boundaries, claim.last_line, hit.length, shared
            )
        if not hit.length:
            return None
        self._tree.touch(source.path() if source else hit.path)
        self._tree.add_marks(hit.path, hit.length, claim.marks)
        self._eviction.note_turn(hit, claim.boundaries)
        snapshot = source and source.snapshot
        cache = kv.restore(snapshot, source.end - hit.length) if source and snapshot else self._new_cache()
        rows = pieces.join([node.rows or {} for node in hit.path], hit.length, slots - hit.length)
        self._shed()  # First, so that rows which must go are freed as they are copied.
        pieces.evaluate([rows])
        return pieces.assemble(cache, rows, hit.length), hit.length

    def stops(self, holder: int) -> set[int]:
        """Where else than at its end the sequence should offer its KV, once `find` has been called."""
        claim = self._claims[holder]
        return {*claim.boundaries, *claim.extra_stops} if self._wants_stops else set()

    def add_stop(self, holder: int, length: int) -> None:
        """The sequence is about to offer its KV in mid-reply, which only a prompt that branches would use."""
        self._claims[holder].extra_stops.add(length)

    def release(self, holders: Iterable[int]) -> None:
        for holder in holders:
            self._claims.pop(holder, None)
            self._new.pop(holder, None)

    def keep(self, scope: PrefixScope, key: Key, cache: kv.Cache, holder: int | None = None) -> None:
        """Remembers a cache that holds exactly these tokens. If no sequence holds it, it is taken apart."""
        if not len(key) or self._max_bytes == 0 or not pieces.has_row_each(cache, len(key)):
            return
        path = self._tree.insert(scope, key, pieces.rows_of(cache))
        claim = None if holder is None else self._claims[holder]
        if claim:
            self._tree.add_marks(path, len(key), claim.marks)
        if claim and claim.marks and not self._needs_snapshots:
            # A peer gets only whole files, and a reply often comes back in other tokens.
            ends = (*claim.boundaries, len(claim.key) + 1)
            self._tree.add_cuts(path, (end for end in ends if 0 < end <= len(key) + 1))
        if self._needs_snapshots:
            is_new = not (path[-1].end == len(key) and path[-1].snapshot)
            path = self._attach(path, len(key), pieces.snapshot_of(cache)) if is_new else path
            if not (claim and len(key) in claim.extra_stops):
                self._eviction.unmark(path[-1])
            elif is_new:
                self._eviction.note_extra(path[-1], claim.boundaries)
        if not claim:
            pieces.drop_rows(cache)
        states = [layer.state for layer in kv.layers(path[-1].snapshot or [])]
        arrays = len(path[0].rows or {}) + len(kv.arrays_in(states))
        self._max_nodes = min(MAX_NODES, MAX_ARRAYS // max(arrays, 1))
        self._shed()
        pieces.evaluate([node.rows for node in path if node.rows])

    def take_changed_marks(self) -> tuple[list[int], list[int]]:
        """Those that memory has gained and lost since the last call."""
        tree = self._tree
        changed, tree.changed_marks = tree.changed_marks, set()
        return list(changed & tree.marks), list(changed - tree.marks)

    def lend(self, wanted: Wanted, then: Callable[[], None]) -> None:
        """Writes to disk what memory has of a peer's prompt. `then` is called after that, on any thread."""
        if not self._disk:
            then()
            return
        for scope, key in self._disk.wanted_prefixes(wanted, self._tree.roots):
            (path, length), source = self._best(scope, key)
            if length:
                path = self._end_at(path, length)
                self._tree.touch(path)
                wanted_too = {source, *self._eviction.worth_saving(path, with_extras=False)}
                self._disk.save(path, [node for node in path if node in wanted_too])
        self._disk.after_writes(then)

    def forget(self, holders: Collection[str]) -> None:
        """Drops all that these holders' caches have in either tier."""
        for node in [node for node in self._tree if node.scope.holder in holders and not node.start]:
            self._eviction.remove(node)
        if self._disk:
            self._disk.discard_ended()

    def close(self) -> None:
        """Returns once all is on disk. The latest goes first, in case the host cannot wait for the rest."""
        if self._disk:
            leaves = [node for node in self._tree if not node.children][::-1]
            for leaf in leaves:  # A peer will be able to fetch up to its last prompt's end, whatever follows.
                for position in sorted(cut for cut in leaf.cuts if cut < leaf.end)[-LAST_CUTS:]:
                    self._tree.split(leaf, position).used_at = leaf.used_at
            for with_extras in (False, True) if self._needs_snapshots else (False,):
                for leaf in leaves:
                    self._save(leaf, set(), with_extras=with_extras)
            self._disk.close()

    def _best(self, scope: PrefixScope, key: Key) -> tuple[Match, Node | None]:
        """The longest prefix that a sequence can go on from, and the node whose snapshot it needs."""
        match = self._tree.match(scope, key).with_rows()
        if not self._needs_snapshots or not match.length:
            return match, None
        # A sliding window that is not yet full can be wound back, so a later snapshot serves too.
        later = next((node for node in match.path[-1].subtree() if node.snapshot), None)
        if later and later.snapshot and kv.can_trim(later.snapshot):
            return match, later
        usable = (node for node in reversed(match.path) if node.snapshot and node.end <= match.length)
        source = next(usable, None)
        return Match(source.path(), source.end) if source else Match([], 0), source

    def _end_at(self, path: list[Node], position: int) -> list[Node]:
        return [*path[:-1], self._tree.split(path[-1], position)] if position < path[-1].end else path

    def _attach(self, path: list[Node], position: int, snapshot: kv.Cache) -> list[Node]:
        path = self._end_at(path, position)
        self._tree.fill(path[-1], path[-1].rows, snapshot)
        self._tree.touch(path)
        return path

    def _search(self, claim: Claim) -> Future[list[Loaded]] | None:
        if not self._disk:
            return None
        for other in self._new.values():
            if other.search and other.scope == claim.scope and np.array_equal(other.key, claim.key):
                return other.search  # Another choice of the same request.
        rows = self._tree.match(claim.scope, claim.key).with_rows().length
        usable = self._best(claim.scope, claim.key)[0].length
        return self._disk.search(
            claim.scope, claim.key, rows, usable, claim.lender, needs_room=self.bytes > self._room
        )

    def _take_in(self, claim: Claim, found: list[Loaded]) -> None:
        # The list is emptied, since other choices share it, and so that each file's copy is freed.
        while found:
            loaded = found.pop(0)
            key, start = claim.key[: loaded.reach], loaded.entry.start
            path, length = self._tree.match(claim.scope, key).with_rows()
            if length < start:
                continue
            if isinstance(loaded.files, PeerFiles) and not self._fits(loaded):
                logger.warning("A peer sent KV that is not this model's, so the prompt is read instead.")
                found.clear()
            elif loaded.entry.is_snapshot:
                self._attach(path, length, pieces.revive(self._new_cache(), layers_in(loaded)))
            else:
                path = self._tree.insert(claim.scope, key, rows_in(loaded), start)
                pieces.evaluate([node.rows for node in path if node.rows and node.end > start])

    def _fits(self, loaded: Loaded) -> bool:
        """A peer that has served this scope has its key, and could seal arrays that would end the runner."""
        assert self._disk
        entry, blank = loaded.entry, self._disk.blank
        try:
            if entry.is_snapshot:
                return pieces.snapshot_fits(
                    pieces.revive(self._new_cache(), layers_in(loaded)), entry.end, blank
                )
            return pieces.rows_fit(rows_in(loaded), entry.end - entry.start, blank)
        except (ValueError, TypeError, LookupError, AttributeError):
            return False

    def _shed(self) -> None:
        tree = self._tree
        if tree.bytes <= self._limit and len(tree) <= self._max_nodes:
            return
        waiting = [claim for claim in self._claims.values() if not claim.has_copy]
        awaited = {node for claim in waiting for node in tree.match(claim.scope, claim.key).path}
        sources = {self._best(claim.scope, claim.key)[1] for claim in waiting}
        running = [tree.match(claim.scope, claim.key) for claim in self._claims.values() if claim.has_copy]
        saved: set[Node] = set()
        self._eviction.shed(
            self._limit,
            self._max_nodes,
            Awaited(awaited, sources),
            running,
            lambda leaf: self._save(leaf, saved),
        )

    def _save(self, leaf: Node, saved: set[Node], *, with_extras: bool = True) -> None:
        """Writes all that leads to a leaf too, without which its file would be of no use."""
        if not self._disk or not leaf.used_at or leaf.rows is None:
            return
        if leaf not in saved:
            path = leaf.path()
            self._disk.save(path, self._eviction.worth_saving(path, with_extras=with_extras))
            saved.update(path)
        self._disk.hold(leaf.bytes)
