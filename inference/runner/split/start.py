"""Starts one rank of a split model: it downloads and loads its share, and then leads or follows."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import TypeVar

from inference.cache_folder import CacheFolder
from inference.pipe import Launch
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import naming_damage
from inference.runner.models.weights import wire_memory
from inference.runner.prefixes.disk import DiskTier
from inference.runner.prefixes.fingerprint import fingerprint
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.room import check_budget, wait_for_room
from inference.runner.process.vitals import Vitals
from inference.runner.split.agreement import agree
from inference.runner.split.engine import SplitEngine
from inference.runner.split.files import SplitCheckpoint
from inference.runner.split.follower import Follower
from inference.runner.split.leader import LeadingExecutor
from inference.runner.split.link import Link
from inference.runner.split.passes import RankExecutor
from inference.runner.split.shares import load_share, take_share

MEETING_SECONDS = 0.05

T = TypeVar("T")


def start_rank(
    checkpoint: SplitCheckpoint, launch: Launch, link: Link, send: Send, inbox: Inbox, vitals: Vitals
) -> tuple[SplitEngine | Follower, Model]:
    spec, member, settings = launch.model, launch.member, launch.settings
    assert member
    with naming_damage(checkpoint.folder, checkpoint.adapter):
        share, shards = take_share(checkpoint, member, link)
        vitals.update(share=share.name, weights_bytes=share.bytes)
        check_budget(share.bytes, launch)

        def download() -> SplitCheckpoint:
            fetched = checkpoint.with_shards(shards, vitals.download_bar())
            vitals.update(state="waiting")
            return fetched

        if (fetched := _beside_others(link, download)).absent != checkpoint.absent:
            share, _ = take_share(fetched, member, link)
        # Every group takes its workers' memory in the order of their names, so no two wait for each other.
        take_room = partial(wait_for_room, share.bytes, launch, inbox, vitals)
        for name in sorted(spec.group):
            _beside_others(link, take_room if name == spec.group[member.rank] else lambda: None)
        vitals.update(state="loading")
        wire_memory(settings.wired_share, launch.memory_budget)
        model = load_share(share, member, link, spec.kv_bits, launch.memory_budget)
    disk = _open_disk_tier(replace(fetched, own=shards), share.name, model, launch, link, inbox)
    ratio = agree(link, model, checkpoint.revision)
    parts = model, settings, disk, link
    if member.rank:
        return Follower(RankExecutor(*parts), ratio, inbox, vitals), model
    return SplitEngine(LeadingExecutor(*parts), settings, inbox, vitals, send), model


def _open_disk_tier(
    checkpoint: SplitCheckpoint, share: str, model: Model, launch: Launch, link: Link, inbox: Inbox
) -> DiskTier | None:
    """A rank's KV follows from the other ranks' weights too. Each digests its own shards, and tells them."""
    folder = CacheFolder(launch.settings)
    if not any(link.gather(b"on" if folder.max_bytes else b"")):
        return None
    own = _beside_others(link, partial(fingerprint, checkpoint, folder.root.with_name("digests")))
    identity = repr([share, link.gather(own.encode())])
    return DiskTier.open(launch.settings, [checkpoint], model.blank, inbox.ended_caches, identity)


def _beside_others(link: Link, work: Callable[[], T]) -> T:
    """Returns once every rank has done its work, which may take hours. MLX would spin a core meanwhile."""
    result = ThreadPoolExecutor(1).submit(work)
    wait([result], MEETING_SECONDS / 10)
    while True:
        if is_done := result.done():
            result.result()  # Its error ends this rank at once.
        if link.all_agree(is_done):
            return result.result()
        time.sleep(MEETING_SECONDS)
