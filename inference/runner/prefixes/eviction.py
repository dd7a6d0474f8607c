"""What the prefix cache gives up when memory is short. The cheapest loss comes first:

1. Leaves that have not been used for some minutes, or whose conversation has moved on.
2. Snapshots that a later turn's have replaced.
3. Rows that a running sequence has too. Without this, an agent's own copy would push out the next agent's.
4. Extra snapshots, which only a prompt that branches would use. Those at intervals are thinned out evenly.
5. The least recently used leaves.

A prefix that an admitted sequence is about to take is never given up. Nor is it counted, since the scheduler
has set that sequence's memory aside. That does not cover the extra snapshots along its way.
"""

import itertools
import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from inference.runner.cache import kv
from inference.runner.prefixes import snapshots
from inference.runner.prefixes.tree import Match, Node, Tree

STALE_SECONDS = 300
SPARE_SNAPSHOTS = 2  # For a client that edits or repeats a recent turn.
# A branch that is at most this share of what leads to it is taken for a reply that came back rewritten.
SHORT_BRANCH_SHARE = 1 / 8


class Awaited(NamedTuple):
    nodes: Collection[Node]
    sources: Collection[Node | None]  # Those whose snapshots are about to be used.


class Eviction:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._spare: dict[Node, None] = {}  # Their snapshots have been replaced.
        self._extra: dict[Node, float] = {}  # With their ranks. The lowest goes first.

    def worth_saving(self, path: list[Node], *, with_extras: bool) -> list[Node]:
        """The nodes whose snapshots should go to disk. Extra ones in a system prompt always do."""
        kept = [node for node in path if node.snapshot and node not in self._spare]
        return [node for node in kept if with_extras or self._extra.get(node, math.inf) == math.inf]

    def note_extra(self, node: Node, boundaries: Sequence[int]) -> None:
        self._extra[node] = snapshots.rank(node.end, boundaries)

    def unmark(self, node: Node) -> None:
        """Its snapshot no longer counts as spare or extra."""
        self._spare.pop(node, None)
        self._extra.pop(node, None)

    def note_turn(self, hit: Match, boundaries: Sequence[int]) -> None:
        """A prompt has been found this far, so its conversation has left behind what lies along the way."""
        for node, following in zip(hit.path, hit.path[1:], strict=False):
            # Other conversations share the system prompt.
            if node.end not in boundaries and node.end > min(boundaries, default=0):
                for branch in node.children.values():
                    if (
                        branch is not following
                        and branch.used_at
                        and _tokens(branch) <= node.end * SHORT_BRANCH_SHARE
                    ):
                        self._tree.demote(branch)
        self._review_snapshots(hit, boundaries)

    def _review_snapshots(self, hit: Match, boundaries: Sequence[int]) -> None:
        """Of those that the prompt has passed, it keeps the few that a later branch or edit may need."""
        nodes = [node for node in hit.path if node.snapshot]
        replaced, last_kept = [], 0
        for node, following in itertools.zip_longest(nodes, nodes[1:]):
            self.unmark(node)
            if following and node.end not in boundaries:
                is_fork = sum(bool(branch.used_at) for branch in node.children.values()) > 1
                is_shared = is_fork or node.end <= snapshots.opening(boundaries)
                if not is_shared and following.end - last_kept <= snapshots.INTERVAL:
                    replaced.append(node)
                    continue
                self.note_extra(node, boundaries)
            last_kept = node.end
        for node in replaced[:-SPARE_SNAPSHOTS]:
            self._tree.fill(node, node.rows, None)
        self._spare.update(dict.fromkeys(replaced[-SPARE_SNAPSHOTS:]))

    def shed(
        self,
        max_bytes: int,
        max_nodes: int,
        awaited: Awaited,
        running: Sequence[Match],
        save: Callable[[Node], None],
    ) -> None:
        tree = self._tree

        def evict(leaf: Node) -> None:
            save(leaf)
            self.remove(leaf)

        extras = self._extra.keys() - awaited.sources
        max_bytes += sum(node.bytes - (node in extras) * _snapshot_bytes(node) for node in awaited.nodes)
        while tree.bytes > max_bytes:
            oldest = next((node for node in tree if node not in awaited.nodes), None)
            is_stale = oldest is not None and oldest.used_at < time.time() - STALE_SECONDS
            if is_stale or not (
                self._drop_spare(awaited.nodes)
                or any(self._drop_shared_rows(each, awaited.nodes) for each in running)
                or self._drop_extra(awaited.sources)
            ):
                assert oldest
                evict(oldest)
        while len(tree) > max_nodes:
            # Whoever has the most pays, so that one user's many small requests cost the others nothing.
            ((scope, _),) = tree.nodes_by_scope.most_common(1)
            leaf = next((node for node in tree if node.scope == scope and node not in awaited.nodes), None)
            if leaf is None:
                break
            evict(leaf)

    def remove(self, branch: Node) -> None:
        for node in branch.subtree():
            self.unmark(node)
        self._tree.remove(branch)

    def _drop_spare(self, awaited: Collection[Node]) -> bool:
        node = next((node for node in self._spare if node not in awaited), None)
        if node:
            del self._spare[node]
            self._tree.fill(node, node.rows, None)
        return node is not None

    def _drop_extra(self, sources: Collection[Node | None]) -> bool:
        node = min(
            (node for node in self._extra if node not in sources), key=self._extra.__getitem__, default=None
        )
        if node:
            del self._extra[node]
            self._tree.fill(node, node.rows, None)
        return node is not None

    def _drop_shared_rows(self, running: Match, awaited: Collection[Node]) -> bool:
        """Gives up the last rows that a running sequence has too, unless a long branch needs them."""
        path, length = running.with_rows()
        if not path or not (node := path[-1]).rows or node in awaited:
            return False
        branches = [child for child in node.children.values() if child.rows is not None]
        if (
            node.end - length + sum(_tokens(each) for each in branches if each.used_at)
            > length * SHORT_BRANCH_SHARE
        ):
            return False
        for branch in branches:
            self.remove(branch)
        self._tree.fill(node, None, node.snapshot)
        return True


def _snapshot_bytes(node: Node) -> int:
    return kv.size(node.snapshot or [])


def _tokens(branch: Node) -> int:
    return sum(len(node.tokens) for node in branch.subtree())
