"""What a model's files on this machine say of it, for the lists of models.

Those lists are made on the threads that admit every request, and a volume that sleeps takes seconds to
answer. So the files are read on another thread, and if that is slow, its last answer stands.
"""

import threading
from contextlib import suppress
from functools import lru_cache

from inference import checkpoints
from inference.jobs import ModelSpec
from inference.traits import Traits, read_traits

WAIT_SECONDS = 1


def local_traits(spec: ModelSpec) -> Traits:
    """Empty where this machine lacks the files."""
    return _reader_of(spec).answer()


class _Reader:
    """Has one read under way at most."""

    # While this read is overdue nobody waits, or each model on its volume would add a wait of its own.
    last_awaited = threading.Thread()
    _lock = threading.Lock()

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._last = Traits()
        self._thread = threading.Thread()

    def answer(self) -> Traits:
        with self._lock:
            if not self._thread.is_alive():
                # A daemon, so that a disk that hangs cannot keep the process from exiting.
                self._thread = threading.Thread(target=self._read, daemon=True)
                self._thread.start()
            if not _Reader.last_awaited.is_alive():
                _Reader.last_awaited = self._thread
                self._thread.join(WAIT_SECONDS)
        return self._last

    def _read(self) -> None:
        found = Traits()
        with suppress(OSError, ValueError, TypeError, AttributeError):  # Its runner names the damaged file.
            if folder := checkpoints.find_local(self._spec.source):
                found = read_traits(folder, self._spec)
        self._last = found


_reader_of = lru_cache(maxsize=1024)(_Reader)
