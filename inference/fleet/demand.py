"""What a job asks of a worker's memory, as far as a gateway can tell without a tokenizer.

These are estimates, so they only rank workers. The worker that gets the job counts exactly, and if it
cannot hold the job, the gateway tries the next.
"""

from collections.abc import Sequence
from typing import NamedTuple

from inference.bases import holds_base
from inference.eligibility import weights_of
from inference.estimates import BYTES_PER_TOKEN
from inference.jobs import Job, ModelSpec
from inference.status import HostStatus

ASSUMED_TOKEN_BYTES = 100_000  # Of KV, until some worker has loaded the model and measured it.
ASSUMED_REPLY_TOKENS = 256


class Demand(NamedTuple):
    tokens: int = 0  # To be read before the first new one.
    reply_tokens: int = 0
    flex: bool = False


class ModelSize(NamedTuple):
    weights_bytes: int
    token_bytes: int


def demand_of(job: Job) -> Demand:
    if not job.chain:
        return Demand(flex=job.flex)  # It keeps no KV.
    delivered = max((len(each.tokens) for each in job.delivered), default=0)
    reply_tokens = max((job.max_tokens or ASSUMED_REPLY_TOKENS) - delivered, 0)
    prompt = job.chain.sizes[-1] // BYTES_PER_TOKEN
    return Demand(prompt + delivered, reply_tokens, job.flex)


def size_of(model: ModelSpec, hosts: Sequence[HostStatus]) -> ModelSize:
    known = [copy for host in hosts if (copy := host.copy_of(model))]
    measured = [each.token_bytes for each in known if each.state == "ready"]
    return ModelSize(weights_of(model, hosts), max(measured, default=ASSUMED_TOKEN_BYTES))


def room_at_most(host: HostStatus, model: ModelSpec, size: ModelSize) -> int:
    """For KV, if the host did nothing else."""
    copy = host.copy_of(model)
    return host.memory_budget - ((copy and copy.all_weights_bytes) or size.weights_bytes)


def room_now(host: HostStatus, model: ModelSpec, size: ModelSize, *, flex: bool) -> int:
    """For KV, with nobody waiting or unloaded. Prefix caches give way, and so does flex work to the rest."""
    resident = [each for each in host.models if each.state in ("loading", "ready")]
    copy = host.copy_of(model)
    others = sum(each.weights_bytes for each in resident if each is not copy)
    # A base that is there already is among the others' weights, and must not count twice.
    shared = copy.shared_bytes if copy else size.weights_bytes * holds_base(host, model)
    kv = sum(each.kv_bytes - (0 if flex else each.flex_bytes) for each in resident)
    return room_at_most(host, model, size) - others + shared - kv
