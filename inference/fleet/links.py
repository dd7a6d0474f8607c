"""A worker's end of the links between a split model's ranks: its address, and a test of how fast it is.

MLX neither encrypts nor authenticates a link. So a rank listens only on the one address that the worker was
given for this, and without one only on loopback, which no other machine can reach.
"""

import asyncio
import contextlib
import errno
import ipaddress
import secrets
import socket
import statistics
import time

from inference.environment import SettingError
from inference.fleet.messages import LinkReport, ProbeLink
from inference.settings import WorkerSettings

LOOPBACK = "127.0.0.1"
# A runner binds its port seconds after it was offered. Linux and macOS hand out none of these meanwhile.
PORTS = range(20_000, 32_768)
PROBE_SECONDS = 5
PASSWORD_BYTES = 16
ROUND_TRIPS = 20
BLOCK_BYTES = 2**20
SENDING_SECONDS = 0.25


class LinkEnd:
    def __init__(self, settings: WorkerSettings) -> None:
        self.given_address = _checked(settings.link_address) if settings.link_address else ""
        self.rdma_devices = dict(map(_device, settings.rdma_devices))
        self._address = self.given_address or LOOPBACK
        self._probes: set[asyncio.Task[None]] = set()

    def free_address(self) -> str:
        """As IP:PORT, for a runner to listen on. Raises OSError if this machine lacks the address now."""
        with self._listen() as listener:
            return f"{self._address}:{listener.getsockname()[1]}"

    def _listen(self) -> socket.socket:
        while True:
            try:
                return socket.create_server((self._address, secrets.choice(PORTS)))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise

    def explain(self, error: OSError) -> str:
        return f"cannot listen on {self._address} (errno {error.errno}), which is its RUSSET_LINK_ADDRESS"

    async def probe(self, order: ProbeLink) -> LinkReport:
        """Opens a test for another worker, or runs the one that another has opened."""
        if not order.target:
            try:
                listener = self._listen()
            except OSError as error:
                return LinkReport(order.number, error=self.explain(error))
            self._probes.add(
                task := asyncio.create_task(asyncio.to_thread(_answer, listener, order.password))
            )
            task.add_done_callback(self._probes.discard)
            return LinkReport(order.number, endpoint=listener.getsockname())
        try:
            seconds, speed = await asyncio.to_thread(_measure, order.target, order.password)
        except OSError as error:
            return LinkReport(
                order.number, error=f"cannot reach {order.target[0]} ({error.strerror or error})"
            )
        return LinkReport(order.number, round_trip_seconds=seconds, bytes_per_second=speed)


def _answer(listener: socket.socket, password: bytes) -> None:
    """Takes one connection, and no other bytes than a test's."""
    listener.settimeout(PROBE_SECONDS)
    with contextlib.suppress(OSError), listener, listener.accept()[0] as connection:
        connection.settimeout(PROBE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secrets.compare_digest(connection.recv(PASSWORD_BYTES), password):
            for _ in range(ROUND_TRIPS):
                connection.sendall(b".")
                connection.recv(1)
            buffer = bytearray(BLOCK_BYTES)
            while connection.recv_into(buffer):
                pass
            connection.sendall(b".")


def _measure(target: tuple[str, int], password: bytes) -> tuple[float, float]:
    """The seconds of a round trip, and bytes a second."""
    with socket.create_connection(target, PROBE_SECONDS) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def answered(began: float) -> float:
            if not connection.recv(1):
                raise ConnectionResetError("it hung up")
            return time.perf_counter() - began

        trips = []
        for message in (password, *[b"."] * (ROUND_TRIPS - 1)):
            began = time.perf_counter()
            connection.sendall(message)
            trips.append(answered(began))
        began, sent, block = time.perf_counter(), 0, bytes(BLOCK_BYTES)
        while time.perf_counter() < began + SENDING_SECONDS:
            connection.sendall(block)
            sent += len(block)
        connection.shutdown(socket.SHUT_WR)
        return statistics.median(trips), sent / answered(began)


def _checked(text: str) -> str:
    with contextlib.suppress(ValueError):
        address = ipaddress.IPv4Address(text)
        if not (address.is_unspecified or address.is_multicast or address.is_reserved):
            return str(address)
    raise SettingError(
        f"RUSSET_LINK_ADDRESS is {text!r}. Give one IPv4 address of this machine, with no port, on a network "
        "that only the Macs of its groups can reach."
    )


def _device(text: str) -> tuple[str, str]:
    worker, _, device = text.partition("=")
    if not (worker and device):
        raise SettingError(f"RUSSET_RDMA_DEVICES has {text!r}. Write each as WORKER=DEVICE: pro=rdma_en2.")
    return worker.casefold(), device
