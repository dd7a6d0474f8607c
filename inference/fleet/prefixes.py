"""A worker's part in moving KV: it learns what it holds, lends its disk tier's files, and relays its peers'.

inference/lending.py has the exchange. These hold:

- A peer is given only files of the model for which a gateway has introduced it, and only those that
  it can name.
- The worker passes on sealed bytes, and opens none. The runner that borrows checks them, and decides how
  long they are worth waiting for.
- Files are lent even while their model is not loaded, so a Mac that has just restarted can still give them.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from inference import lending
from inference.cache_folder import CacheFolder, DiskMarks, is_folder_of
from inference.fleet.channels import FRAME_BYTES, Channel, ChannelError, Channels
from inference.fleet.holdings import Holdings
from inference.jobs import ModelSpec
from inference.lending import FILE_NAME, LENGTH, Borrow, Holding, Offer, Read, Wanted, Written, frame, tag_of
from inference.settings import HostSettings

logger = logging.getLogger(__name__)

SERVICE = "prefixes"
LOOK_SECONDS = 1  # Between two looks at the disk.
WRITING_SECONDS = 20  # After which a peer is told of the files that there are so far.
MAX_REQUEST_BYTES = 2**20  # Millions of tokens.

RequestT = TypeVar("RequestT")

_decode_from_runner = msgspec.msgpack.Decoder(Holding | Written | Borrow).decode


class PrefixExchange:
    def __init__(
        self,
        name: str,
        settings: HostSettings,
        channels: Channels,
        holdings: Holdings,
        specs: Callable[[], Collection[ModelSpec]],
    ) -> None:
        """`specs` gives the models that this worker serves."""
        self._name = name
        self._root = CacheFolder(settings).root
        self._channels = channels
        self._holdings = holdings
        self._specs = specs
        self._runners: dict[asyncio.StreamWriter, frozenset[str]] = {}  # With the models of each.
        self._numbers = itertools.count()
        self._writing: dict[int, tuple[asyncio.StreamWriter, asyncio.Event]] = {}
        channels.services[SERVICE] = self._lend

    @contextlib.asynccontextmanager
    async def serving_runners(self) -> AsyncIterator[None]:
        server = await asyncio.start_unix_server(self._answer_runner, lending.socket_path())
        watching = asyncio.create_task(self._watch_disk())
        try:
            yield
        finally:
            watching.cancel()
            server.close()
            for runner in self._runners:
                runner.close()

    async def _watch_disk(self) -> None:
        """On a thread, since a network disk may hang."""
        marks = DiskMarks(self._root)
        while True:
            added, removed = await asyncio.to_thread(marks.changes)
            self._holdings.add(added)
            self._holdings.remove(removed)
            self._holdings.confirm()
            await asyncio.sleep(LOOK_SECONDS)

    async def _answer_runner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        held: set[int] = set()
        # These errors say that the runner has gone. uvloop's is a RuntimeError.
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, RuntimeError):
            while True:
                (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                match _decode_from_runner(await reader.readexactly(size)):
                    case Borrow() as borrow:
                        await self._relay(borrow, reader, writer)
                        return
                    case Holding(models, speeds, added, removed):
                        self._runners[writer] = models
                        self._holdings.speeds |= dict.fromkeys(models, speeds)
                        new, gone = set(added) - held, held.intersection(removed)
                        held ^= new | gone
                        self._holdings.add(new)
                        self._holdings.remove(gone)
                    case Written(number) if number in self._writing:
                        self._writing[number][1].set()
        self._runners.pop(writer, None)
        self._holdings.remove(held)
        for runner, written in self._writing.values():
            if runner is writer:
                written.set()

    async def _relay(
        self, borrow: Borrow, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        fetched = 0

        async def pass_down(channel: Channel) -> None:
            nonlocal fetched
            async for data in channel.frames():
                writer.write(data)
                fetched += len(data)
                await writer.drain()

        async def pass_up(channel: Channel) -> None:
            while data := await reader.read(FRAME_BYTES):
                await channel.send(data)

        try:
            for grant in await self._channels.introductions(borrow.model, borrow.peer):
                async with self._channels.connect(grant, SERVICE) as channel:
                    tasks = [asyncio.create_task(each(channel)) for each in (pass_down, pass_up)]
                    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)
                    done.pop().result()
                logger.info(
                    "Fetched %.1f MiB of %s's KV from %s.", fetched / 2**20, borrow.model, borrow.peer
                )
        except ChannelError as error:
            logger.warning("Could not fetch %s's KV from %s: %s.", borrow.model, borrow.peer, error)

    async def _lend(self, channel: Channel) -> None:
        model, wanted = channel.grant.model, await _receive(channel, Wanted)
        if not any(spec.name == model and is_folder_of(wanted.folder, spec.source) for spec in self._specs()):
            return
        for runner in [runner for runner, models in self._runners.items() if model in models]:
            await self._have_written(runner, wanted)
        folder = self._root / wanted.folder
        await channel.send(frame(await asyncio.to_thread(self._offers, folder)))
        while FILE_NAME.fullmatch((read := await _receive(channel, Read)).name):
            await _send_file(channel, folder / read.name)

    def _offers(self, folder: Path) -> list[Offer]:
        names = (FILE_NAME.fullmatch(path.name) for path in folder.glob("*.kv"))
        return [Offer(int(name[1]), int(name[2]), tag_of(name[0], self._name)) for name in names if name]

    async def _have_written(self, runner: asyncio.StreamWriter, wanted: Wanted) -> None:
        number, written = next(self._numbers), asyncio.Event()
        if runner in self._runners and not runner.is_closing():
            self._writing[number] = runner, written
            runner.write(frame(replace(wanted, number=number)))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(written.wait(), WRITING_SECONDS)
            del self._writing[number]


async def _receive(channel: Channel, kind: type[RequestT]) -> RequestT:
    """A borrower waits for each answer, so no frame holds parts of two requests."""
    data = bytearray()
    while len(data) < LENGTH.size or len(data) < LENGTH.size + LENGTH.unpack_from(data)[0]:
        if not (more := await channel.receive()) or len(data) > MAX_REQUEST_BYTES:
            raise ChannelError("its request is cut short or too long")
        data += more
    try:
        return msgspec.msgpack.decode(data[LENGTH.size :], type=kind)
    except msgspec.DecodeError:
        raise ChannelError("its request cannot be read") from None


async def _send_file(channel: Channel, path: Path) -> None:
    """One that has gone meanwhile is sent as empty."""
    try:
        file = await asyncio.to_thread(path.open, "rb")
    except OSError:
        await channel.send(LENGTH.pack(0))
        return
    with file:
        left = file.seek(0, 2)
        file.seek(0)
        await channel.send(LENGTH.pack(left))
        while data := await asyncio.to_thread(file.read, min(left, FRAME_BYTES)):
            await channel.send(data)
            left -= len(data)
