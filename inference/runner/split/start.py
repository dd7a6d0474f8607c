"""Starts one rank of a split model: it downloads and loads its share, and then leads or follows."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import TypeVar

from inference.cache_folder import CacheFolder
from inference.kinds import SINGLE_PURPOSE_KINDS
from inference.pipe import Launch
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import LoadError, naming_damage
from inference.runner.models.cpu import BlasThreads
from inference.runner.models.weights import wire_memory
from inference.runner.prefixes.disk import DiskTier
from inference.runner.prefixes.fingerprint import fingerprint
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import Intake
from inference.runner.process.opening import announce, open_intake
from inference.runner.process.room import check_budget, wait_for_room
from inference.runner.process.vitals import Vitals
from inference.runner.split.agreement import agree
from inference.runner.split.engine import SplitEngine
from inference.runner.split.files import SplitCheckpoint, fetch_outline
from inference.runner.split.follower import Follower
from inference.runner.split.leader import LeadingExecutor
from inference.runner.split.link import Link
from inference.runner.split.passes import RankExecutor
from inference.runner.split.shares import load_share, take_share
from inference.runner.split.workspace import Workspace

MEETING_SECONDS = 0.05

T = TypeVar("T")


def start_rank(
    link: Link,
    launch: Launch,
    openblas: ctypes.CDLL | None,
    send: Send,
    inbox: Inbox,
    intake: Intake,
    vitals: Vitals,
) -> tuple[SplitEngine | Follower, BlasThreads | None]:
    settings = launch.settings
    checkpoint = fetch_outline(launch.model, settings.home, vitals.download_bar())
    vitals.update(kind=checkpoint.kind, source=launch.model.source, revision=checkpoint.revision)
    if checkpoint.kind in SINGLE_PURPOSE_KINDS:
        raise LoadError("Only a model that writes text can be split. Give this one --replicas instead.")
    if checkpoint.kind != "text":
        raise LoadError("A split model reads no pictures. Give it --kind text, to serve it without them.")
    blas = BlasThreads(openblas, checkpoint.weights_bytes(widened=True)) if openblas else None
    if not link.rank:
        open_intake(checkpoint, intake, vitals)
    model, disk = _load(checkpoint, launch, link, inbox, vitals)
    ratio, smallest_share = agree(link, model, checkpoint.revision)
    rank: SplitEngine | Follower
    if link.rank:
        rank = Follower(RankExecutor(model, settings, disk, link), ratio, inbox, vitals)
    else:
        executor = LeadingExecutor(Workspace(smallest_share), model, settings, disk, link)
        rank = SplitEngine(executor, settings, inbox, vitals, send)
    announce(model.weights_bytes, vitals)
    return rank, blas


def _load(
    checkpoint: SplitCheckpoint, launch: Launch, link: Link, inbox: Inbox, vitals: Vitals
) -> tuple[Model, DiskTier | None]:
    spec = launch.model
    with naming_damage(checkpoint.folder, checkpoint.adapter):
        share, shards = take_share(checkpoint, link)
        vitals.update(share=share.name, weights_bytes=share.bytes)
        check_budget(share.bytes, launch)

        def download() -> SplitCheckpoint:
            fetched = checkpoint.with_shards(shards, vitals.download_bar())
            vitals.update(state="waiting")
            return fetched

        if (fetched := _beside_others(link, download)).absent != checkpoint.absent:
            share, _ = take_share(fetched, link)
        # Every group takes its workers' memory in the order of their names, so no two wait for each other.
        take_room = partial(wait_for_room, share.bytes, launch, inbox, vitals)
        for name in sorted(spec.group):
            _beside_others(link, take_room if name == spec.group[link.rank] else lambda: None)
        vitals.update(state="loading")
        wire_memory(launch.settings.wired_share, launch.memory_budget)
        model = load_share(share, link, spec.kv_bits)
    return model, _open_disk_tier(replace(fetched, own=shards), share.name, model, launch, link, inbox)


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
