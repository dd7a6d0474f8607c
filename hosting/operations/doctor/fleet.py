"""Checks Redis and the workers, and that each model has a worker that could serve it."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from django.conf import settings as django_settings
from django.utils import timezone

from hosting.catalog.models import ServedModel
from hosting.core.environment import gateway_settings
from hosting.operations.doctor.findings import Finding
from hosting.operations.doctor.links import check_links
from hosting.workers.invitations import by_name
from hosting.workers.models import Worker
from hosting.workers.roster import ListedWorker, roster
from inference.eligibility import eligible_hosts
from inference.environment import SettingError
from inference.fleet import connections
from inference.fleet.registry import Member, list_members
from inference.fleet.tokens import HOW_TO_JOIN, Invitation, find_token, worker_key
from inference.fleet.visit import Visit
from inference.problems import JobError
from inference.settings import FleetSettings
from inference.status import HostStatus
from inference.version import MISMATCH_HINT, PROTOCOL_VERSION, describe_mismatch

OLDEST_REDIS = (6, 2)
GIB = 2**30


def check_fleet(
    settings: FleetSettings,
    models: Sequence[ServedModel],
    worker: str | None,
    remembered: list[Worker] | None = None,
) -> Iterator[Finding]:
    """Given a worker's name, it looks at that worker alone, with the token that this machine has, if any."""
    key_of: Callable[[str, str], bytes] = partial(worker_key, django_settings.SECRET_KEY)
    try:
        if worker and (token := find_token()):
            settings, key_of = token.settings(), lambda name, salt: token.key
        elif worker and not settings.redis_url:
            yield Finding("FAIL", "token", "None is installed here. Put the worker's in RUSSET_JOIN_TOKEN.")
            return
        invitations = None if remembered is None else by_name(remembered)
        facts, gateways, workers, refused = asyncio.run(_survey(settings, key_of, invitations))
    except SettingError as error:
        yield Finding("FAIL", "Redis", str(error))
        return
    except connections.REDIS_ERRORS as error:
        yield Finding("FAIL", "Redis", connections.explain(error, settings))
        return
    yield from _check_redis(facts, settings)
    yield from map(_check_gateway, gateways)
    for name, reason in refused.items():
        if worker in (None, name):
            yield Finding("warn", f"worker {name}", f"It is trying to join, and is refused. {reason}")
    listed = [each for each in roster(workers, remembered or ()) if worker in (None, each.name)]
    yield from (_check_absent(each) for each in listed if not each.status)
    workers = [each.status for each in listed if each.status]
    if not workers:
        missing = f"{worker} is not connected" if worker else "None is connected"
        yield Finding("FAIL", "workers", f"{missing}. {HOW_TO_JOIN}")
        return
    for each in listed:
        if each.mismatch:
            yield Finding("warn", f"worker {each.name}", each.mismatch)
        elif each.status:
            yield from _check_worker(each.status)
    for model in models:
        yield _check_model(model, workers)
        yield from check_links(model.spec, workers)


async def _survey(
    settings: FleetSettings, key_of: Callable[[str, str], bytes], invitations: Mapping[str, Invitation] | None
) -> tuple[dict[str, str], list[Member], list[HostStatus], dict[str, str]]:
    redis = connections.Connection(settings)
    try:
        lines = (await redis.call("INFO")).decode(errors="replace").splitlines()
        gateways = await list_members(redis, "gateways")
    finally:
        await redis.close()
    facts = dict(line.split(":", 1) for line in lines if ":" in line)
    async with Visit(settings, key_of, invitations) as fleet:
        return facts, gateways, fleet.workers(), fleet.refused()


def _check_redis(facts: dict[str, str], settings: FleetSettings) -> Iterator[Finding]:
    version = facts["redis_version"]
    if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
        yield Finding("FAIL", "Redis", f"{version} is too old. Upgrade it to 6.2 or later.")
    elif facts.get("role") == "slave":
        yield Finding("FAIL", "Redis", "It is a replica. Point RUSSET_REDIS_URL at the primary.")
    elif connections.room(facts) <= 0:
        yield Finding("FAIL", "Redis", connections.FULL)
    else:
        yield Finding("ok", "Redis", f"{version} at {connections.location(settings)}")
    largest_mb = connections.room(facts) / connections.BYTES_A_JOB_BYTE / connections.MIB
    if 0 < largest_mb < gateway_settings.max_body_mb:
        text = f"It is nearly full: a request past {largest_mb:.1f} MiB would fail. Raise `maxmemory`."
        yield Finding("warn", "Redis", text)
    if connections.is_exposed(settings):
        text = "It has no password, so anyone who reaches it can stop the fleet. Set `requirepass`."
        yield Finding("warn", "Redis", text)
    if facts.get("maxmemory", "0") != "0" and facts.get("maxmemory_policy") != "noeviction":
        text = "It may evict heartbeats and tokens. Set `maxmemory-policy noeviction`."
        yield Finding("warn", "Redis", text)


def _check_gateway(gateway: Member) -> Finding:
    subject = f"gateway {gateway.name}"
    if gateway.protocol == PROTOCOL_VERSION:
        return Finding("ok", subject, f"Russet {gateway.version}")
    return Finding(
        "FAIL", subject, f"It {describe_mismatch(gateway.protocol, gateway.version)}. {MISMATCH_HINT}"
    )


def _check_absent(worker: ListedWorker) -> Finding:
    subject = f"worker {worker.name}"
    invite = f"`russet workers invite {worker.name}`"
    if worker.state == "revoked":
        return Finding("ok", subject, "revoked")
    if worker.state == "invited":
        return Finding("ok", subject, "invited, and has not joined yet")
    if worker.state == "expired":
        return Finding("warn", subject, f"Its invitation expired before it was used. Run {invite} again.")
    if not worker.has_token:
        return Finding(
            "FAIL" if worker.is_missed else "warn", subject, f"It has no invitation. Run {invite}."
        )
    text = f"It is down, and was last seen at {timezone.localtime(worker.last_seen_at):%Y-%m-%d %H:%M:%S %Z}."
    if worker.drained_at:
        return Finding("warn", subject, f"{text} It is drained, so that may be meant.")
    return Finding(
        "FAIL",
        subject,
        f"{text} Start it, or run `russet workers forget {worker.name}`. If the secret key has changed, as "
        f"after a restore, it needs a new token from {invite}.",
    )


def _check_worker(status: HostStatus) -> Iterator[Finding]:
    subject = f"worker {status.name}"
    memory = f"{status.memory_used / GIB:.1f} of {status.memory_budget / GIB:.1f} GiB"
    loaded = ", ".join(each.name for each in status.models if each.state == "ready") or "no model"
    draining = ", shutting down" if status.draining else ""
    yield Finding(
        "ok", subject, f"{status.jobs} requests, {memory}, {loaded} loaded{draining}, Russet {status.version}"
    )
    if status.drained:
        yield drained_finding(status.name)
    if not status.capabilities:
        text = "Pictures, speech, embeddings and reranking need russet[full]. Run `make install` there."
        yield Finding("warn", subject, text)
    for model in status.models:
        if model.state == "failed":
            yield Finding("warn", subject, f"It could not load {model.name}. {model.error}")
        elif model.tool_warning:
            yield Finding("warn", f"model {model.name}", f"On {status.name}: {model.tool_warning}")
    for name in status.missing_models:
        yield Finding("warn", subject, f"It lacks the folder of {name}. Copy it there, under the same path.")


def drained_finding(name: str) -> Finding:
    return Finding(
        "warn", f"worker {name}", f"It is drained. Run `russet workers resume {name}` when it is ready."
    )


def _check_model(model: ServedModel, workers: Sequence[HostStatus]) -> Finding:
    name = model.name
    try:
        hosts = eligible_hosts(model.spec, workers, workers=model.workers, revision=model.served_revision)
    except JobError as error:
        return Finding("FAIL", f"model {name}", str(error))
    failed = {host.name for host in hosts if (copy := host.copy_of(model.spec)) and copy.state == "failed"}
    if names := sorted({host.name for host in hosts} - failed):
        where = (
            f"is split over {', '.join(model.workers)}" if model.split else f"can go to {', '.join(names)}"
        )
        return Finding("ok", f"model {name}", where)
    return Finding(
        "FAIL", f"model {name}", "Every worker that may serve it failed to load it, as said above."
    )
