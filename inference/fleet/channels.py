"""Sealed connections from one worker straight to another, for what is too large for Redis.

Workers share no key, so a gateway introduces them. The asker names a model, and the gateway sends a grant
with a new key to both it and each other worker that may serve that model. These hold:

- A grant opens one connection, within a minute, and only about its model. A service must keep to that model.
- Frames arrive whole, once and in order, and a stream's end is sealed too. Anything else is a ChannelError,
  and so is a peer that is silent for too long.
- When a worker is revoked, the others drop its grants and close its connections.
- A peer is only as honest as its owner, so what it sends must still be checked.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

from inference.environment import SettingError
from inference.fleet.messages import AskForPeers, Distrust, Grant, Introductions
from inference.fleet.seals import NONCE_BYTES, Sealer, SealError
from inference.settings import WorkerSettings

logger = logging.getLogger(__name__)

FRAME_BYTES = 2**20  # Sealing one holds up the replies' tokens for well under a millisecond.
SEAL_BYTES = NONCE_BYTES + 16
ID_BYTES = 16
GRANT_SECONDS = 60
MAX_GRANTS = 4096
GREETING_SECONDS = 3  # For a gateway's introductions, and again for a peer to answer a connection.
PATIENCE_SECONDS = 30


class ChannelError(Exception):
    """The peer is unreachable, slow or gone, or the stream was tampered with."""


class Channel:
    """One end of a connection. It carries frames in both directions, and an empty one ends a stream."""

    def __init__(
        self, grant: Grant, own: str, other: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.grant = grant
        self.patience: float = PATIENCE_SECONDS  # For each frame.
        self._sealer, self._other = Sealer(own), other
        self._reader, self._writer = reader, writer
        self._expected = itertools.count(1)

    async def send(self, data: bytes) -> None:
        """More than FRAME_BYTES arrives as several frames."""
        for start in range(0, len(data) or 1, FRAME_BYTES):
            sealed = self._sealer.seal(
                self.grant.key, "direct", self._other, data[start : start + FRAME_BYTES]
            )
            async with _within(self.patience):
                if self._writer.is_closing():
                    raise ConnectionResetError
                self._writer.writelines((len(sealed).to_bytes(4), sealed))
                await self._writer.drain()
            await asyncio.sleep(0)  # Over a quick link nothing above waits, and tokens must get their turn.

    async def receive(self) -> bytes:
        async with _within(self.patience):
            size = int.from_bytes(await self._reader.readexactly(4))
            if size > FRAME_BYTES + SEAL_BYTES:
                raise SealError
            sealed = await self._reader.readexactly(size)
            if int.from_bytes(sealed[:NONCE_BYTES]) != next(self._expected):
                raise SealError
            return self._sealer.open(self.grant.key, "direct", self._other, sealed)

    async def frames(self) -> AsyncIterator[bytes]:
        while frame := await self.receive():
            yield frame


# Answers one connection. When it returns, the stream's end is sent.
Service = Callable[[Channel], Awaitable[None]]


class Channels:
    """A worker's listener, and its way to the others'."""

    def __init__(self, ask_gateway: Callable[[AskForPeers], None]) -> None:
        self.services: dict[str, Service] = {}
        self.endpoint = ("", 0)
        self._ask_gateway = ask_gateway
        self._asks = itertools.count()
        self._awaited: dict[int, asyncio.Future[tuple[Grant, ...]]] = {}
        self._grants: dict[bytes, tuple[Grant, float]] = {}  # For others to use, each with its deadline.
        self._open: dict[asyncio.StreamWriter, str] = {}  # The peer at the other end of each.

    @contextlib.asynccontextmanager
    async def listening(self, settings: WorkerSettings, redis_url: str) -> AsyncIterator[None]:
        try:
            host = settings.peer_host or await asyncio.to_thread(_address_facing, redis_url)
            server = await asyncio.start_server(self._answer, host, settings.peer_port, limit=FRAME_BYTES)
        except OSError as error:
            raise SettingError(
                f"Cannot listen for other workers ({error}). Check RUSSET_PEER_HOST and RUSSET_PEER_PORT."
            ) from None
        self.endpoint = server.sockets[0].getsockname()[:2]
        try:
            yield
        finally:
            server.close()
            for writer in self._open:
                writer.transport.abort()

    async def introductions(self, model: str, worker: str = "") -> tuple[Grant, ...]:
        """Grants for that worker, or for any that may serve the model. None come if no gateway answers."""
        number = next(self._asks)
        self._awaited[number] = asyncio.get_running_loop().create_future()
        self._ask_gateway(AskForPeers(number, model, worker))
        try:
            return await asyncio.wait_for(self._awaited[number], GREETING_SECONDS)
        except TimeoutError:
            return ()
        finally:
            del self._awaited[number]

    @contextlib.asynccontextmanager
    async def connect(self, grant: Grant, service: str) -> AsyncIterator[Channel]:
        async with _within(GREETING_SECONDS):
            reader, writer = await asyncio.open_connection(*grant.endpoint, limit=FRAME_BYTES)
        self._open[writer] = grant.peer
        try:
            async with _within(GREETING_SECONDS):
                writer.write(grant.id)
                challenge = await reader.readexactly(ID_BYTES)
            channel = Channel(grant, "asker", challenge.hex(), reader, writer)
            await channel.send(service.encode())
            yield channel
        finally:
            del self._open[writer]
            writer.close()

    def obey(self, order: Grant | Introductions | Distrust) -> None:
        match order:
            case Introductions(number, grants):
                if (awaited := self._awaited.get(number)) and not awaited.done():
                    awaited.set_result(grants)
            case Grant():
                self._grants[order.id] = order, time.monotonic() + GRANT_SECONDS
                if len(self._grants) > MAX_GRANTS:
                    del self._grants[next(iter(self._grants))]
            case Distrust(worker):
                self._grants = {id: each for id, each in self._grants.items() if each[0].peer != worker}
                for writer, peer in self._open.items():
                    if peer == worker:
                        writer.transport.abort()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with _within(GREETING_SECONDS):
                channel, service = await self._greet(reader, writer)
            await service(channel)
            await channel.send(b"")
        except ChannelError as error:
            logger.debug("A connection from another worker ended: %s", error)
        except Exception:
            logger.exception("Could not answer another worker.")
        finally:
            self._open.pop(writer, None)
            writer.close()

    async def _greet(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> tuple[Channel, Service]:
        id = await reader.readexactly(ID_BYTES)
        while id not in self._grants:  # noqa: ASYNC110 (the asker's copy may be the first through Redis)
            await asyncio.sleep(0.02)
        grant, deadline = self._grants[id]
        # The keys depend on this, so a recording of another connection is of no use in this one.
        challenge = secrets.token_bytes(ID_BYTES)
        writer.write(challenge)
        channel = Channel(grant, challenge.hex(), "asker", reader, writer)
        service = self.services.get((await channel.receive()).decode(errors="replace"))
        if not (self._grants.pop(id, None) and time.monotonic() < deadline and service):
            raise ChannelError("its grant is used up, or it asked for an unknown service")
        self._open[writer] = grant.peer
        return channel, service


@contextlib.asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ChannelError(f"no answer for {seconds:g} s") from None
    except SealError:
        raise ChannelError("the stream was altered") from None
    except (OSError, EOFError) as error:
        raise ChannelError(getattr(error, "strerror", None) or "the connection was closed") from None


def _address_facing(redis_url: str) -> str:
    """The network that reaches Redis is the one that the workers share. Connecting by UDP sends nothing."""
    url = urlsplit(redis_url)
    family, kind, _, _, address = min(
        socket.getaddrinfo(url.hostname, url.port or 6379, type=socket.SOCK_DGRAM)
    )
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])
