"""Where a model that cannot be wound back takes extra snapshots as it reads a prompt.

Such a model goes on only from a snapshot. Those at a prompt's boundaries and at its end serve a conversation
that grows. The extra ones serve a prompt that branches off anywhere else:

- One at every interval, of a prompt or of a reply, bounds what an edit in mid-history costs beyond
  what it has to.
- One lies nine tenths of the way to the system prompt's end, and another before its last line if that is
  earlier. Agents end it with what differs between their sessions, such as the working folder. If many tools
  follow it, one lies nine tenths of the way to their end too, for a subagent that lacks the last.
- One lies where this prompt branches from those before it, since the next is likely to branch there too. In
  the opening, which is the system prompt and the tools, another lies a little earlier, in case the first two
  folders merely began alike.
"""

import math
from collections.abc import Sequence

from inference.runner.prefixes.tree import SEGMENT, Key

INTERVAL = SEGMENT  # Nodes and files end there anyway.
OPENING_SHARE = 0.9
LINE_TOKENS = 32  # About a line of text.
MIN_GAIN = 64  # A snapshot so near to the start, or to the one that a prompt went on from, saves little.


def opening(boundaries: Sequence[int]) -> int:
    """The length of what other conversations may share. A prompt's last boundary is its own."""
    return boundaries[0] if len(boundaries) > 1 else 0


def extra_stops(
    key: Key, boundaries: Sequence[int], last_line: Sequence[int], cached: int, shared: int
) -> set[int]:
    """For a prompt that starts from `cached` tokens, though it has `shared` in common with earlier ones."""
    start, end = last_line or (opening(boundaries),) * 2
    near_the_end = int(OPENING_SHARE * end)
    stops = {*range(INTERVAL, len(key), INTERVAL), near_the_end, min(start, near_the_end)}
    if (in_the_tools := int(OPENING_SHARE * opening(boundaries))) > end:
        stops.add(in_the_tools)
    if shared < opening(boundaries):
        stops |= {shared, shared - LINE_TOKENS} if shared >= cached + MIN_GAIN else {shared}
    elif shared >= cached + MIN_GAIN:
        stops.add(shared)
    wanted = {_outside_pictures(key, each) for each in stops if cached < each < len(key)}
    return {each for each in wanted if each >= MIN_GAIN}.difference(boundaries)


def is_due(written: int) -> bool:
    """Whether a reply has written enough since its last. It errs early, as a step may add a whole draft."""
    return written >= INTERVAL - INTERVAL // 32


def rank(position: int, boundaries: Sequence[int]) -> float:
    """When memory is short the lowest go first: every second interval, then every second of the rest."""
    return math.inf if position <= opening(boundaries) else max(position & -position, INTERVAL)


def _outside_pictures(key: Key, position: int) -> int:
    """Some models read a picture whole. Its positions have negative numbers."""
    while position and key[position] < 0 and key[position - 1] < 0:
        position -= 1
    return position
