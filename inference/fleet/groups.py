"""Brings the workers of a split model together, and tells each of them when the group has ended.

The leader opens a sealed channel to each follower, and one start of the group lasts as long as those do:

    leader   → the model's version
    follower → an Offer of an address and memory, or an Ending that says why not
    leader   → the Membership, upon which every rank launches its runner
    both     ↔ a Pulse, again and again, and at last an Ending

So gateways only introduce the workers, and a group outlives an outage of theirs or of Redis. A follower joins
only a version that its desired state lists, and only for the worker that this version names as its leader.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from inference.fleet.channels import Channel, ChannelError, Channels
from inference.fleet.links import LinkEnd
from inference.host import Host
from inference.host.ranks import Ending, Follower, Leader, Pulse, Rank
from inference.jobs import ModelSpec
from inference.pipe import Membership, Room

logger = logging.getLogger(__name__)

SERVICE = "group"
PULSE_SECONDS = 0.25
RETRY_SECONDS = 0.25
PAUSE_SECONDS = 1  # After it has been found that a worker is missing.
NEWS_SECONDS = 3  # For a follower to hear of a model that has only just been registered.
PARTING_SECONDS = 1

T = TypeVar("T")


class Offer(Struct, frozen=True, tag=True):
    address: Annotated[str, Meta(pattern=r"\A[0-9.]{7,15}:[0-9]{1,5}\Z")]
    room: Room
    rdma_devices: dict[str, str]  # By the worker that each leads to.


class AbsentError(Exception):
    def __init__(self, reason: str, *, may_pass: bool = True) -> None:
        super().__init__(reason)
        self.may_pass = may_pass


class Groups:
    def __init__(self, host: Host, channels: Channels, link_end: LinkEnd, silence_seconds: float) -> None:
        self._host = host
        self._channels = channels
        self._link_end = link_end
        self._silence_seconds = silence_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        self._started: dict[Rank, asyncio.Event] = {}  # Each is set once the others have been told its end.
        channels.services[SERVICE] = self._follow
        host.gather = self._gather

    @property
    def are_needed(self) -> bool:
        """Whether a worker that is stopping must stay for a leader's replies, of which it holds no ticket."""
        return any(isinstance(rank, Follower) and rank.is_needed for rank in self._started)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Leaving it ends the groups in good order, while their channels are still open."""
        try:
            yield
        finally:
            for rank in self._started:
                rank.stop(f"{self._host.name} is stopping")
            for parted in list(self._started.values()):
                await parted.wait()
            for task in self._tasks:
                task.cancel()

    def _gather(self, leader: Leader) -> None:
        self._tasks.add(task := asyncio.create_task(self._lead(leader)))
        task.add_done_callback(self._tasks.discard)

    async def _lead(self, leader: Leader) -> None:
        give_up_at = time.monotonic() + max(self._silence_seconds, NEWS_SECONDS)
        try:
            while leader.is_wanted:
                try:
                    return await self._lead_once(leader)
                except AbsentError as error:
                    if not (error.may_pass and time.monotonic() < give_up_at):
                        leader.give_up(str(error))
                        return await asyncio.sleep(PAUSE_SECONDS)
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            leader.disband()

    async def _lead_once(self, leader: Leader) -> None:
        async with contextlib.AsyncExitStack() as stack:
            offers, channels = [self._offer(leader)], []
            for name in leader.spec.group[1:]:
                if not (grants := await self._channels.introductions(leader.name, name)):
                    raise AbsentError(f"{name} is not connected", may_pass=False)
                try:
                    channel = await stack.enter_async_context(self._channels.connect(grants[0], SERVICE))
                    channel.patience = self._silence_seconds
                    await channel.send(leader.spec.version.encode())
                    answer: Offer | Ending = await _receive(channel, Offer | Ending)  # type: ignore[arg-type]
                except ChannelError as error:
                    raise AbsentError(
                        f"{name} cannot be reached at its RUSSET_PEER_HOST, {grants[0].endpoint[0]} ({error})"
                    ) from None
                if isinstance(answer, Ending):
                    raise AbsentError(f"{name} {answer.reason}")
                offers.append(answer)
                channels.append(channel)
            member = membership(leader.spec, offers, self._silence_seconds)
            for channel in channels:
                with contextlib.suppress(ChannelError):  # Its first pulse will be missed.
                    await _send(channel, member)
            await self._run(leader, member, channels)

    async def _follow(self, channel: Channel) -> None:
        version = (await channel.receive()).decode(errors="replace")
        rank = self._host.follower(version)
        try:
            if not rank or (rank.name, rank.spec.group[0]) != (channel.grant.model, channel.grant.peer):
                raise AbsentError("has not been told to serve it")
            offer = self._offer(rank)
        except AbsentError as error:
            await _send(channel, Ending("broken", str(error).removeprefix(f"{self._host.name} ")))
            return
        await _send(channel, offer)
        member = await _receive(channel, Membership)
        place = rank.spec.group.index(self._host.name)
        # It listens only where it has offered to, whatever the leader says.
        if member.addresses[place : place + 1] == (offer.address,) and not self._why_not(rank):
            channel.patience = self._silence_seconds
            await self._run(rank, msgspec.structs.replace(member, rank=place), [channel])

    def _why_not(self, rank: Rank) -> str | None:
        if rank.runner or rank.leaving or rank in self._started:
            return "is still ending its last runner"
        return "is shutting down" if self._host.stopping else None

    def _offer(self, rank: Rank) -> Offer:
        if reason := self._why_not(rank):
            raise AbsentError(f"{self._host.name} {reason}")
        try:
            address = self._link_end.free_address()
        except OSError as error:
            raise AbsentError(f"{self._host.name} {self._link_end.explain(error)}") from None
        return Offer(address, self._host.room_for(rank), self._link_end.rdma_devices)

    async def _run(self, rank: Rank, member: Membership, channels: list[Channel]) -> None:
        """From the launch of this rank's runner until the others have been told why it has ended."""
        ended = rank.start(member)
        self._started[rank] = asyncio.Event()
        tasks = [asyncio.create_task(each(rank, x)) for x in channels for each in (_listen, self._pulse)]
        try:
            ending = await ended
            ending = Ending(ending.cause, ending.reason[:2000])
            for task in tasks:
                task.cancel()
            for channel in channels:
                channel.patience = PARTING_SECONDS
                with contextlib.suppress(ChannelError):
                    await _send(channel, ending)
        finally:
            self._started.pop(rank).set()

    async def _pulse(self, rank: Rank, channel: Channel) -> None:
        with contextlib.suppress(ChannelError):  # The listener meets the same fault, once it has read all.
            while True:
                await _send(channel, rank.pulse(stopping=self._host.stopping))
                await asyncio.sleep(PULSE_SECONDS)


def membership(spec: ModelSpec, offers: list[Offer], silence_seconds: float) -> Membership:
    names = spec.group
    assert spec.split
    devices = tuple(
        tuple(None if other == name else offer.rdma_devices.get(other.casefold()) for other in names)
        for name, offer in zip(names, offers, strict=True)
    )
    has_rdma = spec.split == "tensor" and all(row.count(None) == 1 for row in devices)
    return Membership(
        split=spec.split,
        rank=0,
        addresses=tuple(offer.address for offer in offers),
        rooms=tuple(offer.room for offer in offers),
        rdma_devices=devices if has_rdma else (),
        patience=max(silence_seconds - 1, 1),  # The rest of the silence is for spreading the news.
    )


async def _listen(rank: Rank, channel: Channel) -> None:
    peer = channel.grant.peer
    try:
        while isinstance(news := await _receive(channel, Pulse | Ending), Pulse):  # type: ignore[arg-type]
            rank.hear(peer, news)
        where = f"On {peer}: " if news.cause == "failed" else f"on {peer}, "
        rank.end(Ending(news.cause, where + news.reason))
    except ChannelError as error:
        rank.end(Ending("broken", f"{peer} stopped answering ({error})"))


async def _send(channel: Channel, message: Struct) -> None:
    await channel.send(msgspec.json.encode(message))


async def _receive(channel: Channel, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await channel.receive(), type=kind)
    except msgspec.DecodeError:
        raise ChannelError("it broke off") from None
