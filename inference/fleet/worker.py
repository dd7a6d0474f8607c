"""`russet worker`: joins the fleet, serves until it is told to stop, then finishes or hands over its work."""

import argparse
import asyncio
import contextlib
import gc
import logging
import re
import signal
import socket
import sys
import time

import uvloop

from inference.environment import SettingError, read_settings
from inference.fleet import connections
from inference.fleet.registry import NameTakenError
from inference.fleet.relay import Relay
from inference.fleet.tasks import TaskConsumer
from inference.host import Host
from inference.machine import staying_awake, why_unsupported
from inference.settings import FleetSettings, HostSettings
from inference.version import VERSION

logger = logging.getLogger(__name__)

NAME = re.compile(r"\w[\w.-]{0,62}")


class WorkerError(Exception):
    """Says in one line why the worker cannot go on."""


class Worker:
    def __init__(self, name: str, models: tuple[str, ...]) -> None:
        self._name = name
        self._settings = read_settings(FleetSettings)
        self._host = Host(name, read_settings(HostSettings), models)
        self._relay = Relay(name, self._settings, self._host)
        self._stop_by: float | None = None
        self._signalled = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self._drain)
        link = self._relay.link
        consumer = TaskConsumer(
            self._settings, link.address, lambda *task: loop.call_soon_threadsafe(self._relay.take, *task)
        )
        async with contextlib.AsyncExitStack() as cleanup:
            await self._host.start(self._relay.forward)
            cleanup.push_async_callback(self._host.close)
            cleanup.push_async_callback(link.close)
            await self._join()
            link.start()
            consumer.start()
            gc.freeze()  # Or each full collection walks all of Celery, and every reply pauses for it.
            cleanup.push_async_callback(asyncio.to_thread, consumer.stop)
            cleanup.callback(self._relay.hand_over)
            where = connections.location(self._settings)
            logger.info("Worker %s (Russet %s) joined the fleet at %s.", self._name, VERSION, where)
            await self._serve(consumer)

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

    async def _serve(self, consumer: TaskConsumer) -> None:
        while self._stop_by is None or (time.monotonic() < self._stop_by and not self._relay.is_idle):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._signalled.wait(), self._relay.link.beat_seconds)
            self._signalled.clear()
            if not consumer.is_alive():
                raise WorkerError("Celery has stopped, so this worker can take no jobs. See the log above.")
            await self._relay.beat()

    def _drain(self) -> None:
        """The first signal lets running replies finish. A second hands them over at once."""
        seconds = self._settings.drain_seconds if self._stop_by is None else 0
        logger.info("Stopping. Running replies have %g s to finish before they are handed over.", seconds)
        self._stop_by = time.monotonic() + seconds
        self._host.drain()
        self._signalled.set()


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} must be 1 to 63 letters, digits, dots, - or _")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="russet worker",
        description="Run models for the gateways that share the Redis in RUSSET_REDIS_URL. "
        "A worker needs no database, and no configuration at the gateway.",
        epilog="On SIGTERM or Ctrl-C, running replies get RUSSET_DRAIN_SECONDS to finish, and are then "
        "handed to other workers. A second signal hands them over at once.",
    )
    parser.add_argument(
        "--name",
        type=_name,
        default=socket.gethostname().partition(".")[0],
        help="unique in the fleet; shown in records and the dashboard (default: %(default)s)",
    )
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        dest="models",
        metavar="NAME",
        help="serve only this registered model; repeat it for more (default: every registered model)",
    )
    return parser


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for chatty in ("celery", "kombu"):  # A line for each task, and a traceback whenever Redis is away.
        logging.getLogger(chatty).setLevel(logging.ERROR)
    try:
        if reason := why_unsupported():
            raise WorkerError(reason)
        with staying_awake():
            uvloop.run(Worker(arguments.name, tuple(arguments.models)).run())
    except (SettingError, NameTakenError, WorkerError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0
