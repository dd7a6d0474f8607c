"""The work that a host can do only if the extra russet[full] is installed on its machine."""

from inference.jobs import Embed, Job, Rerank, Transcribe
from inference.kinds import has_extra
from inference.pictures import pictures_of

# What a model of each kind needs even to load.
BY_KIND = {"embedding": "embeddings", "reranker": "rerank", "vision": "pictures", "speech": "speech"}
CAPABILITIES = tuple(BY_KIND.values())


def offered() -> tuple[str, ...]:
    return CAPABILITIES if has_extra() else ()


def needed_for(job: Job) -> str | None:
    if isinstance(job.input, Embed):
        return "embeddings"
    if isinstance(job.input, Rerank):
        return "rerank"
    if isinstance(job.input, Transcribe):
        return "speech"
    return "pictures" if pictures_of(job.input) else None
