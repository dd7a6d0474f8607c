"""How full the disks are that Russet writes to."""

import contextlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from inference.settings import HostSettings


class Disk(NamedTuple):
    size: int  # Less what the system keeps for itself, as `df` reckons. 0: not known.
    free: int

    @property
    def percent_full(self) -> float:
        return 100 * (1 - self.free / self.size) if self.size else 0


def host_folders(settings: HostSettings) -> list[str]:
    from huggingface_hub import constants

    return [settings.home, constants.HF_HUB_CACHE]


def fullest_disk(folders: Iterable[str | Path]) -> Disk:
    return max(map(_disk_of, folders), key=lambda disk: disk.percent_full)


def _disk_of(folder: str | Path) -> Disk:
    """Or of the nearest folder above it that exists."""
    path = Path(folder).expanduser().absolute()
    for each in (path, *path.parents):
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(each)
            return Disk(usage.used + usage.free, usage.free)
    return Disk(0, 0)
