"""A model that fails to load is not tried again until a pause has passed, which doubles with each failure."""

import time
from dataclasses import dataclass
from typing import Self

FIRST_RETRY_SECONDS = 5
LONGEST_RETRY_SECONDS = 300


@dataclass(frozen=True)
class FailedLoad:
    name: str
    error: str
    pause: float
    retry_at: float

    @classmethod
    def after(cls, previous: Self | None, name: str, error: str) -> Self:
        pause = min(2 * previous.pause, LONGEST_RETRY_SECONDS) if previous else FIRST_RETRY_SECONDS
        return cls(name, error, pause, time.monotonic() + pause)

    @property
    def is_pausing(self) -> bool:
        return time.monotonic() < self.retry_at

    @property
    def message(self) -> str:
        return f"The model {self.name!r} failed to load. {self.error}"
