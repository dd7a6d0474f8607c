"""A radix tree of tokens for each scope, in which prompts that begin alike share their rows.

A node holds a run of tokens with their rows, and perhaps a snapshot for the position after them. No node
crosses a multiple of SEGMENT, which bounds the cost of splitting one, the size of its file, and what one
eviction loses.

A node may give up its rows while a running sequence has a copy of them. It keeps its snapshot, and gets its
rows back when the sequence ends. If a node has no rows, neither has any node below it.

A node also has the marks (inference/chains.py) that fall within it, so they go when its tokens do.

A node is always listed as used later than those below it, so the least recently used is a leaf.
"""

import time
from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inference.jobs import PrefixScope
from inference.runner.cache import kv
from inference.runner.prefixes import pieces
from inference.runner.prefixes.pieces import Rows

SEGMENT = 2048

# A number for each position. 64 bits leave room for input that has no token of its own: a picture's
# placeholders are the same for every picture, so its digest must stand in their place, as negative numbers.
Key = NDArray[np.int64]


def common_length(one: Key, other: Key) -> int:
    length = min(len(one), len(other))
    differs = one[:length] != other[:length]
    return int(differs.argmax()) if differs.any() else length


@dataclass(eq=False, slots=True)
class Node:
    scope: PrefixScope
    parent: "Node | None"
    start: int
    tokens: Key
    rows: Rows | None = None
    snapshot: kv.Cache | None = None
    children: dict[int, "Node"] = field(default_factory=dict)  # By their first tokens.
    marks: dict[int, int] = field(default_factory=dict)  # Each with its position.
    cuts: set[int] = field(default_factory=set)  # Where later prompts are likely to leave these tokens.
    bytes: int = 0
    used_at: float = 0  # By time.time(), which goes on while a Mac sleeps. 0: its conversation has moved on.

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    def path(self) -> list["Node"]:
        """From the first token to here."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def subtree(self) -> list["Node"]:
        """Each node comes before those below it."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.children.values())
        return nodes


class Match(NamedTuple):
    path: list[Node]  # The last may match only in part.
    length: int

    def with_rows(self) -> "Match":
        """The part that has its rows."""
        path = [node for node in self.path if node.rows is not None]
        return Match(path, min(self.length, path[-1].end) if path else 0)


class Tree:
    def __init__(self) -> None:
        self.bytes = 0
        self.nodes_by_scope: Counter[PrefixScope] = Counter()
        self.marks: set[int] = set()
        self.changed_marks: set[int] = set()  # Those that have come or gone, until the caller empties it.
        self._roots: dict[PrefixScope, Node] = {}
        self._nodes: OrderedDict[Node, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Node]:
        """The least recently used first."""
        return iter(self._nodes)

    @property
    def roots(self) -> list[Node]:
        return list(self._roots.values())

    def match(self, scope: PrefixScope, key: Key) -> Match:
        path, length, node = [], 0, self._roots.get(scope)
        while node and length == node.end < len(key) and (node := node.children.get(int(key[length]))):
            path.append(node)
            length += common_length(node.tokens, key[length:])
        return Match(path, length)

    def insert(self, scope: PrefixScope, key: Key, rows: Rows, first: int = 0) -> list[Node]:
        """Adds what is new, from rows that begin at `first`. The copies are left to be evaluated."""
        path, length = self.match(scope, key)
        if path and length < path[-1].end and (length < len(key) or path[-1].rows is None):
            path[-1] = self.split(path[-1], length)
        while length < len(key):
            end = min(len(key), (length // SEGMENT + 1) * SEGMENT)
            parent = path[-1] if path else self._roots.setdefault(scope, Node(scope, None, 0, key[:0].copy()))
            path.append(self._add(parent, key[length:end].copy()))
            length = end
        for node in path:
            if node.rows is None:
                self.fill(node, pieces.cut(rows, node.start - first, node.end - first), node.snapshot)
        path = [node for node in path if node is path[-1] or not self._merge_down(node)]
        self.touch(path)
        return path

    def split(self, node: Node, position: int) -> Node:
        """Gives the tokens before the position to a new parent. The caller must touch its path."""
        assert node.parent
        count, rows = position - node.start, node.rows
        head = self._add(node.parent, node.tokens[:count].copy())
        node.parent, node.start, node.tokens = head, position, node.tokens[count:].copy()
        head.children[int(node.tokens[0])] = node
        head.marks = {mark: at for mark, at in node.marks.items() if at <= position}
        node.marks = {mark: at for mark, at in node.marks.items() if at > position}
        head.cuts = {at for at in node.cuts if at <= position}
        node.cuts -= head.cuts
        halves: list[Rows | None] = [None, None]
        if rows is not None:
            copies = [pieces.cut(rows, 0, count), pieces.cut(rows, count, count + len(node.tokens))]
            pieces.evaluate(copies)
            halves = [*copies]
        self.fill(head, halves[0], None)
        self.fill(node, halves[1], node.snapshot)
        return head

    def fill(self, node: Node, rows: Rows | None, snapshot: kv.Cache | None) -> None:
        size = node.tokens.nbytes + pieces.size_of((rows or {}).values()) + kv.size(snapshot or [])
        self.bytes += size - node.bytes
        node.rows, node.snapshot, node.bytes = rows, snapshot, size

    def add_marks(self, path: list[Node], length: int, marks: dict[int, int]) -> None:
        """Those of a prompt that lie within the first `length` tokens of its path."""
        for mark in marks.keys() - self.marks:
            if (position := marks[mark]) <= length:
                path[bisect_left(path, position, key=lambda node: node.end)].marks[mark] = position
                self.marks.add(mark)
                self.changed_marks.add(mark)

    def add_cuts(self, path: list[Node], positions: Iterable[int]) -> None:
        """One past the path's end waits in its last node, which the tokens that follow will join."""
        for position in positions:
            path[bisect_left(path, min(position, path[-1].end), key=lambda node: node.end)].cuts.add(position)

    def touch(self, path: list[Node]) -> None:
        now = time.time()
        for node in reversed(path):
            self._nodes.move_to_end(node)
            node.used_at = now

    def demote(self, branch: Node) -> None:
        for node in branch.subtree():
            self._nodes.move_to_end(node, last=False)
            node.used_at = 0

    def remove(self, branch: Node) -> None:
        assert branch.parent
        del branch.parent.children[int(branch.tokens[0])]
        for node in branch.subtree():
            self._forget(node)
        if not self.nodes_by_scope[branch.scope]:
            del self._roots[branch.scope], self.nodes_by_scope[branch.scope]

    def _add(self, parent: Node, tokens: Key) -> Node:
        node = parent.children[int(tokens[0])] = Node(parent.scope, parent, parent.end, tokens)
        self._nodes[node] = None
        self.nodes_by_scope[node.scope] += 1
        return node

    def _forget(self, node: Node) -> None:
        del self._nodes[node]
        self.nodes_by_scope[node.scope] -= 1
        self.bytes -= node.bytes
        self.marks.difference_update(node.marks)
        self.changed_marks.update(node.marks)
        node.rows = node.snapshot = None  # Parents and children refer to each other, and are collected late.

    def _merge_down(self, node: Node) -> bool:
        """Lets an only child take over the node, unless something ends there. Or each turn adds nodes."""
        if node.snapshot or len(node.children) != 1 or node.end % SEGMENT == 0:
            return False
        (child,) = node.children.values()
        assert node.parent
        child.parent, child.start = node.parent, node.start
        child.tokens = np.concatenate([node.tokens, child.tokens])
        node.parent.children[int(node.tokens[0])] = child
        child.marks, node.marks = node.marks | child.marks, {}
        child.cuts |= node.cuts
        self.fill(child, pieces.join([node.rows or {}, child.rows or {}], len(child.tokens)), child.snapshot)
        self._forget(node)
        return True
