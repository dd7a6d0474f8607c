"""The runner's end of the socket to its host. When the host goes, so does this process."""

import os
import socket
import threading
from collections.abc import Callable

from inference.pipe import LENGTH, Order, Report, decode_order, frame

Send = Callable[[Report], None]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._sending = threading.Lock()

    def receive(self) -> tuple[Order, int]:
        """The next order, and its size in bytes."""
        (size,) = LENGTH.unpack(self._read(LENGTH.size))
        return decode_order(self._read(size)), size

    def send(self, report: Report) -> None:
        data = frame(report)
        try:
            with self._sending:
                self._connection.sendall(data)
        except OSError:
            os._exit(0)

    def _read(self, size: int) -> bytes:
        try:
            data = self._reader.read(size)
        except OSError:
            data = b""
        if len(data) < size:
            os._exit(0)  # A normal exit would wait for a download or a prefill chunk.
        return data
