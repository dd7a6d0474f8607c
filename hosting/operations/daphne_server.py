"""Starts and stops the gateway under `daphne hosting.asgi:application`.

Daphne sends no lifespan events, and at SIGTERM it cancels every connection before the application hears of
it. So the gateway starts from a hook of Twisted's reactor, and takes over the two signals: it drains first,
and only then stops the reactor. Nothing here acts until that reactor runs, which it does not if Daphne
could not listen.
"""

import asyncio
import gc
import logging
import signal
import sys
from typing import Any

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection
from twisted.internet import reactor as installed_reactor
from twisted.internet.interfaces import IListeningPort
from twisted.protocols.tls import TLSMemoryBIOFactory

from hosting.catalog.models import ServedModel
from hosting.core.commands import RussetCommand
from hosting.core.environment import gateway_settings
from hosting.gateway.service import gateway
from hosting.operations import first_start, hold, listening, server
from hosting.transport.bounds import MAX_BODY_BYTES

logger = logging.getLogger(__name__)
reactor: Any = installed_reactor  # The module replaces itself with an object.


def attach() -> None:
    reactor.callWhenRunning(_Startup().begin)


class _Startup(RussetCommand):
    """A command, so that it migrates and reports a database that is away as `russet serve` does."""

    def begin(self) -> None:
        """Runs just before the event loop does, so no request meets a database that is not ready."""
        try:
            call_command(self)
        except Exception as error:  # Twisted would drop it, and Daphne would serve on.
            if not isinstance(error, CommandError):
                logger.exception("The gateway could not start.")
            asyncio.get_event_loop().call_soon(sys.exit, f"russet: {error}")

    def handle(self, **options: Any) -> None:
        port = _ports()[0]
        served = list(ServedModel.objects.all())
        greeting = first_start.greeting(settings.PUBLIC_URL or _url(port), served)
        connection.close()
        factory = getattr(port.factory, "wrappedFactory", port.factory)  # TLS wraps it.
        factory.timeOut = gateway_settings.stalled_client_seconds
        _warn_of_small_frames(factory.server)
        server.prepare_process()
        self._serving = asyncio.get_event_loop().create_task(self._serve(served, greeting))

    async def _serve(self, served: list[ServedModel], greeting: str) -> None:
        try:
            await hold.start_gateway()
        except Exception as error:
            sys.exit(f"russet: The gateway could not start ({error}). Run `russet doctor`.")
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        gc.freeze()
        self.stdout.write(greeting)
        self.stdout.flush()
        first_start.load_only_model(served)
        await signals.get()
        for port in _ports():
            port.stopListening()
        try:
            await gateway.drain(lambda: not signals.empty() and signals.get_nowait() == signal.SIGINT)
            await gateway.stop()
        finally:
            reactor.stop()


def _ports() -> list[Any]:
    return [reader for reader in reactor.getReaders() if IListeningPort.providedBy(reader)]


def _url(port: Any) -> str:
    address = port.getHost()
    # A Unix socket has no address that a client could be told.
    url = listening.url_of(address.host, address.port) if hasattr(address, "port") else "http://localhost"
    return url.replace("http:", "https:") if isinstance(port.factory, TLSMemoryBIOFactory) else url


def _warn_of_small_frames(daphne: Any) -> None:
    limits = (daphne.websocket_max_message_size, daphne.websocket_max_frame_size)
    if too_small := [limit for limit in limits if 0 < limit < MAX_BODY_BYTES]:
        logger.warning(
            "Daphne will close a websocket whose frame passes %d bytes. To take all that Russet does, add "
            "--websocket-max-message-size %d --websocket-max-frame-size %d",
            min(too_small),
            server.MAX_FRAME_BYTES,
            server.MAX_FRAME_BYTES,
        )
