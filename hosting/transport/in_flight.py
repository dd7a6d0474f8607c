"""Bounds the bytes of requests that a gateway has in memory, from their first byte to the end of the reply.

A user may never hold more bytes than would then be left free for everybody else. So one user gets at most
half of the total, and however much the others hold, there is room for the next user's ordinary request.

A request counts as its body, or as what it makes the gateway hold if that is more: the stored conversation
that it continues, the uploads that it names, or the vectors that it asks for.
"""

import threading
from collections import Counter
from typing import Self

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Dialect, Json
from hosting.gateway.service import gateway
from hosting.transport.bounds import MAX_BODY_BYTES
from inference.jobs import Embed

MAX_TOTAL_BYTES = 8 * MAX_BODY_BYTES
MAX_USER_BYTES = MAX_TOTAL_BYTES // 2
MAX_SUBJECT_BYTES = 2 * MAX_BODY_BYTES
MAX_KEYLESS_BYTES = MAX_BODY_BYTES
# Of each request. So a short chat or a sign-in always gets through, and connections bound the sum.
UNCOUNTED_BYTES = 16 * 1024
USUAL_DIMENSIONS = 1024

_lock = threading.Lock()  # Admission, which runs on threads, counts too.
_held: Counter[str] = Counter()  # By holder, and for everybody.
_EVERYBODY = "*"


class HeldBytes:
    """One request's bytes."""

    def __init__(self, caller: Caller | None = None) -> None:
        self.caller = caller  # May be set until the first bytes are held. None: a page, which needs no key.
        self._counted = 0
        self._is_released = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def grow_to(self, size: int) -> None:
        """Or raises ApiError, and holds what it held."""
        more = size - UNCOUNTED_BYTES - self._counted
        if more <= 0:
            return
        with _lock:
            if self._is_released:  # A thread may work on after its client has been refused.
                return
            for holder, limit in self._limits().items():
                if _held[holder] + more > limit:
                    raise self._too_much(limit)
                if _held[holder] + more > MAX_TOTAL_BYTES - _held[_EVERYBODY] - more:
                    message = "The gateway is holding too many large requests. Retry shortly, or send less."
                    raise ApiError(503, "overloaded", message)
            self._count(more)

    def release(self) -> None:
        with _lock:
            self._is_released = True
            if self._counted:
                self._count(-self._counted)

    def hand_over(self) -> "HeldBytes":
        """To work that outlives the request's connection, and must release them itself."""
        heir = HeldBytes(self.caller)
        heir._counted, self._counted = self._counted, 0
        return heir

    def _limits(self) -> dict[str, int]:
        if self.caller is None:
            return {"": MAX_KEYLESS_BYTES}
        subject = {self.caller.scope: MAX_SUBJECT_BYTES} if self.caller.subject else {}
        return subject | {str(self.caller.user.pk): MAX_USER_BYTES}

    def _count(self, size: int) -> None:
        self._counted += size
        for holder in (*self._limits(), _EVERYBODY):
            _held[holder] += size
            if not _held[holder]:
                del _held[holder]

    def _too_much(self, limit: int) -> ApiError:
        whose = "Your open requests" if self.caller else "The forms that are being sent"
        message = f"{whose} may hold {limit // 2**20} MiB together. Wait for one to end."
        return ApiError(429, "rate_limit_exceeded", message)


def admit_within(
    hold: HeldBytes, dialect: Dialect, body: Json, caller: Caller, *, websocket: bool = False
) -> Admitted:
    """As `gateway.admit`, for a request that may need more memory than its body shows."""
    admitted = gateway.prepare(dialect, body, caller, websocket=websocket)
    given = admitted.job.input
    if isinstance(given, Embed):
        hold.grow_to(min(4 * len(given.texts) * (given.dimensions or USUAL_DIMENSIONS), MAX_BODY_BYTES))
    elif dialect.reads_stored_data(body):
        hold.grow_to(len(msgspec.json.encode(given)))
    elif admitted.upload_bytes:
        hold.grow_to(admitted.upload_bytes)
    gateway.confirm(caller, admitted)
    return admitted
