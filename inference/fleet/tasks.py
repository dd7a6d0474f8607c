"""The Celery side: one task, which carries a job to the queue of the worker that the gateway chose.

Celery only delivers. Its retries, redelivery, time limits and remote control are all off: they are slow, or
do nothing in the threads pool, and a gateway that notices a lost task dispatches the job again.

A task's body is sealed, but its envelope is not, and Celery obeys envelopes: they name other tasks, other
serializers, compression, delays and callbacks. So a worker's Celery never sees one from Redis. The body is
taken out as bytes and put into an envelope of the worker's own, and only the task opens it.
"""

import contextlib
import ssl
import threading
import uuid
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from celery import Celery
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu import serialization
from kombu.entity import Exchange, Queue
from kombu.messaging import Producer
from kombu.transport import redis as redis_transport
from redis import ResponseError

from inference.fleet.connections import REDIS_ERRORS, check_room, patience
from inference.fleet.registry import tasks_key
from inference.settings import FleetSettings

TASK = "russet.generate"
SERIALIZER = "russet"
CONTENT_TYPE = "application/x-russet-sealed"
TASK_THREADS = 1  # A task only opens its job and passes it on, and seals must be opened in order.
RECONNECT_SECONDS = 0.25
STOP_SECONDS = 2
LARGE_JOB_BYTES = 128 * 1024  # A smaller one is not worth a round trip to ask for room.

# A body is the task's one argument, as it is.
serialization.register(
    SERIALIZER, lambda body: body[0][0], lambda data: ((data,), {}, {}), CONTENT_TYPE, "binary"
)


class _Envelope(msgspec.Struct):
    body: Annotated[bytes, msgspec.Meta(min_length=1)]  # As base64, both in kombu's JSON and in msgspec's.


def _repack(popped: tuple[bytes, bytes] | None, **_: object) -> tuple[bytes, bytes] | None:
    """Takes Redis's answer to BRPOP, before kombu does. None says that the queue was empty."""
    if not popped:
        return None
    queue, item = popped
    try:
        body = msgspec.json.decode(item, type=_Envelope).body
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    name = str(uuid.uuid4())
    envelope = {
        "body": body,
        "content-type": CONTENT_TYPE,
        "content-encoding": "binary",
        "headers": {"task": TASK, "id": name, "argsrepr": "()", "kwargsrepr": "{}"},
        "properties": {"body_encoding": "base64", "delivery_tag": name, "delivery_info": {}},
    }
    return queue, msgspec.json.encode(envelope)


class _RepackingChannel(redis_transport.Channel):
    def _create_client(self, asynchronous: bool = False) -> Any:
        client = super()._create_client(asynchronous)  # type: ignore[no-untyped-call]
        client.set_response_callback("BRPOP", _repack)
        return client


class _RepackingTransport(redis_transport.Transport):
    Channel = _RepackingChannel


def make_app(settings: FleetSettings) -> Celery:
    app = Celery("russet", backend="disabled", set_as_current=False, fixups=[])
    uses_tls = settings.redis_url.startswith("rediss:")
    app.conf.update(
        broker_read_url=settings.redis_url,
        broker_write_url=settings.redis_url,
        # Left to itself, kombu accepts any certificate.
        broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if uses_tls else False,
        broker_transport_options={
            "ack_emulation": False,  # It would keep copies of prompts in keys that never expire.
            "priority_steps": [0],
            "socket_timeout": settings.silence_seconds + patience(settings),  # A job may be megabytes.
            "socket_connect_timeout": patience(settings),
            "health_check_interval": patience(settings),  # Finds a connection that died without a word.
        },
        broker_channel_error_retry=True,
        accept_content=[SERIALIZER],
        task_serializer=SERIALIZER,
        task_ignore_result=True,
        task_publish_retry=False,
        task_acks_late=True,
        worker_prefetch_multiplier=16,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
    )
    return app


class TaskPublisher:
    """Blocks, and belongs to one thread. Its connection mends itself once made."""

    def __init__(self, settings: FleetSettings) -> None:
        self._app = make_app(settings)
        self._lifetime = max(1.0, settings.silence_seconds * 2)
        self._producer: Producer | None = None
        self._queues: dict[str, Queue] = {}

    def warm(self) -> None:
        """Pay for Celery's imports and the connection before the first request has to."""
        with contextlib.suppress(Exception):  # The first job tries again, and reports.
            self._app.amqp.router.route({}, TASK)
            self._app.AsyncResult(TASK)
            self._connected()

    def publish(self, worker: str, ticket: str, job: bytes) -> None:
        producer = self._connected()
        if len(job) > LARGE_JOB_BYTES:
            with contextlib.suppress(ResponseError):  # Redis's user may not be allowed INFO.
                check_room(producer.channel.client.info("memory"), len(job))
        if worker not in self._queues:
            # Once declared, its key gets an expiry with every push. With no exchange there is no binding key.
            queue = Queue(tasks_key(worker), Exchange(""), expires=self._lifetime)
            queue.declare(channel=producer.channel)
            self._queues[worker] = queue
        self._app.send_task(
            TASK,
            (job,),
            task_id=ticket,
            queue=self._queues[worker],
            producer=producer,
            declare=[],
            ignore_result=True,
            argsrepr="()",  # Or Celery would copy the job into a header.
            kwargsrepr="{}",
        )

    def forget(self, worker: str) -> None:
        """Each start of a worker has an address of its own, so what is kept for one must go with it."""
        if self._queues.pop(worker, None):
            # The channel keeps a queue's expiry until the queue is declared without one.
            with contextlib.suppress(*REDIS_ERRORS):  # By then it has let go of it.
                Queue(tasks_key(worker), Exchange("")).declare(channel=self._connected().channel)

    def close(self) -> None:
        if self._producer:
            self._producer.connection.collect()

    def _connected(self) -> Producer:
        if self._producer is None:
            connection = self._app.connection_for_write().ensure_connection(max_retries=0)
            self._producer = Producer(connection.channel(), auto_declare=False)
        return self._producer


class _EagerConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery backs off for up to 30 s, during which the heartbeat would invite jobs in vain."""
        return conn.ensure_connection(
            interval_start=RECONNECT_SECONDS, interval_step=0, callback=state.maybe_shutdown
        )


class TaskConsumer(threading.Thread):
    """A Celery worker beside the event loop. It calls `take` with each sealed job, on its pool's thread."""

    def __init__(self, settings: FleetSettings, address: str, take: Callable[[bytes], object]) -> None:
        super().__init__(name="celery", daemon=True)

        def generate(job: bytes) -> None:
            take(job)

        app = make_app(settings)
        app.conf.broker_transport = _RepackingTransport
        app.set_default()  # Where the threads of the pool look tasks up.
        app.conf.task_queues = [Queue(tasks_key(address), no_declare=True)]
        app.task(name=TASK, shared=False)(generate)
        self._controller = app.WorkController(
            hostname=f"russet@{address}",
            pool_cls="threads",
            concurrency=TASK_THREADS,
            consumer_cls=_EagerConsumer,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )

    def run(self) -> None:
        self._controller.start()

    def stop(self) -> None:
        """Blocks until no more tasks can come, or for as long as that should take."""
        state.should_stop = 0  # The exit code; this is what Celery's own signal handler does.
        if hub := self._controller.hub:
            hub.call_soon(lambda: None)  # Wakes it.
        self.join(STOP_SECONDS)
