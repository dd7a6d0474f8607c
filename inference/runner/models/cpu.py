"""Makes MLX fast on a Linux CPU, where its wheel links the reference BLAS."""

import contextlib
import ctypes
import importlib.util
import os
import platform
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import psutil

# A smaller model's products take less time than handing them to another thread.
THREADED_FROM_BYTES = 32 * 2**20
TUNE_SECONDS = 0.5
NEARLY_FREE = 0.3  # A core still counts as free if others use this share of it.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # Options of glibc's malloc.


class Clocks(NamedTuple):
    wall: float
    ours_or_idle: float  # Summed over the cores that this process may use.

    @classmethod
    def read(cls) -> Self:
        allowed = psutil.Process().cpu_affinity()
        cores = [each for index, each in enumerate(psutil.cpu_times(percpu=True)) if index in allowed]
        return cls(time.monotonic(), time.process_time() + sum(each.idle + each.iowait for each in cores))


def load_openblas() -> ctypes.CDLL | None:
    """Must run before MLX is imported: the dynamic linker then binds MLX to these symbols."""
    for name in ["libopenblas.so.0", *_bundled_libraries()] if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, mode=ctypes.RTLD_GLOBAL)
    return None


class BlasThreads:
    """They spin while they wait for each other, so one too many is far worse than one too few."""

    def __init__(self, library: ctypes.CDLL, weights_bytes: int) -> None:
        self._library = library
        self._most_threads = library.openblas_get_num_threads() if weights_bytes >= THREADED_FROM_BYTES else 1
        self._clocks = Clocks.read()
        library.openblas_set_num_threads(1)

    def tune(self) -> None:
        """Takes a thread for each core that other processes have lately left free. Call between steps."""
        if self._most_threads > 1 and time.monotonic() - self._clocks.wall > TUNE_SECONDS:
            before, self._clocks = self._clocks, Clocks.read()
            self._library.openblas_set_num_threads(min(free_cores(before, self._clocks), self._most_threads))


def prefer_throughput() -> None:
    """MLX wakes its worker thread for every operation. As a batch job, it no longer preempts its waker."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # Later threads inherit it.


def prefer_latency() -> None:
    """Undoes `prefer_throughput` for the threads that start from now on."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextlib.contextmanager
def returning_memory() -> Iterator[None]:
    """Meanwhile, a large array's memory goes back to the system as soon as it is freed.

    glibc would keep those of up to 32 MiB on its heap, where the holes between weights are never used again.
    That suits a pass, which asks for the same sizes over and over, so it is put back afterwards.
    """
    set_option = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else lambda *_: None
    set_option(M_MMAP_THRESHOLD, 2**17)
    try:
        yield
    finally:
        set_option(M_MMAP_THRESHOLD, 2**25)
        set_option(M_TRIM_THRESHOLD, 2**26)


def free_cores(before: Clocks, after: Clocks) -> int:
    return max(int((after.ours_or_idle - before.ours_or_idle) / (after.wall - before.wall) + NEARLY_FREE), 1)


def _bundled_libraries() -> list[str]:
    package = importlib.util.find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        return []
    return [str(path) for path in Path(package.origin).parent.glob("lib/libopenblas*.so")]
