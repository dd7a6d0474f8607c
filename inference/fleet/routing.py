"""Chooses the worker for a job. No I/O: it sees only what the heartbeats said and what was sent since."""

import hashlib
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from inference.capabilities import needed_for
from inference.eligibility import eligible_hosts, weights_of
from inference.fleet.demand import Demand, ModelSize, demand_of, room_at_most, room_now, size_of
from inference.jobs import Chat, Embed, Job, ModelSpec, RawPrompt, Rerank, Transcribe
from inference.problems import JobError
from inference.status import HostStatus

# A worker's cost is its number of jobs plus one of these. So each says how many more jobs a worker that has
# the model loaded may hold, and still be preferred.
READY = 0
LOADING = 16
FITS = 32  # A full batch: past that, it pays to load the model on a second machine.
MUST_EVICT = 128
DOUBTFUL = 100_000  # Its heartbeat is overdue, or it failed to load the model.
# And one of these, for the job's KV.
TAKES_ALL_FREE_MEMORY = 8  # In proportion, for less.
WAITS_FOR_MEMORY = 64
TOO_SMALL = 10_000

PREFIX_WORTH = 4  # In jobs: a conversation stays with its prefix unless that worker is busier by more.
PREFIX_TOKENS_PER_JOB = 1000  # A long one is worth more, since reading it again takes minutes.
REMEMBERED_CONVERSATIONS = 20_000
OPENING_LENGTH = 1024  # Of a raw prompt, which has no messages to tell its opening by.


class Candidate(NamedTuple):
    status: HostStatus
    jobs: int  # Includes those sent since its heartbeat.
    sent_models: Collection[str] = ()  # It is loading these, whether or not it has said so yet.
    overdue: bool = False
    silent: bool = False
    flex_jobs: int = 0  # Among `jobs`.
    sent_tokens: int = 0  # Of the prompts sent since its heartbeat, which that does not count.


class Router:
    def __init__(self) -> None:
        self._holders: OrderedDict[bytes, str] = OrderedDict()

    def choose(self, job: Job, candidates: Sequence[Candidate], avoid: Collection[str] = ()) -> str:
        """The name of the best worker. Raises JobError if none will do."""
        demand = demand_of(job)
        costs = costs_for(job, demand, candidates, avoid)
        if isinstance(job.input, Embed | Rerank | Transcribe):  # Nothing of it is cached.
            return min(costs, key=lambda name: (costs[name], _digest(f"{job.id}{name}".encode())))
        conversation = _conversation(job)
        holder = self._holders.pop(conversation, None)
        # With nothing cached anywhere, the least busy is best. Hashing makes gateways agree without talking.
        least = min(costs.values())
        has_prefix = holder is not None or _has_history(job)
        acceptable = least + (PREFIX_WORTH + least // 4 if has_prefix else 0)
        names = [name for name, cost in costs.items() if cost <= acceptable]
        if holder in costs and costs[holder] <= acceptable + demand.tokens // PREFIX_TOKENS_PER_JOB:
            name = holder
        else:
            name = max(names, key=lambda name: _digest(conversation + name.encode()))
        self._holders[conversation] = name
        if len(self._holders) > REMEMBERED_CONVERSATIONS:
            self._holders.popitem(last=False)
        return name


def costs_for(
    job: Job, demand: Demand, candidates: Sequence[Candidate], avoid: Collection[str] = ()
) -> dict[str, int]:
    """The workers that can take the job, and the cost of each. Raises JobError if none can."""
    model, hosts = job.model, [each.status for each in candidates]
    silent = {each.status.name for each in candidates if each.silent}
    eligible = eligible_hosts(
        model,
        hosts,
        needed_for(job),
        workers=job.workers,
        revision=job.revision,
        declined=avoid,
        silent=silent,
    )
    names = {host.name for host in eligible}
    able = [each for each in candidates if each.status.name in names]
    size = size_of(model, hosts)
    free = [each for each in able if each.jobs < each.status.max_jobs]
    if not free:
        limit = sum(each.status.max_jobs for each in able)
        message = f"The workers for {model.name} are full, at {limit} requests. Retry shortly."
        raise JobError("overloaded", message)
    largest = max(room_at_most(each.status, model, size) for each in free)
    return {
        each.status.name: _jobs_cost(each, demand)
        + _loading_cost(each, model, size.weights_bytes)
        + _memory_cost(each, model, size, demand, largest)
        for each in free
    }


def host_to_load_on(model: ModelSpec, hosts: Sequence[HostStatus]) -> HostStatus:
    """Of these eligible hosts, the one that the model's first job would go to."""
    weights = weights_of(model, hosts)
    return min(
        hosts,
        key=lambda host: host.jobs + _loading_cost(Candidate(host, host.jobs), model, weights),
    )


def _jobs_cost(candidate: Candidate, demand: Demand) -> int:
    """Flex jobs give way to the rest, and so count as one for them, however many there are."""
    return candidate.jobs if demand.flex else candidate.jobs - max(candidate.flex_jobs - 1, 0)


def _memory_cost(
    candidate: Candidate, model: ModelSpec, size: ModelSize, demand: Demand, largest: int
) -> int:
    """`largest` is the most room that any worker has. A prompt that seems to fit nowhere is tried there."""
    status, needed = candidate.status, demand.tokens * size.token_bytes
    room = room_at_most(status, model, size)
    if not needed:
        return 0
    if room < min(needed, largest):
        return TOO_SMALL
    free = room_now(status, model, size, flex=demand.flex) - candidate.sent_tokens * size.token_bytes
    if needed > free:
        return WAITS_FOR_MEMORY
    # Few replies run to their max_tokens, so one that could be cut short here only tips the balance.
    may_be_cut = room < min(needed + demand.reply_tokens * size.token_bytes, largest)
    return TAKES_ALL_FREE_MEMORY if may_be_cut else TAKES_ALL_FREE_MEMORY * needed // free


def _loading_cost(candidate: Candidate, model: ModelSpec, weights: int) -> int:
    status = candidate.status
    copy = status.copy_of(model)
    if candidate.overdue or (copy and copy.state == "failed"):
        return DOUBTFUL
    # Where both versions do not fit, this one is giving way to the other, or has done so.
    others = {
        each.state for each in status.models if each.name == model.name and each.on_trial and each is not copy
    }
    if "waiting" in others or (others & {"loading", "ready"} and not (copy and copy.state == "ready")):
        return MUST_EVICT
    if copy and copy.state == "waiting":
        return MUST_EVICT
    if copy and copy.state == "ready" and not copy.spare:
        return READY
    if copy or model.name in candidate.sent_models:
        return LOADING
    caches = sum(each.cache_bytes for each in status.models)
    return FITS if weights <= status.memory_budget - status.memory_used + caches else MUST_EVICT


def _conversation(job: Job) -> bytes:
    """The same for every turn of one conversation: a digest of it up to the first user message."""
    opening: object = None
    if isinstance(job.input, Chat):
        messages = job.input.messages
        first = next((index for index, message in enumerate(messages) if message.role == "user"), 0)
        opening = messages[: first + 1]
    elif isinstance(job.input, RawPrompt):
        opening = job.input.prompt[:OPENING_LENGTH]
    return _digest(msgspec.json.encode((job.cache_scope, job.model.name, opening)))


def _has_history(job: Job) -> bool:
    return isinstance(job.input, Chat) and any(each.role == "assistant" for each in job.input.messages)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=12).digest()
