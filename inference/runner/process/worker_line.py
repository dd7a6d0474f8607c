"""A runner's line to its worker, on which it says what it holds, and hears which prefixes peers want."""

import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Self

import msgspec

from inference import lending
from inference.lending import LENGTH, Holding, Wanted, Written, frame


class WorkerLine:
    """If it breaks, the worker has gone, and the runner is about to follow. So nothing here raises."""

    def __init__(self, connection: socket.socket, wake: Callable[[], None]) -> None:
        self.wanted: deque[Wanted] = deque()  # For the batch loop to take.
        self._connection = connection
        self._wake = wake
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, name="worker-line", daemon=True).start()

    @classmethod
    def open(cls, wake: Callable[[], None]) -> Self | None:
        """None outside a worker."""
        if path := lending.socket_path():
            connection = socket.socket(socket.AF_UNIX)
            if not connection.connect_ex(path):
                return cls(connection, wake)
            connection.close()
        return None

    def send(self, message: Holding | Written) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._connection.sendall(frame(message))

    def _listen(self) -> None:
        with self._connection.makefile("rb") as reader, contextlib.suppress(OSError, msgspec.DecodeError):
            while len(header := reader.read(LENGTH.size)) == LENGTH.size:
                self.wanted.append(msgspec.msgpack.decode(reader.read(*LENGTH.unpack(header)), type=Wanted))
                self._wake()
