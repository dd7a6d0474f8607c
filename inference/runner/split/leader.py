"""The leading rank's executor, which has every other rank repeat what it is told.

Commands wait in a list until one of them needs the other ranks to act, and then go round as one message. Each
rank keeps a prefix cache of its own, within its own memory and disk. They need not hold the same prefixes: a
sequence starts from the longest that all of them have.
"""

import hmac
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
import msgspec

from inference.jobs import PrefixScope
from inference.runner.batching.rows import Feed
from inference.runner.executor.executor import Step
from inference.runner.models.device import is_device_error
from inference.runner.prefixes.tree import Key
from inference.runner.prompts.pictures.marks import Shown
from inference.runner.split.link import Arrival, LinkError
from inference.runner.split.passes import RankExecutor
from inference.runner.split.workspace import Workspace

# Asking the others for a prefix waits for the steps in flight. Fewer tokens than this are sooner read again.
WORTH_ASKING = 32


class LeadingExecutor(RankExecutor):
    def __init__(self, workspace: Workspace, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._workspace = workspace
        self._commands: list[tuple[str, tuple[object, ...]]] = []
        self._arrivals: dict[int, Arrival | None] = {}  # By the number of the step.

    def longest_chunk(self, context: int) -> int:
        return self._workspace.longest_chunk(context)

    def claim(
        self, id: int, scope: PrefixScope, key: Key, boundaries: Sequence[int], last_line: Sequence[int]
    ) -> None:
        self._tell("claim", id, _for_followers(scope), key.tobytes(), boundaries, last_line)
        self._flush()  # So that all disks are searched at once.
        super().claim(id, scope, key, boundaries, last_line)

    def restore(self, id: int, length: int, pictures: tuple[Shown, ...] = ()) -> int:
        with self._together():
            agreed, offered = self.shorten_claim(id, length), 0
            if self._arrivals and agreed < WORTH_ASKING:
                agreed = self.shorten_claim(id, 0)
            while agreed != offered:  # A rank that needs snapshots may have none where another's prefix ends.
                offered = self.shorten_claim(id, agreed)
                self._tell("offer", id, offered)
                self._flush()
                (agreed,) = self.link.least(offered)
            self._tell("restore", id, length, agreed)
            return super().restore(id, length)

    def step(self, feeds: dict[int, Feed], tokens: mx.array, *_: mx.array) -> Step:
        read = {self._rows[id]: feed.count for id, feed in feeds.items() if feed.is_prompt}
        context = max((row.length for row in read), default=0)
        with self._together(), self._workspace.measuring(sum(read.values()), context):
            self._tell("step", feeds, tokens.tolist())
            self._flush()
            step = super().step(feeds, tokens)
        self._arrivals[step.number] = self.arrival
        return step

    def wait(self, step: Step) -> None:
        """Returns once the step has been through every rank. Its logits may then be evaluated."""
        if arrival := self._arrivals.pop(step.number):
            self.link.wait(arrival)

    def retire(self, step: Step) -> None:
        """No later command will name this step."""
        self._tell("retire", step.number)

    def accept(self, step: Step, counts: dict[int, int]) -> None:
        if fewer := {id: count for id, count in counts.items() if step.fed[id].draft}:
            self._tell("accept", step.number, fewer)
        super().accept(step, counts)

    def keep(self, id: int, scope: PrefixScope, key: Key, step: Step | None = None) -> None:
        self._tell("keep", id, _for_followers(scope), key.tobytes(), step and step.number)
        super().keep(id, scope, key, step)

    def pause(self, ids: Iterable[int]) -> None:
        self._tell("pause", ids := list(ids))
        super().pause(ids)

    def drop(self, keys: dict[int, tuple[PrefixScope, Key] | None]) -> None:
        self._tell("drop", {id: x and (_for_followers(x[0]), x[1].tobytes()) for id, x in keys.items()})
        super().drop(keys)

    def end_caches(self, holders: Collection[str]) -> None:
        self._tell("end_caches", list(holders))
        super().end_caches(holders)

    def tidy(self) -> None:
        if any(name != "retire" for name, _ in self._commands):
            self._flush()
        super().tidy()

    def close(self) -> None:
        self._tell("finish")
        self._flush()
        super().close()
        self.link.part()

    def share_memory(self, running: int, used: int, wanted: int, *, rests: bool) -> Arrival:
        """Says how much KV is used and wanted. The answer is the others' room, ceiling and will to go on."""
        self._tell("share_memory", running, used, wanted, rests)
        self._flush()
        return self.link.ask_least(2**62, 2**62, True)

    def read_chunk(self, id: int, chunk: list[int], *_: mx.array, scored: bool) -> mx.array | None:
        with self._together(), self._workspace.measuring(len(chunk), self._rows[id].length):
            self._tell("read", id, chunk, scored)
            self._flush()
            earlier = self.arrival
            logits = super().read_chunk(id, chunk, scored=scored)
            if earlier:
                self.link.wait(earlier)  # The leader stays at most one chunk ahead.
            return logits

    def _tell(self, name: str, *arguments: object) -> None:
        """Names a method of `Follower`."""
        self._commands.append((name, arguments))

    def _flush(self) -> None:
        self.link.send_message(msgspec.msgpack.encode(self._commands))
        self._commands = []

    @contextmanager
    def _together(self) -> Iterator[None]:
        """An error here cannot be one job's alone, since the other ranks have carried on."""
        try:
            yield
        except Exception as error:
            if is_device_error(error):
                raise
            raise LinkError(f"The leader could not do what it told the others to: {error!r}") from error


def _for_followers(scope: PrefixScope) -> PrefixScope:
    """The link is not encrypted, and the scope's own key also opens its files of other versions and hosts."""
    return PrefixScope(scope.holder, scope.key and hmac.digest(scope.key, b"followers", "sha256"))
