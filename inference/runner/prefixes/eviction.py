"""What the prefix cache gives up when memory is short. The cheapest loss comes first:

1. Leaves that have not been used for some minutes, or whose conversation has moved on.
2. Snapshots that a later turn's have replaced.
3. Rows that a running sequence has too. Without this, an agent's own copy would push out the next agent's.
4. The least recently used leaves.

A prefix that an admitted sequence is about to take is never given up. Nor is it counted, since the scheduler
has set that sequence's memory aside.
"""

import time
from collections.abc import Callable, Collection, Sequence

from inference.runner.prefixes.tree import Match, Node, Tree

STALE_SECONDS = 300
SPARE_SNAPSHOTS = 2  # For a client that edits or repeats a recent turn.
# A branch that is at most this share of what leads to it is taken for a reply that came back rewritten.
SHORT_BRANCH_SHARE = 1 / 8


class Eviction:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._spare: dict[Node, None] = {}  # Their snapshots have been replaced.

    def is_spare(self, node: Node) -> bool:
        return node in self._spare

    def note_turn(self, hit: Match, boundaries: Sequence[int]) -> None:
        """A prompt has been found this far, so its conversation has left behind what lies along the way."""
        replaced = []
        for node, following in zip(hit.path, [*hit.path[1:], None], strict=False):
            self._spare.pop(node, None)
            if following is None or node.end in boundaries:
                continue
            if node.snapshot:
                replaced.append(node)
            if node.end > min(boundaries, default=0):  # Other conversations share the system prompt.
                for branch in node.children.values():
                    if (
                        branch is not following
                        and branch.used_at
                        and _tokens(branch) <= node.end * SHORT_BRANCH_SHARE
                    ):
                        self._tree.demote(branch)
        for node in replaced[:-SPARE_SNAPSHOTS]:
            self._tree.fill(node, node.rows, None)
        self._spare.update(dict.fromkeys(replaced[-SPARE_SNAPSHOTS:]))

    def shed(
        self,
        max_bytes: int,
        max_nodes: int,
        awaited: Collection[Node],
        running: Sequence[Match],
        save: Callable[[Node], None],
    ) -> None:
        tree = self._tree

        def evict(leaf: Node) -> None:
            save(leaf)
            self.remove(leaf)

        max_bytes += sum(node.bytes for node in awaited)
        while tree.bytes > max_bytes:
            oldest = next(node for node in tree if node not in awaited)
            is_stale = oldest.used_at < time.time() - STALE_SECONDS
            if is_stale or not (
                self._drop_spare(awaited) or any(self._drop_shared_rows(each, awaited) for each in running)
            ):
                evict(oldest)
        while len(tree) > max_nodes:
            # Whoever has the most pays, so that one user's many small requests cost the others nothing.
            ((scope, _),) = tree.nodes_by_scope.most_common(1)
            leaf = next((node for node in tree if node.scope == scope and node not in awaited), None)
            if leaf is None:
                break
            evict(leaf)

    def remove(self, branch: Node) -> None:
        for node in branch.subtree():
            self._spare.pop(node, None)
        self._tree.remove(branch)

    def _drop_spare(self, awaited: Collection[Node]) -> bool:
        node = next((node for node in self._spare if node not in awaited), None)
        if node:
            del self._spare[node]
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


def _tokens(branch: Node) -> int:
    return sum(len(node.tokens) for node in branch.subtree())
