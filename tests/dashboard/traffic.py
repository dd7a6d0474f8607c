"""Generated records of a small team's traffic, for the benchmark and the README's picture."""

import random
from collections import defaultdict
from datetime import timedelta
from itertools import islice

from django.db import transaction
from django.utils import timezone

from hosting.accounts.models import ApiKey, User
from hosting.catalog.models import ServedModel
from hosting.dashboard.capacity import sampling
from hosting.dashboard.overview import tallies
from hosting.records.models import ParserFailure, Request
from inference.status import HostStatus, ModelStatus

# Each model's share of requests, its workers, tokens a second, and its rate of parser failures.
MODELS = {
    "qwen3-coder-30b": (46, ["studio-1", "studio-2"], 62, 0.009),
    "gpt-oss-20b": (27, ["studio-1", "studio-2"], 74, 0.004),
    "qwen3-4b": (19, ["mini-1"], 96, 0.013),
    "llama-3.1-8b": (8, ["mini-1"], 44, 0.031),
}
ROLES = ["ci-agent", "code-review", "support-app", "docs-search", "nightly-evals", "triage-bot"]
USERS = [*ROLES, *(f"member-{number}" for number in range(1, 25))]
ERRORS = {"context_length_exceeded": 7, "overloaded": 2, "invalid_request": 1}
KINDS = {"repaired": 6, "schema_violation": 3, "cut_call": 2, "undeclared_name": 1}


def fill(count, days):
    """About `count` closed requests over the last `days`, with their failures and tallies."""
    keys = [ApiKey.issue(User.objects.create(username=name), "default")[0] for name in USERS]
    dice = random.Random(0)
    requests = (_request(dice, keys, moment) for moment in _moments(dice, count, days))
    while batch := list(islice(requests, 5000)):
        failures = [_failure(dice, request) for request in batch if request.parser_failure_count]
        with transaction.atomic():
            Request.objects.bulk_create(batch)
            ParserFailure.objects.bulk_create(failures)
            tallies.add_requests(batch)
    tallies.expire()


def fill_load(days):
    """The history of the same workers, from a few samples an hour."""
    ServedModel.objects.bulk_create(ServedModel(name=name, source=f"some/{name}") for name in MODELS)
    dice, sampler = random.Random(0), sampling.Sampler()
    for back in range(days * 24 * 4):
        moment = timezone.now() - timedelta(minutes=15 * back)
        copies = defaultdict(list)
        for name, (share, workers, *_) in MODELS.items():
            for worker in workers:
                running = int(dice.random() < _busyness(moment) * share / 70)
                sizes = {"weights_bytes": share << 28, "kv_bytes": running << 32, "cache_bytes": 1 << 32}
                copies[worker].append(ModelStatus(name=name, state="ready", running=running, **sizes))
                phases = {
                    "slot": running * dice.expovariate(1 / 3000),
                    "loading": 9000 * (dice.random() < 0.01),
                }
                sampler.add_requests(
                    [Request(created_at=moment, model=name, worker=worker, phases_ms=phases)]
                )
        hosts = [HostStatus(name=name, memory_budget=48 << 30, models=tuple(x)) for name, x in copies.items()]
        sampler.add_sample(hosts, moment)
    sampler.save()
    sampling.expire()


def _pick(dice, weights):
    return dice.choices(list(weights), weights.values())[0]


def _moments(dice, count, days):
    """In order, and busiest in working hours."""
    hours = [timezone.now() - timedelta(hours=back) for back in range(days * 24, 0, -1)]
    weights = [_busyness(hour) * dice.uniform(0.8, 1.2) for hour in hours]
    offsets = sorted(hour + dice.random() for hour in dice.choices(range(len(hours)), weights, k=count))
    return (hours[0] + timedelta(hours=offset) for offset in offsets)


def _busyness(moment):
    local = timezone.localtime(moment)
    return 0.15 + max(0, 1 - ((local.hour - 13) / 7) ** 2) * (0.25 if local.weekday() > 4 else 1)


def _request(dice, keys, moment):
    model = _pick(dice, {name: share for name, (share, *_) in MODELS.items()})
    _, workers, speed, failure_rate = MODELS[model]
    key = keys[min(int(dice.expovariate(0.25)), len(keys) - 1)]
    worker = dice.choice(workers)
    request = Request(
        id=f"chatcmpl-{dice.getrandbits(96):024x}",
        created_at=moment,
        user_id=key.user_id,
        key_id=key.pk,
        model=model,
        api="chat",
        transport="sse",
        gateway="gateway-1",
        worker=worker,
        status=_pick(dice, {"completed": 960, "cancelled": 33, "failed": 7}),
        attempts=[{"worker": worker, "at_ms": 1.0, "from_token": 0, "ended": ""}],
    )
    if request.status == "failed":
        request.error_code, request.duration_ms = _pick(dice, ERRORS), dice.uniform(5, 60)
        request.error_message = f"It failed with {request.error_code}."
        return request
    if request.status == "completed":
        request.finish_reason = _pick(dice, {"tool_calls": 54, "stop": 43, "length": 3})
    request.parser_failure_count = int(dice.random() < failure_rate)
    request.prompt_tokens = int(dice.lognormvariate(7.3, 0.8))
    request.cached_tokens = int(request.prompt_tokens * dice.choice([0, 0.8, 0.9, 0.95]))
    request.completion_tokens = 2 + int(dice.lognormvariate(5.6, 0.8))
    request.queue_ms = dice.lognormvariate(3.5, 1.2)
    request.first_token_ms = (
        request.queue_ms + 40 + (request.prompt_tokens - request.cached_tokens) * 60 / speed
    )
    generating_ms = 1000 * request.completion_tokens / (speed * dice.triangular(0.4, 1.3, 1))
    request.duration_ms = request.first_token_ms + generating_ms
    return request


def _failure(dice, request):
    return ParserFailure(
        request=request,
        created_at=request.created_at,
        model=request.model,
        format="hermes",
        kind=_pick(dice, KINDS),
        position=dice.randrange(400),
    )
