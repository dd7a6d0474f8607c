"""Runs the gateway on uvicorn, with what uvicorn lacks: a drain, and bounds on connections."""

import contextlib
import gc
import resource
import signal
import socket
import warnings
from collections.abc import Callable
from types import FrameType

import uvicorn

from hosting.gateway.service import gateway
from hosting.operations import listening, protocols
from hosting.operations.hold import application
from hosting.transport.bounds import MAX_BODY_BYTES

# Longer than clients and proxies keep an idle connection, so that it is never we who close one under them.
IDLE_CONNECTION_SECONDS = 95
# macOS starts a process with 256, and refuses more than this.
OPEN_FILES = 10_240
# With room to spare, so that a frame past the limit gets an error and not a closed socket.
MAX_FRAME_BYTES = 2 * MAX_BODY_BYTES


def prepare_process() -> None:
    _allow_many_connections()
    # WhiteNoise's files are small, so it does no harm that Django reads each one whole.
    warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")


def serve(listener: socket.socket, on_ready: Callable[[], None], *, is_inherited: bool) -> None:
    """Until SIGTERM or Ctrl-C, and the drain that follows. A second Ctrl-C cuts the drain short."""
    prepare_process()
    config = uvicorn.Config(
        application,
        loop="uvloop",
        http=protocols.Http,
        ws=protocols.WebSocket,
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # The application reads them, on any server.
        timeout_keep_alive=IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=5,
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
    )
    _Server(config, on_ready, is_inherited).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_ready: Callable[[], None], is_inherited: bool) -> None:
        super().__init__(config)
        self._on_ready = on_ready
        self._is_inherited = is_inherited
        self._hurry = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # Or each full collection walks all of Django, and every stream pauses for it.
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._hurry = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Frees the port first, and sends the clients that keep a connection open to whoever takes it."""
        address = self.servers[0].sockets[0].getsockname()[:2]
        for server in self.servers:
            server.close()
        for listener in sockets or ():
            listener.close()
        for connection in list(self.server_state.connections):
            if isinstance(connection, protocols.Http):
                connection.shutdown()  # It closes now if it is idle, and otherwise after its reply.
        # An inherited port stays open, but its owner starts no successor until this process has exited.
        await gateway.drain(
            lambda: self._hurry, lambda: not self._is_inherited and listening.is_listened_on(*address)
        )
        await super().shutdown(sockets)


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
