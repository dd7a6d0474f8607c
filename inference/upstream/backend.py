"""Runs jobs on outside services, and answers with the events that a host would. These hold:

- Each attempt is one task on the gateway's event loop. Cancelling it closes its connection, which is how a
  service learns that the client has left.
- Unless it is cancelled, an attempt ends with Done or Failed. It is never Lost: there are no token ids to
  replay.
- A request is sent again only after a refusal that a change to it can meet, so none is paid for twice.
- The key goes to the registered address alone, since no redirect is followed.
"""

import asyncio
import codecs
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2
import msgspec

from inference.backend import Deliver
from inference.jobs import Job
from inference.problems import JobError
from inference.upstream import bodies
from inference.upstream.adapting import adapt
from inference.upstream.errors import BAD_REQUEST, Complaint, failure, unreadable
from inference.upstream.reader import Reader
from inference.upstream.service import Service, ServiceError
from inference.upstream.shapes import Chunk
from inference.version import VERSION

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 5
USAGE_SECONDS = 3  # How long the counts may follow the last finish.
CLOSING_SECONDS = 0.1
IDLE_SECONDS = 4  # vLLM closes a connection after 5, and a request that crosses that would fail.
MOST_ADAPTATIONS = 12
# A service that sends keep-alives and nothing else is given this many times the silence that is allowed.
KEEP_ALIVE_PATIENCE = 6
MAX_ERROR_BYTES, MAX_EVENT_BYTES, MAX_BODY_BYTES = 2**16, 16 * 2**20, 256 * 2**20

_CHUNK = msgspec.json.Decoder(Chunk)


def authorization(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


class Upstreams:
    """Has the part of `Backend` that concerns jobs. There are no hosts here to place models on."""

    def __init__(self, deliver: Deliver, silence_seconds: float, own_secrets: Collection[str]) -> None:
        self._deliver = deliver
        self._silence_seconds = silence_seconds
        self._own_secrets = own_secrets
        self._attempts: dict[str, asyncio.Task[None]] = {}

    def submit(self, job: Job, service: Service) -> str:
        """Returns what records show in place of a worker's name."""
        self._attempts[job.ticket] = task = asyncio.create_task(self._attempt(job, service))
        task.add_done_callback(lambda _: self._attempts.pop(job.ticket))
        return f"outside:{service.host}"[:100]

    def cancel(self, ticket: str) -> None:
        if task := self._attempts.get(ticket):
            task.cancel()

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            follow_redirects=False,
            timeout=httpx2.Timeout(
                self._silence_seconds, connect=min(CONNECT_SECONDS, self._silence_seconds)
            ),
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=32, keepalive_expiry=IDLE_SECONDS
            ),
            headers={"user-agent": f"russet/{VERSION}"},
            # All users share the client, so it remembers nothing between requests.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )

    async def _attempt(self, job: Job, service: Service) -> None:
        reader = Reader(job)
        try:
            if job.count_only:
                events = reader.count()
            else:
                await self._ask(job, service, reader)
                events = reader.end()
        except Exception as error:
            events = reader.fail(_as_job_error(job.model.name, error))
        self._deliver(events)

    async def _ask(self, job: Job, service: Service, reader: Reader) -> None:
        """Delivers the reply as it comes, all but its ending."""
        key = service.read_key(self._own_secrets)

        def take(data: bytes, is_error: bool = False) -> None:
            if is_error or (chunk := _CHUNK.decode(data)).error or chunk.object == "error":
                complaint = Complaint(data, key)
                raise complaint.as_error(job.model.name, complaint.status)
            self._deliver(reader.read(chunk))

        loop, patience = asyncio.get_running_loop(), KEEP_ALIVE_PATIENCE * self._silence_seconds
        # Many services send no headers before their first token, so reading counts from the request.
        self._deliver(reader.begin())
        try:
            async with asyncio.timeout(patience) as limit, self._open(job, service, key, reader) as response:
                if "event-stream" not in response.headers.get("content-type", "").lower():
                    take(await _body(response, MAX_BODY_BYTES))
                    reader.said_done = True
                    return
                response.encoding = "utf-8-sig"  # Events are always UTF-8, and may open with its mark.
                progress = (0, False)
                # Reading on after [DONE], to the end of the body, lets the connection be used again.
                async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
                    if (data := event.data.strip()) == "[DONE]":
                        reader.said_done = True
                        limit.reschedule(loop.time() + CLOSING_SECONDS)
                    elif data and event.event != "ping" and not reader.said_done:
                        take(data.encode(), event.event == "error")
                    if reader.is_overlong:
                        return
                    if progress != (progress := (reader.chunks, reader.is_finished)):
                        limit.reschedule(loop.time() + (USAGE_SECONDS if reader.is_finished else patience))
        except (httpx2.TransportError, TimeoutError):
            if not (reader.is_finished or reader.said_done):
                raise

    @asynccontextmanager
    async def _open(
        self, job: Job, service: Service, key: str, reader: Reader
    ) -> AsyncIterator[httpx2.Response]:
        route, body = bodies.request_of(job)
        url = f"{service.url}/{route}"
        headers = {"content-type": "application/json", "x-russet-hops": str(service.hops + 1)}
        headers |= authorization(key)
        for _ in range(MOST_ADAPTATIONS):
            content = msgspec.json.encode(body)
            async with self._client.stream("POST", url, content=content, headers=headers) as response:
                if response.is_success:
                    yield response
                    return
                complaint = Complaint(await _body(response, MAX_ERROR_BYTES), key)
            # llama.cpp answers 500 when the model's template refuses a history.
            if response.status_code not in (*BAD_REQUEST, 500) or (note := adapt(body, complaint)) is None:
                break
            reader.notes += [note] if note else []
        raise complaint.as_error(
            job.model.name, response.status_code, response.headers.get("retry-after", "")
        )


async def _body(response: httpx2.Response, most: int) -> bytes:
    """A longer one is cut short, and so fails to parse."""
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > most:
            break
    return bytes(body).removeprefix(codecs.BOM_UTF8)


def _as_job_error(model: str, error: Exception) -> JobError:
    """A library's own words are never passed on or logged, since they may quote a header or a body."""
    match error:
        case JobError():
            return error
        case ServiceError():
            return failure("upstream_error", model, f"has no usable key. Tell an admin: {error}")
        case httpx2.ConnectError() | httpx2.ConnectTimeout() | httpx2.ProxyError():
            return failure("unavailable", model, "cannot be reached. `russet doctor` tells an admin why.")
        case httpx2.TimeoutException() | TimeoutError():
            return failure("unavailable", model, "has been silent for too long.")
        case httpx2.SSEError() | httpx2.DecodingError() | msgspec.DecodeError() | UnicodeError():
            return unreadable(model, "it is not in the shape of OpenAI's API")
        case httpx2.HTTPError():
            return failure("upstream_error", model, "closed the connection before the reply was whole.")
        case ValueError() | OverflowError() | RecursionError():
            return unreadable(model, str(error))
    logger.error("A request to the outside model %s met an unexpected %s.", model, type(error).__name__)
    return failure("internal", model, "could not be asked, because of an unexpected error.")
