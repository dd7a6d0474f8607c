"""Prometheus metrics: this gateway's requests since it started, and the hosts as they are now."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from hosting.accounts.authentication import bearer_token
from hosting.alerts.models import Alert
from hosting.alerts.watch import watch
from hosting.core.environment import gateway_settings
from hosting.dashboard.access.roles import is_admin
from hosting.gateway.service import gateway
from hosting.records.models import ParserFailure, Request
from hosting.workers.roster import roster
from inference.version import VERSION

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
SPEEDS = (1, 2.5, 5, 10, 15, 20, 30, 40, 60, 80, 120, 160, 320)

registry = CollectorRegistry()
_counter = partial(Counter, namespace="russet", registry=registry)
_histogram = partial(Histogram, namespace="russet", registry=registry, labelnames=["model"], buckets=SECONDS)

Info("build", "This gateway's release.", namespace="russet", registry=registry).info({"version": VERSION})
REQUESTS = _counter("requests", "Requests that have ended.", ["model", "status", "finish_reason"])
ERRORS = _counter("errors", "Requests that ended with an error.", ["model", "code"])
PROMPT_TOKENS = _counter("prompt_tokens", "Prompt tokens, cached ones included.", ["model"])
CACHED_TOKENS = _counter("cached_tokens", "Prompt tokens found in a prefix cache.", ["model"])
COMPLETION_TOKENS = _counter("completion_tokens", "Tokens generated.", ["model"])
DRAFT_TOKENS = _counter("accepted_draft_tokens", "Tokens generated as accepted drafts.", ["model"])
RETRIES = _counter("retries", "Times that a request was sent to a host again.", ["model"])
PARSER_FAILURES = _counter("parser_failures", "Parser failures.", ["model", "kind"])
QUEUE = _histogram("queue_seconds", "From admission to leaving the queue.")
FIRST_TOKEN = _histogram("first_token_seconds", "From admission to the first token.")
DURATION = _histogram("request_seconds", "From admission to the end.")
SPEED = _histogram("tokens_per_second", "A reply's pace after its first token.", buckets=SPEEDS)

# Each gauge's name, its description, and the attribute of the status that it reports.
HOST_GAUGES = [
    ("host_memory_used_bytes", "Weights, KV and prefix caches.", "memory_used"),
    ("host_memory_budget_bytes", "The memory that a host may use.", "memory_budget"),
    ("host_disk_bytes", "The size of a host's fullest disk. 0: not known.", "disk_bytes"),
    ("host_disk_free_bytes", "What is free on that disk.", "disk_free_bytes"),
]
MODEL_GAUGES = [
    ("model_running_requests", "Requests being generated.", "running"),
    ("model_waiting_requests", "Requests in the queue.", "waiting"),
]


def _gauge(name: str, description: str, labels: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    """`labels` has their names. A key of `values` is one label's value, or a tuple of several."""
    gauge = GaugeMetricFamily(f"russet_{name}", description, labels=labels.split())
    for key, value in values.items():
        gauge.add_metric(key if isinstance(key, tuple) else [key], value)
    return gauge


class LiveState(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        hosts = gateway.hosts()
        models = [(host.name, model) for host in hosts for model in host.models]
        yield GaugeMetricFamily("russet_open_requests", "Open on this gateway.", gateway.open_requests)
        yield GaugeMetricFamily("russet_hosts", "Hosts that take work.", sum(x.takes_work for x in hosts))
        for name, description, attribute in HOST_GAUGES:
            yield _gauge(name, description, "host", {host.name: getattr(host, attribute) for host in hosts})
        for name, description, attribute in MODEL_GAUGES:
            totals: dict[tuple[str, str], int] = defaultdict(int)  # A host may hold two versions of a model.
            for host_name, model in models:
                totals[host_name, model.name] += getattr(model, attribute)
            yield _gauge(name, description, "host model", totals)
        states = {(host_name, model.name, model.state): 1 for host_name, model in models}
        yield _gauge("model_state", "1 for each model's state.", "host model state", states)
        crashes = {(host.name, name): count for host in hosts for name, count in host.crashes.items()}
        yield _gauge("model_recent_crashes", "Deaths of its runner in ten minutes.", "host model", crashes)


class Remembered(Collector):
    """From what the gateway last read, so that a scrape needs no database."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        workers = roster(gateway.live_hosts(), gateway.remembered_workers())
        up = {x.name: x.status is not None for x in workers if x.status or x.state == "down"}
        yield _gauge("host_up", "0 for a remembered worker that is not connected.", "host", up)
        serving = {x.name: x.state == "serving" for x in workers}
        yield _gauge(
            "host_takes_work", "0 while it is down, drained, stopping or incompatible.", "host", serving
        )
        drained = {x.name: x.drained_at is not None for x in workers}
        yield _gauge("host_drained", "1 from a drain until the resume.", "host", drained)
        seen = {x.name: x.last_seen_at.timestamp() for x in workers if x.last_seen_at}
        yield _gauge("host_last_seen_timestamp_seconds", "When a gateway last heard from it.", "host", seen)
        yield _gauge(
            "host_info", "1 for its release.", "host version", {(x.name, x.version): 1 for x in workers}
        )
        alerts = {kind: watch.open_kinds[kind] for kind in Alert.Kind.values}
        yield _gauge("alerts", "Russet's own alerts that are open.", "kind", alerts)


class RefusalTotals(Collector):
    """From the gateway's memory, so that those made while the database is away are seen at once."""

    def collect(self) -> Iterator[CounterMetricFamily]:
        description = "Requests that got an error without being admitted."
        refusals = CounterMetricFamily("russet_refusals", description, labels=["status", "code"])
        for (status, code), count in dict(gateway.refusals.totals).items():
            refusals.add_metric([str(status), code], count)
        yield refusals


registry.register(LiveState())
registry.register(Remembered())
registry.register(RefusalTotals())
ProcessCollector(registry=registry)


@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not (_has_token(request) or is_admin(request)):
        hint = "Set RUSSET_METRICS_TOKEN and send it as a bearer token, or sign in as an admin.\n"
        return HttpResponse(hint, "text/plain", status=401, headers={"WWW-Authenticate": "Bearer"})
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(registry), content_type)


def count_requests(requests: Sequence[Request], failures: Sequence[ParserFailure], **_: object) -> None:
    # A batch that is rolled back comes again.
    transaction.on_commit(partial(_count, requests, failures))


def _has_token(request: HttpRequest) -> bool:
    token = gateway_settings.metrics_token
    return bool(token) and constant_time_compare(bearer_token(request.headers), token)


def _count(requests: Sequence[Request], failures: Sequence[ParserFailure]) -> None:
    for request in requests:
        model = request.model
        REQUESTS.labels(model, request.status, request.finish_reason).inc()
        PROMPT_TOKENS.labels(model).inc(request.prompt_tokens)
        CACHED_TOKENS.labels(model).inc(request.cached_tokens)
        COMPLETION_TOKENS.labels(model).inc(request.completion_tokens)
        DRAFT_TOKENS.labels(model).inc(request.accepted_draft_tokens)
        RETRIES.labels(model).inc(len(request.attempts[1:]))
        if request.error_code:
            ERRORS.labels(model, request.error_code).inc()
        if speed := request.tokens_per_second:
            SPEED.labels(model).observe(speed)
        for histogram, milliseconds in (
            (QUEUE, request.queue_ms),
            (FIRST_TOKEN, request.first_token_ms),
            (DURATION, request.duration_ms),
        ):
            if milliseconds is not None:
                histogram.labels(model).observe(milliseconds / 1000)
    for failure in failures:
        PARSER_FAILURES.labels(failure.model, failure.kind).inc()
