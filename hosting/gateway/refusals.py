"""Logs, counts and saves each request that is answered with an error and has no record to say so.

A refusal must stay cheap, since it needs no key. So `note` does no I/O but the log line, and rows are saved
in batches, later. What waits to be saved and what is logged are bounded for each user, and for all callers
without a key together. The counts are exact whatever is left out.
"""

import asyncio
import logging
import re
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, Self

from hosting.accounts.authentication import headers_of, presented_secret
from hosting.accounts.callers import Caller
from hosting.accounts.models import DISPLAY_LENGTH, KEY_PREFIX, ApiKey
from hosting.accounts.models.keys import mask_keys
from hosting.core.database import record_thread
from hosting.core.errors import ApiError, quoted
from hosting.gateway.admission import end_user
from hosting.gateway.dialect import Json
from hosting.records.models import Refusal, storable
from hosting.records.refusals import Unsaved, save_refusals

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.1
MAX_UNSAVED = 1000
LOG_LINES = 1000
LOG_WINDOW_SECONDS = 600


class Asked(NamedTuple):
    """What a refusal keeps of the request's body."""

    model: str
    subject: str  # By which erasing a person finds it.

    @classmethod
    def by(cls, body: Json) -> Self:
        model = body.get("model")
        return cls(model if isinstance(model, str) else "", end_user(body))


def new_request_id() -> str:
    """For a request that is not admitted."""
    return f"req_{secrets.token_hex(12)}"


def without_names(path: str) -> str:
    """For the log, from which a person's name could never be erased."""
    return re.sub(r"/(users|members)/[^/]+", r"/\1/NAME", path) if path.startswith("/v1/admin/") else path


class Refusals:
    """Used on the event loop."""

    def __init__(self) -> None:
        self.totals: Counter[tuple[int, str]] = Counter()  # By status and code, since the gateway started.
        self._unsaved: defaultdict[int | None, deque[Unsaved]] = defaultdict(
            lambda: deque(maxlen=MAX_UNSAVED)
        )
        self._counts: Counter[tuple[datetime, str]] = Counter()
        self._logged: Counter[int | None] = Counter()
        self._window_ends = 0.0
        self._news = asyncio.Event()
        self._saving = False

    @property
    def all_saved(self) -> bool:
        return not (self._counts or self._saving)

    def note(
        self,
        scope: Mapping[str, Any],
        error: ApiError,
        caller: Caller | None = None,
        asked: Asked | None = None,
    ) -> None:
        """Gives the error an `x-request-id`, unless it has one, which means that it is on record already."""
        if "x-request-id" in error.headers:
            return
        model, subject = asked or ("", "")
        refusal = Refusal(
            id=new_request_id(),
            address=_kept("address", (scope.get("client") or [""])[0]),
            route=_kept("route", f"{scope.get('method', 'WEBSOCKET')} {without_names(scope['path'])}"),
            model=_kept("model", model),
            status=error.status,
            code=error.code,
            message=_kept("message", error.message),
            cause=_kept("cause", error.cause),
        )
        error.headers["x-request-id"] = refusal.id
        digest = ""
        if caller:
            refusal.user_id, refusal.subject = caller.user.pk, caller.subject or subject
            refusal.key_prefix = caller.key.prefix if caller.key else ""
        elif key := _presented_key(scope):
            refusal.key_prefix, digest = storable(key[:DISPLAY_LENGTH]), ApiKey.digest_of(key)
        self.totals[refusal.status, refusal.code] += 1
        self._counts[refusal.created_at.replace(second=0, microsecond=0), refusal.code] += 1
        self._unsaved[refusal.user_id].append(Unsaved(refusal, digest))
        self._news.set()
        self._log(refusal, caller)

    async def run(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._news.clear()
            batch = [unsaved for queue in self._unsaved.values() for unsaved in queue]
            counts, self._counts, self._saving = self._counts, Counter(), True
            self._unsaved.clear()
            try:
                await record_thread.run_with_retries(save_refusals, batch, counts)
            except Exception:
                logger.exception("%d refusals cannot be saved.", len(batch))
            self._saving = False

    def _log(self, refusal: Refusal, caller: Caller | None) -> None:
        if (now := time.monotonic()) >= self._window_ends:
            self._logged.clear()
            self._window_ends = now + LOG_WINDOW_SECONDS
        self._logged[refusal.user_id] += 1
        count, user = self._logged[refusal.user_id], caller.user.pk if caller else "-"
        if count <= LOG_LINES:
            # Without the message, which may quote the request.
            logger.info(
                "%s refused %d %s user=%s key=%s address=%s model=%s route=%s",
                refusal.id,
                refusal.status,
                refusal.code,
                user,
                *map(_as_word, (refusal.key_prefix, refusal.address, refusal.model, refusal.route)),
            )
        elif count == LOG_LINES + 1:
            logger.warning(
                "Refusals with user=%s go unlogged for %.0f s: too many. See `russet requests --refused`.",
                user,
                self._window_ends - now,
            )


def _presented_key(scope: Mapping[str, Any]) -> str:
    """Only what looks like one of ours: anything else may be a password, or another service's key."""
    secret = presented_secret(headers_of(scope))
    return secret if secret.startswith(KEY_PREFIX) else ""


def _kept(column: str, text: str) -> str:
    """A client's text as its column takes it, less any key that was pasted in the wrong place."""
    length = Refusal._meta.get_field(column).max_length  # type: ignore[union-attr]
    return mask_keys(storable(text[:length]))


def _as_word(text: str) -> str:
    """So that a client's text cannot pass for another field, or another line."""
    return quoted(text) if re.search(r"[^\w./:-]", text) else text or "-"
