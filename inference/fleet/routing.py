"""Chooses the worker for a job, and the peer from which that should fetch the job's prefix.

It does no I/O and remembers nothing. It sees what the workers have said, and what was sent to them since. So
all gateways choose alike, and one that has just started chooses as well as the others.
"""

import hashlib
from collections.abc import Collection, Container, Mapping, Sequence
from typing import NamedTuple

from inference.bases import holds_base
from inference.capabilities import needed_for
from inference.eligibility import eligible_hosts, weights_of
from inference.estimates import BYTES_PER_TOKEN
from inference.fleet.demand import Demand, ModelSize, demand_of, room_at_most, room_now, size_of
from inference.jobs import Chain, Chat, Job, ModelSpec
from inference.lending import Speeds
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
LEAST_SHARED_TOKENS = 256  # Fewer are not fetched, and do not draw a new conversation.
LONG_HISTORY_TOKENS = 1024  # Half the interval between snapshots, as tokens are only estimated here.


class Candidate(NamedTuple):
    status: HostStatus
    jobs: int  # Includes those sent since its heartbeat.
    sent_models: Collection[str] = ()  # It is loading these, whether or not it has said so yet.
    overdue: bool = False
    silent: bool = False
    flex_jobs: int = 0  # Among `jobs`.
    sent_tokens: int = 0  # Of the prompts sent since its heartbeat, which that does not count.
    marks: Container[int] = ()  # That it holds.
    speeds: Mapping[str, Speeds] = {}  # By model.


class Route(NamedTuple):
    worker: str
    lender: str = ""  # A peer that may hold more of the prompt. The worker fetches it if that is sooner.


def route(job: Job, candidates: Sequence[Candidate], avoid: Collection[str] = ()) -> Route:
    """Raises JobError if no worker will do."""
    costs: dict[str, float] = {**costs_for(job, demand_of(job), candidates, avoid)}
    by_name, chain = {each.status.name: each for each in candidates}, job.chain

    def affinity(name: str) -> bytes:
        """Hashing settles a tie alike on every gateway, and for every turn."""
        return hashlib.blake2b(f"{chain.affinity if chain else job.id} {name}".encode()).digest()

    if not chain:
        return Route(min(costs, key=lambda name: (costs[name], affinity(name))))
    held = {name: _tokens_held(chain, each) for name, each in by_name.items() if _may_lend(each, job)}
    most, stickiness = max(held.get(name, 0) for name in costs), PREFIX_WORTH + min(costs.values()) // 4
    slight = 0 if _has_history(job) else LEAST_SHARED_TOKENS
    holders = [name for name in costs if most - held.get(name, 0) <= slight]
    token_bytes = size_of(job.model, [each.status for each in candidates]).token_bytes
    for name in costs.keys() - holders:
        share = _fetching_share(job, by_name[name], token_bytes)
        costs[name] += stickiness + share * (most - held.get(name, 0)) / PREFIX_TOKENS_PER_JOB
    if chain.is_hinted:  # It chooses among the holders, and gives them no lead over the others.
        hinted, best = min(holders, key=affinity), min(costs[name] for name in holders)
        if costs[hinted] <= best + stickiness:
            costs[hinted] = best
    worker = min(costs, key=lambda name: (costs[name], name not in holders, affinity(name)))
    return Route(worker, _lender(job, held, worker))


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
    if copy or model.name in candidate.sent_models or holds_base(status, model):
        return LOADING
    caches = sum(each.cache_bytes for each in status.models)
    return FITS if weights <= status.memory_budget - status.memory_used + caches else MUST_EVICT


def _lender(job: Job, held: Mapping[str, float], worker: str) -> str:
    """A peer that holds more, or one that holds as much of a long history.

    The second is an edit of turns that were read on that peer. Their snapshots at intervals stay there,
    since they can be larger than all the rest, and most are never needed.
    """
    assert job.chain
    own = held.get(worker, 0)
    is_long = own >= job.chain.opening / BYTES_PER_TOKEN + LONG_HISTORY_TOKENS
    least = own if is_long and _has_history(job) else own + LEAST_SHARED_TOKENS
    peers = (name for name, tokens in held.items() if name != worker and tokens >= least)
    return max(peers, key=held.__getitem__, default="")


def _may_lend(candidate: Candidate, job: Job) -> bool:
    """A lender supplies KV and sees digests of the prompt, so it must be allowed the model.

    A drained one still lends.
    """
    status = candidate.status
    is_allowed = status.is_invited_for(job.model.name) and (not job.workers or status.name in job.workers)
    return is_allowed and not (candidate.overdue or candidate.silent)


def _tokens_held(chain: Chain, candidate: Candidate) -> float:
    pairs = zip(reversed(chain.marks), reversed(chain.sizes), strict=True)
    return next((size for mark, size in pairs if mark in candidate.marks), 0) / BYTES_PER_TOKEN


def _fetching_share(job: Job, candidate: Candidate, token_bytes: int) -> float:
    """The time that it would take to get a prefix that it lacks, as a share of the time to read it."""
    speeds = candidate.speeds.get(job.model.name, Speeds())
    return min(token_bytes * speeds.tokens_read / max(speeds.bytes_fetched, 1), 1)


def _has_history(job: Job) -> bool:
    return isinstance(job.input, Chat) and any(each.role == "assistant" for each in job.input.messages)
