"""The work that a host can do only if the extra russet[full] is installed on its machine."""

from inference.jobs import Embed, Job, Rerank
from inference.kinds import has_extra
from inference.pictures import pictures_of

CAPABILITIES = ("embeddings", "rerank", "pictures")


def offered() -> tuple[str, ...]:
    return CAPABILITIES if has_extra() else ()


def needed_for(job: Job) -> str | None:
    if isinstance(job.input, Embed):
        return "embeddings"
    if isinstance(job.input, Rerank):
        return "rerank"
    return "pictures" if pictures_of(job.input) else None
