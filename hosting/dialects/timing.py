"""How long each stage of a reply took, for the APIs whose replies tell it."""

import time
from typing import NamedTuple

from hosting.gateway.reply import Reply


class Stages(NamedTuple):
    """In milliseconds. Waiting includes loading the model."""

    waiting: float
    reading: float
    writing: float


class Stopwatch:
    """Made with the reply's writer, at admission."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._began = time.monotonic()

    def stages(self) -> Stages:
        total = 1000 * (time.monotonic() - self._began)
        started, first_token = self._reply.queue_ms or total, self._reply.first_token_ms or total
        return Stages(started, max(first_token - started, 0), max(total - first_token, 0))
