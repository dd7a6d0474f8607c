"""Starts one rank of a split model: it joins the ring, loads its share, and then leads or follows."""

from inference.jobs import NO_DRAFT
from inference.pipe import Launch
from inference.runner.executor.model import Model
from inference.runner.models.checkpoint import Checkpoint, LoadError, naming_damage
from inference.runner.models.weights import wire_memory
from inference.runner.prefixes.disk import DiskTier
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.room import wait_for_room
from inference.runner.process.vitals import Vitals
from inference.runner.split.agreement import agree
from inference.runner.split.engine import SplitEngine
from inference.runner.split.follower import Follower
from inference.runner.split.leader import LeadingExecutor
from inference.runner.split.link import Link
from inference.runner.split.passes import RankExecutor
from inference.runner.split.shares import load_share, take_share


def start_rank(
    checkpoint: Checkpoint, launch: Launch, link: Link, send: Send, inbox: Inbox, vitals: Vitals
) -> tuple[SplitEngine | Follower, Model]:
    spec, member, settings = launch.model, launch.member, launch.settings
    assert member
    if checkpoint.kind != "text":
        raise LoadError("A split model reads no pictures. Give it --kind text, to serve it without them.")
    if spec.draft not in (None, NO_DRAFT):
        raise LoadError("A split model cannot have a --draft network. It still drafts from its prompts.")
    with naming_damage(checkpoint.folder, checkpoint.adapter):
        share = take_share(checkpoint, member, link)
        wait_for_room(share.bytes, launch.memory_budget, inbox, vitals)
        vitals.update(state="loading")
        wire_memory(settings.wired_share, launch.memory_budget)
        model = load_share(share, member, spec.kv_bits, launch.memory_budget)
    disk = DiskTier.open(settings, [checkpoint], model.blank, inbox.ended_caches, share.name)
    ratio = agree(link, model, checkpoint.revision)
    parts = model, settings, disk, link
    if member.rank:
        return Follower(RankExecutor(*parts), ratio, inbox, vitals), model
    return SplitEngine(LeadingExecutor(*parts), settings, inbox, vitals, send), model
