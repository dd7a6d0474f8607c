"""How many tokens of a prompt to read at once.

A chunk takes a fixed time plus a time for each token. The fixed part can be the larger: latent attention
expands the whole context for every chunk, however small. Sized by time alone, such chunks would shrink until
nearly all the work was overhead. So a chunk fills its time, but also stays large enough to be worth its fixed
cost. The two parts are told apart by comparing chunks of different sizes, and an odd size is tried now and
then.
"""

from dataclasses import dataclass
from typing import NamedTuple

from inference.lending import Speeds


class Limits(NamedTuple):
    seconds: float
    fewest: int
    most: int
    overhead: float  # The share of a chunk's time that its fixed cost may take.


class Device(NamedTuple):
    sole: Limits  # When nothing is decoding.
    shared: Limits  # Beside running replies, which should not pause for as long as a second.
    flex: Limits  # For work that must give way soon.

    def in_stages(self, stages: int) -> "Device":
        """A pipeline's chunk takes its time at every stage, and the last one overlaps with nothing."""
        return Device(*(each._replace(seconds=each.seconds / stages) for each in self))


CPU = Device(Limits(1.0, 32, 2048, 0.2), Limits(0.35, 32, 256, 0.5), Limits(0.1, 32, 128, 0.5))
# Small chunks leave most of a GPU idle.
GPU = Device(Limits(1.0, 512, 2048, 0.2), Limits(0.35, 256, 1024, 0.5), Limits(0.1, 256, 256, 0.5))
DISTINCT = 1.4  # Sizes closer than this ratio differ in time mostly by noise.
PROBE_EVERY = 8
CHEAP_CONTEXT = 1024  # Attention over so many tokens costs at most what the rest of a pass does.
TYPICAL_CHEAP_CONTEXT = 8192  # And over so many, it typically costs that.


@dataclass(slots=True)
class Pace:
    """Both costs grow with the context, so each prompt has its own."""

    token_seconds: float
    fixed_seconds: float = 0.0
    last: tuple[int, float] | None = None  # The latest chunk's tokens and seconds.
    alike: int = 0  # Chunks in a row of much the same size.

    def chunk(self, limits: Limits) -> int:
        size = (limits.seconds - self.fixed_seconds) / self.token_seconds
        if self.last:
            # One noisy timing must not hold the loop for long, so a chunk grows on it by steps.
            tokens, seconds = self.last
            worthwhile = self.fixed_seconds * (1 / limits.overhead - 1) / self.token_seconds
            size = min(max(size, worthwhile), max(2 * tokens, tokens * limits.seconds / seconds))
        size = max(min(int(size), limits.most), limits.fewest)
        if self.alike >= PROBE_EVERY and size < limits.most:
            return size // 2 if size >= 2 * limits.fewest else min(size * 3 // 2, limits.most)
        return size

    def record(self, tokens: int, seconds: float) -> None:
        earlier, self.last = self.last, (tokens, seconds)
        if earlier and not 1 / DISTINCT < tokens / earlier[0] < DISTINCT:
            average = seconds / tokens
            slope = (seconds - earlier[1]) / (tokens - earlier[0])
            self.token_seconds = min(max(slope, average / 50), average)
            self.fixed_seconds = seconds - tokens * self.token_seconds
            self.alike = 0
        else:
            change = seconds / (self.fixed_seconds + tokens * self.token_seconds)
            self.fixed_seconds *= change
            self.token_seconds *= change
            self.alike += 1


@dataclass(slots=True)
class Rate:
    """How fast the latest prompts were read, for a new one to start from. It is cautious until measured."""

    seconds: float = 1 / 64  # For a token.
    context: int = 0  # At which that was measured.
    is_measured: bool = False

    def token_seconds(self, context: int) -> float:
        return self.seconds * max((context + CHEAP_CONTEXT) / (self.context + CHEAP_CONTEXT), 1)

    def likely_seconds(self, context: int) -> float:
        """For a token. It is a fair guess, whereas `token_seconds` errs on the slow side."""
        seconds = self.seconds if self.is_measured else 1 / Speeds().tokens_read
        return seconds * (context + TYPICAL_CHEAP_CONTEXT) / (self.context + TYPICAL_CHEAP_CONTEXT)

    def record(self, tokens: int, context: int, seconds: float, *, is_large: bool) -> None:
        """A small chunk's time is mostly overhead, so it counts only if it is faster than was expected."""
        if is_large or seconds / tokens < self.token_seconds(context):
            self.seconds, self.context, self.is_measured = seconds / tokens, context, True
