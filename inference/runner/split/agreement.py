"""What the ranks tell each other once they have loaded, so that the leader can plan for them all."""

import math
from typing import NamedTuple

import msgspec

from inference.runner.cache.footprint import Footprint
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import LoadError
from inference.runner.split.link import Link

TYPICAL_LENGTH = 32_768
SMALLEST_SHARE = 1 / 64


class Facts(msgspec.Struct):
    identity: str  # Of the weights and the program.
    share_bytes: int
    footprint: Footprint
    can_always_trim: bool
    can_feed_several: bool
    longest_shared_chunk: int


class Agreed(NamedTuple):
    ratio: float  # This rank's KV for each byte that the leader counts.
    smallest_share: int


def agree(link: Link, model: Model, identity: str) -> Agreed:
    """Makes the leader's model describe the group.

    The leader schedules by one footprint. It is in the leader's own bytes, and large enough that no rank's
    KV, at any length, passes its ratio of it.
    """
    own = Facts(
        identity,
        model.weights_bytes,
        model.footprint,
        model.can_always_trim,
        model.can_feed_several,
        model.longest_shared_chunk,
    )
    everyone = [msgspec.msgpack.decode(each, type=Facts) for each in link.gather(msgspec.msgpack.encode(own))]
    if len({each.identity for each in everyone}) > 1:
        raise LoadError("The workers of this group differ in the model's files. Copy them again.")
    typical = [each.footprint.bytes(TYPICAL_LENGTH) for each in everyone]
    sizes = [max(size, max(typical) * SMALLEST_SHARE) for size in typical]
    ratios = [size / sizes[0] for size in sizes]
    if not link.rank:
        scaled = list(zip((each.footprint for each in everyone), ratios, strict=True))
        windows = {window for footprint, _ in scaled for window in footprint.token_bytes}
        model.footprint = Footprint(
            max(math.ceil(footprint.fixed_bytes / ratio) for footprint, ratio in scaled),
            {
                window: max(
                    math.ceil(footprint.token_bytes.get(window, 0) / ratio) for footprint, ratio in scaled
                )
                for window in windows
            },
        )
        model.can_always_trim = all(each.can_always_trim for each in everyone)
        model.can_feed_several = all(each.can_feed_several for each in everyone)
        model.longest_shared_chunk = min(each.longest_shared_chunk for each in everyone)
    return Agreed(ratios[link.rank], min(each.share_bytes for each in everyone))
