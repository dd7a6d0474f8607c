"""A runner's process and the socket to it.

The socket is the runner's lifeline: it exits when the host hangs up or dies, so none is ever orphaned. Its
memory is free only once the process is gone, and `lifetime` says when that is.
"""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import cast

import msgspec

from inference.host.watchdog import FREEZE_SECONDS, TICK_SECONDS, Unchanged, activity_of
from inference.pipe import DEVICE_ERROR_STATUS, LENGTH, Report, Stop, decode_report, frame

# -P keeps the current folder, which may be a checkpoint with code in it, off the import path.
COMMAND = (sys.executable, "-P", "-m", "inference.runner")
EXIT_SECONDS = 1.0
SAVE_SECONDS = 30  # For writing the prefix cache to disk.
POLL_SECONDS = 0.01
# macOS gives a socket pair 8 kB, so a runner would wait for its host in every step of a large batch.
BUFFER_BYTES = 2**20

# A runner may run a checkpoint's own code, so it gets no secret but the hub's token.
INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|TERM|NO_COLOR|(REQUESTS|CURL)_CA_BUNDLE|(HTTPS?|ALL|NO)_PROXY"
    r"|(PYTHON|MALLOC).*|(LC|XDG|SSL|LD|DYLD|HF|HUGGINGFACE|HUGGING_FACE|TRANSFORMERS|TOKENIZERS|TIKTOKEN"
    r"|MLX|MTL|METAL|AGX|OMP|OPENBLAS|VECLIB|RAYON)_.*|RUSSET_PEERS_SOCKET",
    re.IGNORECASE,
)


class RunnerProcess(asyncio.Protocol):
    """Starts at once. `on_death` is called at most once, and neither callback is after `stop`."""

    def __init__(self, on_reports: Callable[[list[Report]], None], on_death: Callable[[str], None]) -> None:
        self.pid: int | None = None
        self._on_reports = on_reports
        self._on_death = on_death
        self._transport: asyncio.Transport | None = None
        self._unsent: list[bytes | bytearray] = []
        self._unread = bytearray()
        self._reads = 0
        self._stopped = False
        self._hung_up = asyncio.Event()
        self.lifetime = asyncio.create_task(self._live())  # Done once the process, and its memory, are gone.

    @property
    def listening(self) -> bool:
        return not self._hung_up.is_set()

    def send(self, data: bytes | bytearray) -> None:
        if self._transport is None:
            self._unsent.append(data)
        elif not self._transport.is_closing():
            self._transport.write(data)

    def stop(self, *, saving: bool = False) -> None:
        """Hang up, which tells the runner to exit, and kill it if it does not. `saving` delays that."""
        self._stopped = True
        if saving:
            self.send(frame(Stop()))
            watch = asyncio.create_task(self._watch_saving())
            self.lifetime.add_done_callback(lambda _: watch.cancel())
        else:
            self._hung_up.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        for data in self._unsent:
            self.send(data)
        self._unsent.clear()

    def connection_lost(self, exc: Exception | None) -> None:
        self._hung_up.set()

    def data_received(self, data: bytes) -> None:
        self._reads += 1
        if self._stopped:
            return
        self._unread += data
        try:
            reports = take_reports(self._unread)
        except msgspec.DecodeError as error:
            self._die(f"sent a report that cannot be read ({error})")
        else:
            self._on_reports(reports)

    async def _live(self) -> None:
        try:
            child, connection = _spawn()
        except OSError as error:
            self._die(f"could not be started ({error})")
            return
        self.pid = child.pid
        try:
            transport, _ = await asyncio.get_running_loop().create_unix_connection(
                lambda: self, sock=connection
            )
            await self._hung_up.wait()
            transport.abort()
            await _exit_of(child, EXIT_SECONDS)
        finally:
            child.kill()
            self._die(_describe_exit(child.returncode))
        await _exit_of(child, float("inf"))

    async def _watch_saving(self) -> None:
        """A frozen runner saves nothing, and would only hold up a shutdown, or whoever needs its memory."""
        inert = Unchanged()
        for _ in range(round(SAVE_SECONDS / TICK_SECONDS)):
            if inert.seconds((self._reads, activity_of(self.pid).cpu_seconds)) >= FREEZE_SECONDS:
                break
            await asyncio.sleep(TICK_SECONDS)
        self._hung_up.set()

    def _die(self, reason: str) -> None:
        if not self._stopped:
            self.stop()
            self._on_death(reason)


def take_reports(buffer: bytearray) -> list[Report]:
    """Decode the whole frames at the start of the buffer, and remove them."""
    reports = []
    start = 0
    while (body := start + LENGTH.size) <= len(buffer):
        end = body + LENGTH.unpack_from(buffer, start)[0]
        if end > len(buffer):
            break
        reports.append(decode_report(buffer[body:end]))
        start = end
    del buffer[:start]
    return reports


def roomy_socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end, option in itertools.product(pair, (socket.SO_SNDBUF, socket.SO_RCVBUF)):
        with contextlib.suppress(OSError):  # Past its limit, Linux gives the limit and macOS refuses.
            end.setsockopt(socket.SOL_SOCKET, option, BUFFER_BYTES)
    return pair


def _spawn() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Not through the loop: uvloop would fork this threaded process and run Python in the copy."""
    ours, theirs = roomy_socket_pair()
    environment = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    with theirs:
        try:
            command = [*COMMAND, str(theirs.fileno())]
            child = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, env=environment
            )
        except OSError:
            ours.close()
            raise
    return child, ours


async def _exit_of(child: subprocess.Popen[bytes], seconds: float) -> None:
    while child.poll() is None and seconds > 0:
        await asyncio.sleep(POLL_SECONDS)
        seconds -= POLL_SECONDS


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its socket"
    if code == DEVICE_ERROR_STATUS:
        return "met an error of the GPU, which its log describes"
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
