"""Channels between Relays that a real gateway's end introduces, and the weights that go through them."""

import asyncio
import contextlib
import hashlib

import msgspec
import pytest
from huggingface_hub import constants

from inference.desired import DesiredModel, DesiredState
from inference.fleet.channels import FRAME_BYTES, ChannelError
from inference.fleet.relay import RefusedError, Relay
from inference.fleet.tokens import Invitation
from inference.fleet.weights import SERVICE, WeightsExchange
from inference.host import Host
from inference.hub_cache import WantedFile, blobs
from inference.jobs import ModelSpec
from inference.settings import WorkerSettings
from tests.fleet.jobs import chained, job
from tests.fleet.puppet import new_fleet, token_of
from tests.support.deployment import host_settings
from tests.support.waiting import eventually_async

DESIRED = DesiredState(tuple(DesiredModel(ModelSpec(name, f"team/{name}")) for name in ("open", "secret")))
PAYLOAD = b"A private conversation. " * (FRAME_BYTES // 10)


async def beat(relay):
    with contextlib.suppress(RefusedError):
        while True:
            await relay.beat()
            await asyncio.sleep(relay.link.beat_seconds)


@pytest.fixture
async def workers(fleet, fleet_settings, invitations):
    """The channels of three workers, of which "mini" may serve only the model "open"."""

    async def send_payload(channel):
        await channel.send(PAYLOAD)

    invitations["mini"] = Invitation("salt", ("open",))
    fleet.set_placement(lambda host: DESIRED)
    names = ("first", "second", "mini")
    relays = {name: Relay(token_of(name), fleet_settings, Host(name, host_settings())) for name in names}
    async with contextlib.AsyncExitStack() as stack:
        for name, relay in relays.items():
            await stack.enter_async_context(
                relay.channels.listening(WorkerSettings(), fleet_settings.redis_url)
            )
            WeightsExchange(name, relay.channels, relay.model_of)
            relay.channels.services["payload"] = send_payload
            relay.link.start()
            stack.push_async_callback(relay.link.close)
            stack.callback(asyncio.create_task(beat(relay)).cancel)
        await eventually_async(lambda: all(relay.model_of("team/open") for relay in relays.values()))
        await eventually_async(lambda: relays["mini"].model_of("team/secret") is None)
        yield {name: relay.channels for name, relay in relays.items()}


async def fetch(channels, grant, service="payload", request=None):
    async with channels.connect(grant, service) as channel:
        if request:
            await channel.send(msgspec.json.encode(request))
        return b"".join([frame async for frame in channel.frames()])


async def test_only_workers_that_may_serve_a_model_are_introduced(workers):
    async def peers(name, *ask):
        return sorted(grant.peer for grant in await workers[name].introductions(*ask))

    assert await peers("first", "open") == ["mini", "second"]
    assert await peers("first", "open", "second") == ["second"]
    assert await peers("first", "secret") == ["second"]
    assert await peers("mini", "secret") == await peers("first", "unregistered") == []


async def test_a_grant_opens_one_connection_and_only_with_its_key(workers, monkeypatch):
    monkeypatch.setattr("inference.fleet.channels.GREETING_SECONDS", 1)
    [grant] = await workers["first"].introductions("secret")
    with pytest.raises(ChannelError):
        await fetch(workers["mini"], msgspec.structs.replace(grant, key=token_of("mini").key))
    assert await fetch(workers["first"], grant) == PAYLOAD
    with pytest.raises(ChannelError):
        await fetch(workers["first"], grant)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda a, b, c, end: [a, c, end],
        lambda a, b, c, end: [a, a, b, c, end],
        lambda a, b, c, end: [a, b, c],
    ],
    ids=["a frame is dropped", "a frame is repeated", "the end is cut off"],
)
async def test_the_network_reads_nothing_and_changes_nothing_unnoticed(workers, meddle):
    [grant] = await workers["first"].introductions("secret")
    frames = []

    async def stand_between(asker, to_asker):
        peer, to_peer = await asyncio.open_connection(*grant.endpoint)
        to_peer.write(await asker.readexactly(16))
        to_asker.write(await peer.readexactly(16))
        to_peer.write(await asker.read(1000))
        for _ in range(4):
            size = await peer.readexactly(4)
            frames.append(size + await peer.readexactly(int.from_bytes(size)))
        to_asker.write(b"".join(meddle(*frames)))
        to_asker.close()
        to_peer.close()

    async with await asyncio.start_server(stand_between, "127.0.0.1") as server:
        with pytest.raises(ChannelError):
            await fetch(
                workers["first"], msgspec.structs.replace(grant, endpoint=server.sockets[0].getsockname())
            )
    assert len(b"".join(frames)) > len(PAYLOAD)
    assert b"private" not in b"".join(frames)


async def test_a_revocation_ends_open_channels_and_unused_grants(workers, invitations, monkeypatch):
    async def never_end(channel):
        await channel.send(b"start")
        await channel.receive()

    workers["second"].services["endless"] = never_end
    [used], [unused] = [await workers["first"].introductions("secret") for _ in range(2)]
    async with workers["first"].connect(used, "endless") as channel:
        assert await channel.receive() == b"start"
        invitations["first"] = Invitation("salt", refusal="Revoked.")
        with pytest.raises(ChannelError, match=r"closed|reset"):
            await channel.receive()
    monkeypatch.setattr("inference.fleet.channels.GREETING_SECONDS", 0.3)
    with pytest.raises(ChannelError):
        await fetch(workers["first"], unused)


async def test_a_grant_reaches_only_the_weights_of_its_model(workers, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    digest = hashlib.sha256(b"weights").hexdigest()
    for hub_id in ("team/open", "team/secret"):
        blobs(hub_id).mkdir(parents=True)
        (blobs(hub_id) / digest).write_bytes(b"weights")

    async def ask(hub_id, digest):
        [grant] = await workers["mini"].introductions("open", "first")
        return await fetch(workers["mini"], grant, SERVICE, WantedFile(hub_id, digest, size=7, offset=2))

    assert await ask("team/open", digest) == b"ights"
    assert await ask("team/secret", digest) == b""
    assert await ask("team/open", f"../../models--team--secret/blobs/{digest}") == b""


async def test_a_gateway_knows_who_holds_a_prompt_before_it_takes_a_request(fleet_settings):
    settings = msgspec.structs.replace(fleet_settings, silence_seconds=5)
    relays = [Relay(token_of(name), settings, Host(name, host_settings())) for name in ("first", "second")]
    prompts = [chained(job(str(number), f"Rule {number}. " * 500)) for number in range(8)]
    relays[1].holdings.add([mark for each in prompts for mark in each.marks])
    async with contextlib.AsyncExitStack() as stack:
        for relay in relays:
            await relay.beat()
            relay.link.start()
            stack.push_async_callback(relay.link.close)
            stack.callback(asyncio.create_task(beat(relay)).cancel)
        await (gateway := new_fleet(settings)).start(list)
        stack.push_async_callback(gateway.close)
        assert {gateway._choose(each, ()).worker for each in prompts} == {"second"}
