"""How much memory a host may give to its models."""

import logging
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from inference.settings import HostSettings

logger = logging.getLogger(__name__)

GIB = 2**30
RAM_SHARE = 0.7  # Near what Metal recommends. The rest is for the system, runners' code and scratch.
ASK_METAL = "import mlx.core as mx; print(mx.device_info()['max_recommended_working_set_size'])"


def memory_budget(settings: HostSettings) -> int:
    """In bytes. On a Mac this waits for a child process, so keep it off the event loop."""
    if settings.memory_gb:
        return int(settings.memory_gb * GIB)
    if working_set := _metal_working_set():
        return working_set - scratch_bytes(working_set)
    return int(RAM_SHARE * min([psutil.virtual_memory().total, *cgroup_limits()]))


def scratch_bytes(working_set: int) -> int:
    """What a step's temporary arrays get. A prefill chunk's take gigabytes, however small the Mac is."""
    return min(max(working_set // 8, 2 * GIB), working_set // 4)


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's control groups and their ancestors, in either version."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    files = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
    for _, controller, path in (line.split(":", 2) for line in memberships):
        if controller not in files:
            continue
        mount, name = files[controller]
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # A container sees only some of them, and "max" is no limit.
                yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())


def _metal_working_set() -> int | None:
    """Asked in a child, so that the host itself never loads MLX."""
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return None
    try:
        return int(subprocess.check_output([sys.executable, "-P", "-c", ASK_METAL], timeout=60))
    except (OSError, ValueError, subprocess.SubprocessError):
        logger.warning("Metal did not give its working set, so the memory budget is a share of RAM.")
        return None
