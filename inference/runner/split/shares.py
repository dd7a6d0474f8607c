"""Divides a model's weights between the ranks of a group, and reads one rank's share."""

import gc
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import mlx.core as mx

from inference.pipe import Membership, Room
from inference.runner.cache import kv
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.cpu import returning_memory
from inference.runner.models.weights import limit_buffer_pool, plan_weights, widen
from inference.runner.split.files import SplitCheckpoint, inputs_of, open_lazily, shards_behind
from inference.runner.split.link import Link, shorten_sums
from inference.runner.split.stage import Stage, made_up, possible_cuts, watch

FULLEST = 0.9


class Share(NamedTuple):
    network: Any  # Nothing of it has been read yet.
    others: list[mx.array]  # Its weights outside that network, such as the leader's embedding.
    name: str  # Ranks whose shares have the same name hold the same KV.

    @property
    def weights(self) -> list[mx.array]:
        return kv.arrays_in([self.network.parameters(), self.others])

    @property
    def bytes(self) -> int:
        return kv.array_bytes(self.weights)


def take_share(checkpoint: SplitCheckpoint, link: Link) -> tuple[Share, set[str]]:
    """Also names the shards that hold it."""
    member, (network, tensors) = link.member, open_lazily(checkpoint)
    try:
        if member.split == "tensor":
            _shard(network, link)  # First, since a part does not keep the layout of a widened matrix.
        if plan_weights(checkpoint, sum(room.most for room in member.rooms)).widened:
            widen(network)
        whole = Share(network, [], f"part {link.rank + 1} of {link.size}")
        share = whole if member.split == "tensor" else _pipeline(network, member)
    except LoadError:
        raise
    except Exception as error:
        raise _refusal(member, error, has_shard=hasattr(network, "shard")) from error
    return share, shards_behind(share.weights, tensors)


@returning_memory()
def load_share(share: Share, link: Link, kv_bits: int | None) -> Model:
    gc.collect()  # The graphs that found the share would keep each weight alive beside its rewritten form.
    mx.set_cache_limit(0)  # And so would MLX's pool of buffers.
    # A weight is briefly in memory beside the matrix that it is cut or copied from. So they are read one at
    # a time, and the largest while there is the most room.
    for weight in sorted(share.weights, key=lambda each: -each.nbytes):
        mx.eval(weight)
    member, share_bytes = link.member, share.bytes
    link.all_agree(True)  # A tensor split's trials must not wait on the GPU for a rank with a slower disk.
    try:
        if isinstance(share.network, Stage):
            _check_stage(share.network, is_leader=not member.rank)
            kv_bits = None if share.network.leaves_full_attention else kv_bits
        model = Model(share.network, kv_bits, all_agree=link.all_agree if member.split == "tensor" else bool)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise _refusal(member, error) from error
    if not model.grouped:
        raise LoadError("Only a model that batches by group can be split, and this one does not.")
    if isinstance(stage := share.network, Stage):
        model.width = stage.logits(made_up(mx.array([0]), stage.returns)).shape[-1]
    model.weights_bytes = share_bytes
    limit_buffer_pool(share_bytes // 2)  # Where a whole model's pool follows its host's budget.
    return model


def divide_between(rooms: Sequence[Room], sizes: Sequence[int], outer: int) -> list[range]:
    """By the memory that is free, if that leaves each rank some for KV. Otherwise other models must go."""
    blocks = divide(sizes, [room.free for room in rooms], outer)
    shares = [sum(sizes[each.start : each.stop]) + (0 if each.start else outer) for each in blocks]
    if all(share <= FULLEST * room.free for share, room in zip(shares, rooms, strict=True)):
        return blocks
    return divide(sizes, [room.most for room in rooms], outer)


def divide(sizes: Sequence[int], rooms: Sequence[int], outer: int) -> list[range]:
    """Gives each rank some consecutive blocks of layers, so that the fullest rank is as empty as it can be.

    The first rank also holds the `outer` bytes, which belong to no layer.
    """
    ends = [0, *(outer + each for each in accumulate(sizes))]
    # For each count of blocks: the fullest share that they can have on the ranks so far, and the cuts.
    best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0.0, (0,))}
    for room in rooms:
        best = {
            end: min(
                (max(fullest, (ends[end] - ends[start]) / max(room, 1)), (*cuts, end))
                for start, (fullest, cuts) in best.items()
                if start < end
            )
            for end in range(min(best) + 1, len(ends))
        }
    return [range(*pair) for pair in pairwise(best[len(sizes)][1])]


def _pipeline(network: Any, member: Membership) -> Share:
    layers, seen = list(network.layers), watch(network)
    cuts = possible_cuts(seen)
    if len(cuts) <= len(member.rooms):
        raise LoadError(
            f"This model's layers make at most {len(cuts) - 1} stages. Give it no more workers than that."
        )
    inner = {id(weight) for layer in layers for weight in kv.arrays_in(layer.parameters())}
    outer = [weight for weight in kv.arrays_in(network.parameters()) if id(weight) not in inner]
    sizes = [
        kv.array_bytes([layer.parameters() for layer in layers[slice(*pair)]]) for pair in pairwise(cuts)
    ]
    blocks = divide_between(member.rooms, sizes, kv.array_bytes(outer))[member.rank]
    span = range(cuts[blocks.start], cuts[blocks.stop])
    stage = Stage(network, seen, span)
    if member.rank:  # Some networks give every layer an embedding of its own.
        outer = [outer[at] for at in inputs_of([stage(mx.array([[0, 1]]), cache=stage.make_cache())], outer)]
    return Share(
        stage, outer, f"layers {span.start + 1} to {span.stop}" if span[1:] else f"layer {span.stop}"
    )


def _shard(network: Any, link: Link) -> None:
    if not hasattr(network, "shard"):
        raise LoadError("mlx-lm cannot split this architecture's tensors. Use --split pipeline.")
    network.shard(link.group)
    if not link.member.rdma_devices:
        shorten_sums(link.group)


def _check_stage(stage: Stage, *, is_leader: bool) -> None:
    tokens = mx.array([[0, 1]])
    outputs = [stage(tokens, cache=stage.make_cache())]
    outputs += [stage.logits(made_up(tokens[0], stage.returns))] if is_leader else []
    if any(mx.isnan(each).any() for each in outputs):
        raise NotImplementedError("Its layers pass more than a hidden state from one to the next.")


def _refusal(member: Membership, error: Exception, *, has_shard: bool = False) -> LoadError:
    hint = "Use --split tensor." if has_shard else ""
    if member.split == "tensor":
        hint = "Its heads must divide evenly between them; or use --split pipeline."
    return LoadError(
        f"This model cannot have a {member.split} split over {len(member.rooms)} workers ({error}). {hint}"
    )
