"""What the runner says about itself. A thread of its own sends it, so a long step is not taken for death."""

import io
import threading
import time
from functools import partial
from typing import Any, NamedTuple

import msgspec
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from inference.pipe import Report, RunnerHeartbeat, SeatReport
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.status import ModelStatus

HEARTBEAT_SECONDS = 0.5


class Load(NamedTuple):
    running: int = 0
    waiting: int = 0
    kv_bytes: int = 0
    cache_bytes: int = 0
    flex_bytes: int = 0


class Vitals:
    def __init__(self, name: str, inbox: Inbox, send: Send) -> None:
        self.load = Load()
        self.step_began: float | None = None  # By time.monotonic(); None when idle.
        self.link_wait_began: float | None = None  # Likewise, while a rank only waits for another.
        self._status = ModelStatus(name=name, state="starting")
        self._seats: dict[int, SeatReport] = {}
        self._allowance = 0
        self._wanted_bytes = 0
        self._inbox = inbox
        self._send = send
        self._lock = threading.RLock()  # An older heartbeat must never overtake a newer one.

    def beat(self) -> None:
        while True:
            self._send_heartbeat()
            time.sleep(HEARTBEAT_SECONDS)

    def update(self, **status: Any) -> None:
        with self._lock:
            before, self._status = self._status, msgspec.structs.replace(self._status, **status)
            if self._status.state != before.state:
                self._send_heartbeat()

    def add_seat(self, seat: int, name: str) -> None:
        with self._lock:
            self._seats[seat] = SeatReport(ModelStatus(name=name, state="starting"))

    def update_seat(self, seat: int, *, is_unshareable: bool = False, **status: Any) -> None:
        with self._lock:
            if before := self._seats.get(seat):  # Otherwise it has left.
                self._seats[seat] = SeatReport(
                    msgspec.structs.replace(before.status, **status), is_unshareable
                )
                if self._seats[seat].status.state != before.status.state:
                    self._send_heartbeat()

    def remove_seat(self, seat: int) -> None:
        with self._lock:
            del self._seats[seat]

    def report_memory(self, allowance: int, wanted_bytes: int) -> None:
        if (allowance, wanted_bytes) != (self._allowance, self._wanted_bytes):
            with self._lock:
                self._allowance, self._wanted_bytes = allowance, wanted_bytes
                self._send_heartbeat()

    def download_bar(self, seat: int | None = None) -> type[tqdm]:
        """A progress bar for the hub's client that draws nothing and reports here."""
        report = self._report_download

        class Bar(tqdm):
            def __init__(self, *args: Any, **options: Any) -> None:
                options.update(name=None, disable=False, file=io.StringIO())
                super().__init__(*args, **options)  # type: ignore[no-untyped-call]

            def display(self, *_: Any, **__: Any) -> None:
                if self.unit == "B":
                    report(seat, int(self.n), int(self.total or 0))

        return Bar

    def _report_download(self, seat: int | None, done: int, total: int) -> None:
        with self._lock:
            if seat is None:
                status, update = self._status, partial(self.update)
            elif seat in self._seats:
                status, update = self._seats[seat].status, partial(self.update_seat, seat)
            else:
                return
            if status.state in ("starting", "downloading"):  # A bar draws once more when collected.
                update(state="downloading", downloaded_bytes=done, download_bytes=total)

    def _send_heartbeat(self) -> None:
        with self._lock:
            load = self.load._replace(waiting=self.load.waiting + len(self._inbox))
            status = msgspec.structs.replace(self._status, **load._asdict())
            seconds = _since(self.step_began), _since(self.link_wait_began)
            memory = self._allowance, self._wanted_bytes
            self._send(Report([], RunnerHeartbeat(status, *memory, *seconds, seats=dict(self._seats))))


def _since(began: float | None) -> float:
    return 0.0 if began is None else time.monotonic() - began
