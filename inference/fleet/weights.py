"""Passes files of weights between workers, so that a fleet takes each from the hub only once.

A runner that is about to download one first asks its own worker, over a private socket, since runners hold no
keys. The worker relays what a peer has. The runner checks that against the hub's digest, takes whatever is
missing from the hub, and only then closes the socket. So a worker knows which files it is fetching, and how.

A peer that is still fetching the file passes it on as it grows. When several workers want a file that none
has, as when a model is pinned, those with later names wait for the first, which goes to the hub.
"""

import asyncio
import contextlib
import logging
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Literal

import msgspec

from inference.fleet.channels import FRAME_BYTES, PATIENCE_SECONDS, Channel, ChannelError, Channels
from inference.fleet.messages import Grant
from inference.hub_cache import PEERS_SOCKET, WantedFile, blobs

logger = logging.getLogger(__name__)

SERVICE = "weights"
POLL_SECONDS = 0.05
# A peer that trickles would otherwise hold a load up for ever.
LEAST_BYTES_A_SECOND = 20_000

_decode_wanted = msgspec.json.Decoder(WantedFile).decode


class WeightsExchange:
    def __init__(self, name: str, channels: Channels, model_of: Callable[[str], str | None]) -> None:
        """`model_of` names a model for which this worker needs a hub id."""
        self._name = name
        self._channels = channels
        self._model_of = model_of
        self._fetching: dict[str, Literal["peers", "hub"]] = {}  # Where each is coming from, by its digest.
        channels.services[SERVICE] = self._give

    @contextlib.asynccontextmanager
    async def serving_runners(self) -> AsyncIterator[None]:
        with tempfile.TemporaryDirectory(prefix="russet-") as folder:
            path = os.environ[PEERS_SOCKET] = f"{folder}/peers"
            server = await asyncio.start_unix_server(self._answer_runner, path)
            try:
                yield
            finally:
                server.close()
                del os.environ[PEERS_SOCKET]

    async def _answer_runner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # These errors say that the runner has died. uvloop's is a RuntimeError.
        with contextlib.closing(writer), contextlib.suppress(OSError, RuntimeError, msgspec.DecodeError):
            wanted = _decode_wanted(await reader.readline())
            self._fetching[wanted.digest] = "peers"
            try:
                model = self._model_of(wanted.hub_id)
                for grant in await self._channels.introductions(model) if model else ():
                    if wanted.offset < wanted.size:
                        await self._take(grant, wanted, writer)
                self._fetching[wanted.digest] = "hub"
                writer.write_eof()
                await reader.read()
            finally:
                self._fetching.pop(wanted.digest, None)

    async def _take(self, grant: Grant, wanted: WantedFile, runner: asyncio.StreamWriter) -> None:
        """Advances `wanted.offset` by what the peer gave."""
        began, start = time.monotonic(), wanted.offset
        try:
            async with self._channels.connect(grant, SERVICE) as channel:
                await channel.send(msgspec.json.encode(wanted))
                async for frame in channel.frames():
                    if wanted.offset + len(frame) > wanted.size:
                        raise ChannelError("it sent more than the file holds")
                    runner.write(frame)
                    wanted.offset += len(frame)
                    await runner.drain()
                    if (
                        time.monotonic() - began
                        > PATIENCE_SECONDS + (wanted.offset - start) / LEAST_BYTES_A_SECOND
                    ):
                        raise ChannelError("it is too slow")
        except ChannelError as error:
            logger.warning("Could not fetch %s from %s: %s.", wanted.hub_id, grant.peer, error)
        if fetched := wanted.offset - start:
            logger.info("Fetched %.1f MiB of %s from %s.", fetched / 2**20, wanted.hub_id, grant.peer)

    async def _give(self, channel: Channel) -> None:
        try:
            wanted = _decode_wanted(await channel.receive())
        except msgspec.DecodeError:
            return
        if wanted.hub_id not in channel.grant.hub_ids or not re.fullmatch(r"[0-9a-f]{64}", wanted.digest):
            return
        blob, offset, sent_at = blobs(wanted.hub_id) / wanted.digest, wanted.offset, time.monotonic()
        while offset < wanted.size and time.monotonic() - sent_at < PATIENCE_SECONDS:
            origin = self._fetching.get(wanted.digest)
            is_coming = origin == "hub" or (origin == "peers" and self._name < channel.grant.peer)
            if data := await asyncio.to_thread(_read, blob, offset, or_part=is_coming):
                await channel.send(data)
                offset, sent_at = offset + len(data), time.monotonic()
            elif is_coming:
                await asyncio.sleep(POLL_SECONDS)
            else:
                return


def _read(blob: Path, offset: int, *, or_part: bool) -> bytes:
    for path in (blob, blob.with_suffix(".incomplete"))[: 1 + or_part]:
        with contextlib.suppress(OSError), path.open("rb") as file:
            file.seek(offset)
            return file.read(FRAME_BYTES)
    return b""
