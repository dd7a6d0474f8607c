"""The runner's hold on the sandbox's processes. There is a child for each thread that is in a call."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection

import psutil

COMMAND = (sys.executable, "-P", "-m", "inference.runner.sandbox")
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}  # A process that forks must have one thread.
KEPT_BYTES = 192 * 2**20  # A child that holds more after a call is replaced.
BRIEF_SECONDS = 0.01  # A shorter call cannot have taken much memory, so none is measured after it.


class Child:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.reported_seconds = 0.0  # All the processor time that it had used at its last answer.
        self._process = psutil.Process(connection.recv())

    def memory(self) -> int:
        """0 once it is dead."""
        try:
            return self._process.memory_info().rss
        except psutil.Error:
            return 0

    def cpu_seconds(self) -> float:
        try:
            return sum(self._process.cpu_times()[:2])
        except psutil.Error:
            return 0

    def kill(self) -> None:
        self.connection.close()
        with contextlib.suppress(psutil.Error):
            self._process.kill()


class _Forker:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns at once. The imports take a while, so it is worth calling early."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._orders, theirs = socket.socketpair()
                with theirs:
                    self._process = subprocess.Popen(
                        COMMAND, stdin=theirs.fileno(), env=os.environ | ENVIRONMENT
                    )

    def fork(self) -> Child:
        ours, theirs = socket.socketpair()
        with self._lock:
            self.start()
            socket.send_fds(self._orders, [b"f"], [theirs.fileno()])
        # Closed only after the answer: macOS may collect a socket that is open nowhere but in a message.
        with theirs:
            connection = Connection(ours.detach())
            while not connection.poll(0.5):
                if self._process and self._process.poll() is not None:
                    raise ChildProcessError("The sandbox could not start. The log has its error.")
            return Child(connection)


_forker = _Forker()
_idle: list[Child] = []
start = _forker.start


@contextlib.contextmanager
def borrowed() -> Iterator[Child]:
    """A child for one call. If the block raises, the child is killed."""
    child = _idle_child() or _forker.fork()
    before = child.reported_seconds
    try:
        yield child
    except BaseException:
        child.kill()
        raise
    if child.reported_seconds - before > BRIEF_SECONDS and child.memory() > KEPT_BYTES:
        child.kill()
    else:
        _idle.append(child)


def _idle_child() -> Child | None:
    with contextlib.suppress(IndexError):
        while (child := _idle.pop()).connection.poll():  # All that an idle child can say is that it died.
            child.kill()
        return child
    return None
