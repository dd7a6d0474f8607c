"""Which registrations can share a runner: those with the same *base*."""

from functools import lru_cache

from msgspec.structs import replace

from inference.jobs import ModelSpec
from inference.status import HostStatus

CHANGES_WEIGHTS = "It rescales or replaces the base's weights."


@lru_cache(maxsize=1024)
def base_of(spec: ModelSpec) -> str:
    """A digest of all that shapes a runner's weights and KV, apart from the adapter."""
    if spec.group:
        return spec.version  # A split model shares nothing.
    own = {"adapter": None, "chat_template": None, "tool_format": None, "context_limit": None}
    return replace(spec, name="", edition=0, **own).version


def holds_base(host: HostStatus, spec: ModelSpec) -> bool:
    """Whether the host could start the model without loading its base."""
    return any(each.base == base_of(spec) and each.state == "ready" for each in host.models)
