"""What a worker can do beyond protocol 1 as first released, and which work needs it.

A fleet is upgraded over days, and an older worker silently ignores the fields that it does not know. So a
worker lists this table's names in its heartbeat, and a gateway sends it only the jobs and models whose needs
are all among them. A new field of a Job or a ModelSpec takes one line here, such as

    "min_tokens": ForJobs(lambda job: job.sampling.min_tokens > 0),

Routing, its errors, the catalog that each worker is sent, `russet doctor` and the dashboard follow from that.
Admins read the name, so use the one that they know the feature by. Once released, it never changes.
"""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from inference.jobs import Chat, Embed, Job, ModelSpec, Rerank
from inference.kinds import missing_extra
from inference.pictures import pictures_of

_UNENFORCED = re.compile(rb'"(uniqueItems|not|if|contains|propertyNames|dependen\w+|unevaluated\w+)":')


class ForJobs(NamedTuple):
    is_needed: Callable[[Job], bool]


class ForModels(NamedTuple):
    """Needed to load the model, and so by each of its jobs too."""

    is_needed: Callable[[ModelSpec], bool]


def _has_thinking_budget(job: Job) -> bool:
    """Agents send one that leaves no room for an answer, to mean none. They must not need a new worker."""
    budget = job.input.thinking_budget if isinstance(job.input, Chat) else None
    return budget is not None and not job.count_only and budget + 1 < (job.max_tokens or math.inf)


def _has_loose_schema(job: Job) -> bool:
    """An older worker enforces it whole, which is wrong only where it would then refuse it."""
    chat = job.input
    if not isinstance(chat, Chat) or chat.strict_response:
        return False
    return bool(_UNENFORCED.search(msgspec.json.encode(chat.response_schema)))


CAPABILITIES: dict[str, ForJobs | ForModels] = {
    "embeddings": ForJobs(lambda job: isinstance(job.input, Embed)),
    "rerank": ForJobs(lambda job: isinstance(job.input, Rerank)),
    "pictures": ForJobs(lambda job: bool(pictures_of(job.input))),
    "flex": ForJobs(lambda job: job.flex),
    "echo": ForJobs(lambda job: job.echo),  # With the fields that only tokenizing and scoring use.
    "min_tokens": ForJobs(lambda job: job.sampling.min_tokens > 0),
    "loose_schemas": ForJobs(_has_loose_schema),
    "ignore_eos": ForJobs(lambda job: job.sampling.ignore_eos),
    "thinking_budget": ForJobs(_has_thinking_budget),
    "kv_bits": ForModels(lambda model: model.kv_bits is not None),
}


def offered() -> tuple[str, ...]:
    """Without the extra, a vision model still loads, and would pass over the pictures of a history."""
    return tuple(name for name in CAPABILITIES if name != "pictures" or not missing_extra("Reading pictures"))


def model_needs(model: ModelSpec) -> set[str]:
    return {name for name, row in CAPABILITIES.items() if isinstance(row, ForModels) and row.is_needed(model)}


def job_needs(job: Job) -> set[str]:
    own = {name for name, row in CAPABILITIES.items() if isinstance(row, ForJobs) and row.is_needed(job)}
    return own | model_needs(job.model)
