"""Settings of a machine that runs models, and of the fleet. The descriptions become docs/settings.md."""

from typing import Annotated

from msgspec import Meta, Struct


class HostSettings(Struct, frozen=True, kw_only=True):
    """Read by `russet worker`, and by `russet serve` when it runs models itself."""

    memory_gb: Annotated[
        float,
        Meta(
            ge=0,
            description="Budget in GiB for weights, running requests and prefix caches. "
            "0 takes the device's recommended working set, less room for a step's scratch.",
        ),
    ] = 0
    wired_share: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="The share of Metal's recommended working set that a model may wire, which keeps "
            "macOS from paging it out. 0 wires nothing.",
        ),
    ] = 0.8
    prefix_cache_gb: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        Meta(
            description="Most GiB of memory that one model's prefix cache may hold. "
            "Unset: all that is spare. 0 switches it off, on disk too."
        ),
    ] = None
    disk_cache_gb: Annotated[
        float,
        Meta(
            ge=0,
            le=1e9,
            description="Most GiB of prefix cache on disk, for all models. 0 stops and deletes it.",
        ),
    ] = 64
    home: Annotated[str, Meta(description="The data folder. The disk cache is its `kv-cache`.")] = "~/.russet"
    batch_size: Annotated[int, Meta(ge=1, description="Replies that one model generates at a time.")] = 32
    speculate: Annotated[
        bool, Meta(description="Check drafts of several tokens in one step. Replies stay the same.")
    ] = True
    max_jobs: Annotated[
        int, Meta(ge=1, description="Requests that a host holds, running and waiting. More get a 503.")
    ] = 2048
    idle_unload_seconds: Annotated[
        float, Meta(ge=0, description="An idle model is unloaded after this time, unless pinned. 0: never.")
    ] = 1800
    stall_seconds: Annotated[
        float, Meta(gt=0, description="A runner is replaced when one step or prefill chunk takes this long.")
    ] = 120


class WorkerSettings(Struct, frozen=True, kw_only=True):
    """Read by `russet worker` alone."""

    join_token: Annotated[
        str, Meta(description="In place of `--join TOKEN`, which other accounts on the machine can see.")
    ] = ""
    peer_host: Annotated[
        str,
        Meta(description="Its address for other workers. Unset: the one from which it reaches Redis."),
    ] = ""
    peer_port: Annotated[
        int, Meta(ge=0, le=65535, description="The port at which other workers reach it. 0: any free one.")
    ] = 0
    link_address: Annotated[
        str,
        Meta(
            description="The IPv4 address on which its part of a split model listens, unencrypted. "
            "Unset: loopback, so it can share a model only with workers on the same machine."
        ),
    ] = ""
    rdma_devices: Annotated[
        tuple[str, ...],
        Meta(description="For a tensor split: the device that leads to each worker, as `pro=rdma_en2,...`."),
    ] = ()


class FleetSettings(Struct, frozen=True, kw_only=True):
    """Read by gateways and workers alike."""

    redis_url: Annotated[
        str,
        Meta(
            description="Such as `redis://:PASSWORD@host:6379/0`. On a gateway, setting it selects the "
            "fleet. On a worker, it overrides the one in the token."
        ),
    ] = ""
    worker_redis_url: Annotated[
        str,
        Meta(description="What invitations carry, if workers reach Redis at another address than gateways."),
    ] = ""
    silence_seconds: Annotated[
        float, Meta(gt=0, description="A worker or gateway that is silent for this long is taken for dead.")
    ] = 5
    drain_seconds: Annotated[
        float, Meta(ge=0, description="How long running replies get to finish after SIGTERM or a drain.")
    ] = 30
