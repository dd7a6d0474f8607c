"""The ring that joins a split model's ranks, on `mx.distributed`.

Everything travels one way: from the leader to rank 1, on to the last rank, and back to the leader. Each
transfer opens with its number and size. MLX checks neither, so without them a rank that had fallen out of
step would compute on the wrong bytes and say nothing.

Transfers have streams of their own, so a rank can send one step while it waits for another. Nothing may be
queued on a GPU until its input has arrived, since Metal aborts work that waits for seconds.

MLX spins a core while it waits for a peer. So on a ring, a rank sleeps until MLX's socket has something to
read, and only then asks MLX for it.

MLX also waits for ever. So a rank reports how long it has had nothing to do but wait, and if all do so
at once, their hosts know that the link is dead.
"""

import json
import math
import os
import select
import signal
import struct
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import mlx.core as mx
import numpy as np
import psutil

from inference.pipe import Membership
from inference.runner.models.cpu import prefer_latency
from inference.runner.process.vitals import Vitals

STAMP = struct.Struct("<QQ")
LENGTH = struct.Struct("<I")
FIRST_BYTES = 1024  # Of a message. Most fit, and so take one transfer.
CONNECT_SECONDS = 30
SMALL_SUM_BYTES = 2**17  # Over all ranks. So little takes less time to send than a hop's delay.


class LinkError(RuntimeError):
    """Ends every rank's process, as a fault of the device ends one."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"[link] {reason}")


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: mx.Dtype


class Arrival(NamedTuple):
    array: mx.array  # Graphs may be built on it at once, but evaluated only after `Link.wait`.
    number: int


class Link:
    def __init__(self, member: Membership, vitals: Vitals) -> None:
        self._vitals = vitals
        self.member = member
        if member.split == "tensor":
            prefer_latency()  # Each sum passes through four of MLX's threads, and one of them spins.
        self.group = _connect(member)
        self._incoming = _watch_socket_at(member.addresses[member.rank]) if not member.rdma_devices else None
        self.spins = self._incoming is None
        self.rank, self.size = member.rank, len(member.addresses)
        self.is_last = self.rank == self.size - 1
        # A tensor split's sums use the same sockets, so there every transfer must end before the next begins.
        self._overlaps = member.split == "pipeline"
        self._outward, self._inward = (mx.new_stream(mx.Device(mx.cpu)) for _ in range(2))
        self._sent = self._expected = 0
        self._awaited: deque[tuple[int, mx.array]] = deque()

    def send(self, array: mx.array) -> None:
        """Has the array computed and sent. In a pipeline, Python goes on meanwhile."""
        self._sent += 1
        stamp = _array(STAMP.pack(self._sent, array.nbytes))
        packet = mx.concatenate([stamp, array.flatten().view(mx.uint8)])
        sent = mx.distributed.send(
            packet, (self.rank + 1) % self.size, group=self.group, stream=self._outward
        )
        if self._overlaps:
            mx.async_eval(sent)
        else:
            with self.waiting():
                mx.eval(sent)

    def expect(self, form: Form) -> Arrival:
        self._expected += 1
        size = STAMP.size + math.prod(form.shape) * form.dtype.size
        source = (self.rank - 1) % self.size
        packet = mx.distributed.recv((size,), mx.uint8, source, group=self.group, stream=self._inward)
        self._awaited.append((self._expected, packet))
        return Arrival(packet[STAMP.size :].view(form.dtype).reshape(form.shape), self._expected)

    def has_come(self, arrival: Arrival) -> bool:
        return not self._awaited or self._awaited[0][0] > arrival.number

    def wait(self, arrival: Arrival) -> mx.array:
        """Receives all that was expected up to this one, in order."""
        while not self.has_come(arrival):
            number, packet = self._awaited.popleft()
            with self.waiting():
                if self._incoming:
                    self._incoming.poll()
                mx.eval(packet)
            if STAMP.unpack_from(memoryview(packet)) != (number, packet.size - STAMP.size):  # type: ignore[arg-type]
                raise LinkError(f"Rank {self.rank} is out of step with the one before it.")
        return arrival.array

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.note_progress()
        yield
        self._vitals.link_wait_began = None

    def note_progress(self) -> None:
        """The wait counts from now."""
        self._vitals.link_wait_began = time.monotonic()

    def send_message(self, message: bytes) -> None:
        framed = (LENGTH.pack(len(message)) + message).ljust(FIRST_BYTES, b"\0")
        for part in filter(None, (framed[:FIRST_BYTES], framed[FIRST_BYTES:])):
            self.send(_array(part))

    def receive_message(self) -> bytes:
        framed = self._receive_bytes(FIRST_BYTES)
        end = LENGTH.size + LENGTH.unpack_from(framed)[0]
        if end > FIRST_BYTES:
            framed += self._receive_bytes(end - FIRST_BYTES)
        return framed[LENGTH.size : end]

    def least(self, *values: int) -> list[int]:
        """Every rank calls this with as many values. The leader gets the least of each."""
        if not self.rank:
            return self.numbers(self.ask_least(*values))
        values = tuple(map(min, values, self.numbers(self.expect(Form((len(values),), mx.int64)))))
        self.send(mx.array(values, mx.int64))
        return list(values)

    def ask_least(self, *values: int) -> Arrival:
        """The leader's `least`, for an answer that can wait."""
        self.send(mx.array(values, mx.int64))
        return self.expect(Form((len(values),), mx.int64))

    def numbers(self, arrival: Arrival) -> list[int]:
        return cast(list[int], self.wait(arrival).tolist())

    def gather(self, message: bytes) -> list[bytes]:
        """Every rank calls this, and gets the messages of all, by rank."""
        messages = [self.receive_message() for _ in range(self.rank)] + [message]
        for each in messages:
            self.send_message(each)
        # The leader now hears them all, and they go round once more for those who have heard only some.
        messages = [self.receive_message() for _ in range(self.size)]
        for each in () if self.is_last else messages:
            self.send_message(each)
        return messages

    def all_agree(self, opinion: bool) -> bool:
        """Every rank calls this, and gets the same answer."""
        return all(self.gather(b"yes" if opinion else b""))

    def part(self) -> None:
        """Every rank calls this before it exits, which would be a fault to one that still had work to do."""
        with suppress(RuntimeError):  # The first to have heard from all is gone before the last has.
            self.gather(b"")

    def _receive_bytes(self, count: int) -> bytes:
        return bytes(memoryview(self.wait(self.expect(Form((count,), mx.uint8)))))  # type: ignore[arg-type]


def shorten_sums(group: mx.distributed.Group) -> None:
    """MLX's sum goes round a ring twice, which sends the fewest bytes. A small one is quicker in one round.

    mlx-lm's layers call it by name, and a rank's process has no other use for it.
    """
    in_two_rounds = mx.distributed.all_sum

    def all_sum(x: mx.array, **options: Any) -> mx.array:
        if x.nbytes * group.size() > SMALL_SUM_BYTES:
            return in_two_rounds(x, **options)
        return mx.distributed.all_gather(x[None], **options).sum(0)

    mx.distributed.all_sum = all_sum


def _array(data: bytes) -> mx.array:
    return mx.array(np.frombuffer(data, np.uint8))


def _watch_socket_at(address: str) -> "select.poll | None":
    """The socket that MLX has accepted there, on which the rank before this one sends."""
    for each in psutil.Process().net_connections("tcp4"):
        if each.raddr and f"{each.laddr.ip}:{each.laddr.port}" == address:
            watch = select.poll()
            watch.register(each.fd, select.POLLIN)
            return watch
    return None


def _connect(member: Membership) -> mx.distributed.Group:
    """Returns once both neighbours have called it too. MLX reads its peers from a file."""
    with tempfile.TemporaryDirectory() as folder:
        peers = Path(folder, "peers.json")
        peers.write_text(json.dumps(member.rdma_devices or [[address] for address in member.addresses]))
        os.environ["MLX_RANK"] = str(member.rank)
        if member.rdma_devices:
            os.environ |= {"MLX_IBV_DEVICES": str(peers), "MLX_JACCL_COORDINATOR": member.addresses[0]}
        else:
            os.environ["MLX_HOSTFILE"] = str(peers)
        # It holds the interpreter's lock, so only a signal could end it if this runner's host died meanwhile.
        signal.alarm(CONNECT_SECONDS)
        try:
            return mx.distributed.init(strict=True, backend="jaccl" if member.rdma_devices else "ring")
        except RuntimeError as error:
            raise LinkError(
                f"The ranks cannot reach each other, which `russet doctor` tests. {error}"
            ) from None
        finally:
            signal.alarm(0)
