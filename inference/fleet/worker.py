"""`russet worker`: joins the fleet, serves until it is told to stop, then finishes or hands over its work."""

import argparse
import asyncio
import contextlib
import gc
import logging
import signal
import sys
import time

import msgspec
import uvloop

from inference.environment import SettingError, read_settings
from inference.fleet import connections, launchd
from inference.fleet.groups import Groups
from inference.fleet.prefixes import PrefixExchange
from inference.fleet.registry import NameTakenError
from inference.fleet.relay import RefusedError, Relay
from inference.fleet.tasks import TaskConsumer
from inference.fleet.tokens import HOW_TO_JOIN, Token, find_token
from inference.fleet.weights import WeightsExchange
from inference.host import Host
from inference.jobs import Job
from inference.machine import staying_awake, why_unsupported
from inference.settings import HostSettings, WorkerSettings
from inference.version import VERSION

logger = logging.getLogger(__name__)

_decode_job = msgspec.json.Decoder(Job).decode


class WorkerError(Exception):
    """Says in one line why the worker cannot go on."""


class Worker:
    def __init__(self, token: Token) -> None:
        self._name = token.name
        self._settings = token.settings()
        self._host = Host(token.name, read_settings(HostSettings), in_worker=True)
        self._relay = Relay(token, self._settings, self._host)
        self._stop_by: float | None = None
        self._signalled = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self._drain)
        link = self._relay.link

        def take(sealed: bytes) -> None:
            if opened := link.open("task", sealed):
                gateway, job = opened
                loop.call_soon_threadsafe(self._relay.take, gateway, _decode_job(job))

        consumer = TaskConsumer(self._settings, link.address, take)
        async with contextlib.AsyncExitStack() as cleanup:
            await self._host.start(self._relay.forward)
            cleanup.push_async_callback(self._host.close)
            cleanup.push_async_callback(link.close)
            await self._join()
            channels = self._relay.channels
            listening = channels.listening(read_settings(WorkerSettings), self._settings.redis_url)
            await cleanup.enter_async_context(listening)
            weights = WeightsExchange(self._name, channels, self._relay.model_of)
            await cleanup.enter_async_context(weights.serving_runners())
            prefixes = PrefixExchange(
                self._name, read_settings(HostSettings), channels, self._relay.holdings, self._relay.specs
            )
            await cleanup.enter_async_context(prefixes.serving_runners())
            groups = Groups(self._host, channels, self._relay.link_end, self._settings.silence_seconds)
            await cleanup.enter_async_context(groups.serving())
            link.start()
            consumer.start()
            gc.freeze()  # Or each full collection walks all of Celery, and every reply pauses for it.
            cleanup.push_async_callback(asyncio.to_thread, consumer.stop)
            cleanup.callback(self._relay.hand_over)
            where = connections.location(self._settings)
            logger.info("Worker %s (Russet %s) is waiting for a gateway at %s.", self._name, VERSION, where)
            await self._serve(consumer, groups)

    async def _join(self) -> None:
        """A killed predecessor's heartbeat holds the name until it expires. A live one's never does."""
        deadline = time.monotonic() + self._settings.silence_seconds + 1
        while True:
            try:
                await self._relay.beat()
                break
            except NameTakenError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(self._relay.link.beat_seconds)
        if trouble := self._relay.link.trouble:
            raise WorkerError(trouble)

    async def _serve(self, consumer: TaskConsumer, groups: Groups) -> None:
        has_joined = False
        while self._stop_by is None or (time.monotonic() < self._stop_by and self._is_busy(groups)):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._signalled.wait(), self._relay.link.beat_seconds)
            self._signalled.clear()
            if not consumer.is_alive():
                raise WorkerError("Celery has stopped, so this worker can take no jobs. See the log above.")
            await self._relay.beat()
            if self._relay.accepted_by and not has_joined:
                has_joined = True
                logger.info("Worker %s has joined the fleet.", self._name)

    def _is_busy(self, groups: Groups) -> bool:
        return not self._relay.is_idle or groups.are_needed

    def _drain(self) -> None:
        """The first signal lets running replies finish. A second hands them over at once."""
        seconds = self._settings.drain_seconds if self._stop_by is None else 0
        logger.info("Stopping. Running replies have %g s to finish before they are handed over.", seconds)
        self._stop_by = time.monotonic() + seconds
        self._host.drain()
        self._signalled.set()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="russet worker",
        description="Run models for a fleet. A worker needs only the token that `russet workers invite` "
        "prints on a gateway.",
        epilog="On SIGTERM or Ctrl-C, running replies get RUSSET_DRAIN_SECONDS to finish, and are then "
        "handed to other workers. A second signal hands them over at once.",
    )
    parser.add_argument(
        "--join", metavar="TOKEN", help="default: RUSSET_JOIN_TOKEN, or else the one that --install has kept"
    )
    service = parser.add_mutually_exclusive_group()
    service.add_argument(
        "--install",
        action="store_true",
        help="run it as a launchd service, now and at every boot, with this shell's settings",
    )
    service.add_argument("--uninstall", action="store_true", help="remove that service, and its token")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    if arguments.uninstall:
        launchd.uninstall()
        print("The service is removed. Its token works until you run `russet workers revoke` on a gateway.")
        return
    if reason := why_unsupported():
        raise WorkerError(reason)
    if not (token := find_token(arguments.join)):
        raise WorkerError(f"A worker joins by invitation, and this one has no token. {HOW_TO_JOIN}")
    if arguments.install:
        launchd.install(token)
        print(f"The worker {token.name} now runs as a service. Its log is {launchd.log_path()}.")
        return
    with staying_awake():
        uvloop.run(Worker(token).run())


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:  # They are not quoted, since one may be a token.
        parser.error(f"a worker's name and models come from its invitation. {HOW_TO_JOIN}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for chatty in ("celery", "kombu"):  # A line for each task, and a traceback whenever Redis is away.
        logging.getLogger(chatty).setLevel(logging.ERROR)
    try:
        _run(arguments)
    except (SettingError, NameTakenError, RefusedError, WorkerError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0
