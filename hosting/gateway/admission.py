"""Turns a request into a job and a record, or refuses it. Every transport comes through here.

There are two steps. `prepare` builds the job and the record, and writes nothing. `save_records` then checks
the limits and saves the record in one transaction. The records are what the limits count, so two requests
cannot both take the last place. A saved record says that it is running, so its job must be started.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import msgspec
from django.db import IntegrityError, transaction
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.catalog.models import ServedModel
from hosting.core.database import confirm_awaited
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.core.sql import Table
from hosting.gateway.conversations import Conversation, Turn
from hosting.gateway.dialect import Dialect, Json, ValidRequest, Writer
from hosting.gateway.documents import gather_documents, without_documents
from hosting.gateway.fallback import Route
from hosting.gateway.limits import check_limits
from hosting.gateway.lookup import Found, find_fallbacks
from hosting.gateway.pictures import screen_pictures
from hosting.gateway.reply import Choice, Reply
from hosting.gateway.reservations import Reservation
from hosting.records.budgets import Amount
from hosting.records.models import BATCH_TRANSPORT, SUBJECT_LENGTH, Request, storable
from inference.chains import digests_of, with_chain
from inference.jobs import Chat, Embed, Job, RawPrompt
from inference.kinds import check_kind
from inference.problems import JobError
from inference.status import HostStatus
from inference.upstream.bodies import check_supported
from inference.upstream.service import Service

END_USER_FIELDS = ("safety_identifier", "user")

Hosts = Callable[[], Sequence[HostStatus]]

_RECORDS = Table(Request)


@dataclass(frozen=True)
class Admitted:
    dialect: Dialect
    routes: list[Route]  # The model that was asked for, and then its fallbacks.
    record: Request
    reply: Reply
    writer: Writer
    stream: bool
    headers: dict[str, str]
    limited: bool  # The caller's next request is judged by this one's record.
    keeps_excerpts: bool = False  # Whether a parser failure may be recorded with the reply's text.
    reservation: Reservation | None = None  # If its tokens count against a budget.
    previous_turn: int | None = None  # The digest of the turn that it follows.
    upload_bytes: int = 0

    @property
    def job(self) -> Job:
        return self.routes[0].job

    @property
    def is_outside(self) -> bool:
        return self.routes[0].service is not None


def prepare(
    dialect: Dialect,
    body: Json,
    caller: Caller,
    gateway_id: str,
    find_model: Callable[[str, Caller, Conversation, bool], Found],
    hosts: Hosts,
    *,
    websocket: bool = False,
) -> Admitted:
    request = dialect.read(body, caller)
    conversation = Conversation(caller.scope, request.input)
    found = find_model(request.model, caller, conversation, _is_flex(request, caller))
    model, request = found.model, gather_documents(request, caller)
    stands_alone = caller.in_batch or request.count_only or not isinstance(request.input, Chat)
    turn = Turn(timezone.localdate()) if stands_alone else conversation.turn_on(model.name)
    first = _route(dialect.id_prefix + secrets.token_hex(12), turn.date, request, model, caller, hosts)
    job, others = first.job, _fallback_routes(first.job, request, model, caller, hosts)
    routes = list(_with_chains([first, *others], body.get("prompt_cache_key")))
    transport = "websocket" if websocket else "sse" if request.stream else "json"
    record = Request(
        id=job.id,
        user=caller.user,
        key=caller.key,
        team=caller.team,
        subject=caller.subject or end_user(body),
        model=model.name,
        alias=found.alias,
        conversation=conversation.name_under(found.alias),
        revision=first.revision,
        api=dialect.name,
        transport=BATCH_TRANSPORT if caller.in_batch else transport,
        client=caller.client,
        gateway=gateway_id,
        notes=list(first.notes),
        turn=turn.digest,
        template_date=job.date,
    )
    limited = any(holder.has_limits for holder in caller.limit_holders)
    is_budgeted = not job.count_only and any(holder.has_budget for holder in caller.limit_holders)
    created = int(record.created_at.timestamp())
    reply = Reply(job.id, request.model, created, [Choice() for _ in range(request.choices)])
    reply.service_tier = "flex" if job.flex else "default" if request.service_tier else None
    headers = {"x-request-id": job.id}
    return Admitted(
        dialect,
        routes,
        record,
        reply,
        request.writer(reply),
        request.stream,
        headers,
        limited,
        _keeps_excerpts(body),
        Reservation(caller, record, first, _context_of(job, hosts())) if is_budgeted else None,
        turn.previous,
        request.upload_bytes,
    )


def save_records(caller: Caller, *prepared: Admitted) -> None:
    """Saves all or none. Each counts as a request against the caller's limits."""
    try:
        _save_records(caller, prepared)
    except IntegrityError:
        if all(type(each)._default_manager.filter(pk=each.pk).exists() for each in caller.limit_holders):
            raise
        # The next try learns what that means for the caller, whose key may simply have moved on.
        raise ApiError(503, "unavailable", "Your team, key or account was just deleted. Try again.") from None


def _save_records(caller: Caller, prepared: Sequence[Admitted]) -> None:
    reservations = [admitted.reservation for admitted in prepared if admitted.reservation]
    ids = [admitted.record.pk for admitted in prepared]
    likely = Amount(*map(sum, zip(*(each.likely for each in reservations), strict=True)))
    with transaction.atomic():
        headers, free = check_limits(caller, len(prepared), likely) if prepared[0].limited else ({}, Amount())
        for reservation in reservations:
            reservation.open(Amount(*(each / len(reservations) for each in free)), ids)
        for admitted in prepared:
            admitted.headers.update(headers)
            admitted.writer.store_at_admission()
        _RECORDS.insert(*(admitted.record for admitted in prepared))
        confirm_awaited()


def _keeps_excerpts(body: Json) -> bool:
    """`store: false` is heeded in every dialect, also in those that store nothing else."""
    is_allowed = body.get("store") is not False or gateway_settings.excerpts_despite_store
    return is_allowed and gateway_settings.excerpt_days > 0


def end_user(body: Json) -> str:
    """Whom a shared front end says that it asks for, in any dialect. It labels the record, and no more."""
    metadata = body.get("metadata")
    anthropics = metadata.get("user_id") if isinstance(metadata, dict) else None
    for claimed in (*map(body.get, END_USER_FIELDS), anthropics):
        if type(claimed) in (str, int) and claimed != "":
            return storable(str(claimed)[:SUBJECT_LENGTH])
    return ""


def _route(
    job_id: str, day: date, request: ValidRequest, model: ServedModel, caller: Caller, hosts: Hosts
) -> Route:
    """Raises ApiError if this model cannot take the request."""
    try:
        check_kind(request.model, model.kind, request.input)
        request = without_documents(request) if model.upstream else request
        request = screen_pictures(request, model.kind, list if model.upstream else hosts)
        job = _job(job_id, day, request, model, caller)
        if model.upstream:
            check_supported(job)
    except JobError as error:
        raise ApiError.from_problem(error.problem) from None
    return Route(
        job,
        Service(model.upstream, model.key_env, caller.hops) if model.upstream else None,
        model.commit or job.revision or "",
        request.notes,
        model.fallbacks,
        frozenset(model.fallback_causes),
        model.fallback_wait,
        model.prices,
    )


def _fallback_routes(
    job: Job, request: ValidRequest, first: ServedModel, caller: Caller, hosts: Hosts
) -> Iterator[Route]:
    """Token ids, and counts of tokens, mean something only for the model that was named."""
    if not first.fallbacks or job.count_only or _holds_token_ids(job):
        return
    for model in find_fallbacks(first, caller, flex=job.flex):
        with suppress(ApiError):  # It is of another kind, or cannot read the request's pictures.
            yield _route(job.id, job.date, replace(request, model=model.name), model, caller, hosts)


def _with_chains(routes: Sequence[Route], hint: object) -> Iterator[Route]:
    """Those that run here get one. They share one prompt, unless some of them cannot read its pictures."""
    given, digests = None, None
    for route in routes:
        if not route.service:
            if route.job.input is not given:
                given, digests = route.job.input, digests_of(route.job)
            route = route._replace(job=with_chain(route.job, digests, hint), digests=digests)
        yield route


def _holds_token_ids(job: Job) -> bool:
    given = job.input
    texts = (
        given.texts if isinstance(given, Embed) else [given.prompt] if isinstance(given, RawPrompt) else []
    )
    return bool(job.sampling.logit_bias) or any(isinstance(text, tuple) for text in texts)


def _job(job_id: str, day: date, request: ValidRequest, model: ServedModel, caller: Caller) -> Job:
    unsaid = (
        name for name in ("temperature", "top_p", "top_k", "min_p") if getattr(request.sampling, name) is None
    )
    return Job(
        id=job_id,
        owner=str(caller.user.pk),
        cache_scope=caller.scope,
        prefix_scope=caller.prefix_scope(model.name),
        model=model.spec,
        input=request.input,
        sampling=msgspec.structs.replace(request.sampling, **{name: getattr(model, name) for name in unsaid}),
        date=day,
        max_tokens=_max_tokens(request, model),
        stop=request.stop,
        choices=request.choices,
        top_logprobs=request.top_logprobs,
        prediction=request.prediction,
        count_only=request.count_only,
        echo=request.echo,
        flex=_is_flex(request, caller),
        workers=tuple(model.workers),
        revision=model.served_revision,
    )


def _max_tokens(request: ValidRequest, model: ServedModel) -> int | None:
    if request.max_tokens is not None:
        return request.max_tokens
    return model.max_tokens and max(model.max_tokens, request.sampling.min_tokens)


def _is_flex(request: ValidRequest, caller: Caller) -> bool:
    """Every other tier that a client may name is served as the default one."""
    return (request.service_tier or "").strip().lower() == "flex" or bool(caller.key and caller.key.flex)


def _context_of(job: Job, hosts: Sequence[HostStatus]) -> int | None:
    """Only a host that holds the model knows its own context."""
    copies = filter(None, (host.copy_of(job.model) for host in hosts))
    loaded = max((model.context_length or 0 for model in copies), default=0)
    return min(filter(None, (loaded, job.model.context_limit)), default=None)
