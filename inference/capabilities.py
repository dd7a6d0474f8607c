"""What a worker can do beyond protocol 1 as first released, and which work needs it.

A fleet is upgraded over days, and an older worker silently ignores the fields that it does not know. So a
worker lists this table's names in its heartbeat, and a gateway sends it only the jobs and models whose needs
are all among them. A new field of a Job or a ModelSpec takes one line here, such as

    "min_tokens": ForJobs(lambda job: job.sampling.min_tokens > 0),

Routing, its errors, the catalog that each worker is sent, `russet doctor` and the dashboard follow from that.
Admins read the name, so use the one that they know the feature by. Once released, it never changes.
"""

from collections.abc import Callable
from typing import NamedTuple

from inference.jobs import Embed, Job, ModelSpec, Rerank


class ForJobs(NamedTuple):
    is_needed: Callable[[Job], bool]


class ForModels(NamedTuple):
    """Needed to load the model, and so by each of its jobs too."""

    is_needed: Callable[[ModelSpec], bool]


CAPABILITIES: dict[str, ForJobs | ForModels] = {
    "embeddings": ForJobs(lambda job: isinstance(job.input, Embed)),
    "rerank": ForJobs(lambda job: isinstance(job.input, Rerank)),
    "flex": ForJobs(lambda job: job.flex),
    "kv_bits": ForModels(lambda model: model.kv_bits is not None),
}


def model_needs(model: ModelSpec) -> set[str]:
    return {name for name, row in CAPABILITIES.items() if isinstance(row, ForModels) and row.is_needed(model)}


def job_needs(job: Job) -> set[str]:
    own = {name for name, row in CAPABILITIES.items() if isinstance(row, ForJobs) and row.is_needed(job)}
    return own | model_needs(job.model)
