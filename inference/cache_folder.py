"""The folder of the prefix cache's disk tier, and its bounds: size, age, and the space left on the disk.

All runners on a machine share it, and take turns to write under a lock on the folder itself. A file's
modification time is when its conversation was last used, and the oldest go first. Anyone may delete any of it
at any time.

Each scope and model has a subfolder, whose name begins with that of the cache's holder. So a host can delete
a cache that has ended, though it has no key to any file. The name goes on with a tag for the model, by which
a worker keeps a peer to the files that it may have.

After its sealed content a file lists its marks (inference/chains.py). So a worker can say what its disk holds
from the moment that it starts.
"""

import contextlib
import fcntl
import hashlib
import logging
import math
import os
import shutil
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from inference.settings import HostSettings

logger = logging.getLogger(__name__)

MAX_AGE_SECONDS = 7 * 24 * 3600
MAX_FILES = 20_000  # Bounds the time that a look-up or a sweep takes.
# The free space that is left alone is the lesser of these.
RESERVE_BYTES = 20 * 2**30
RESERVE_SHARE = 0.1
HEADROOM_SHARE = 0.05  # A full folder is emptied by this much more, so that few writes have to list it.
HOLDER_LENGTH = 16
DRAFT = ".draft"
# Under the lock, a draft can only be a dead runner's. Safetensors are an earlier release's, in plain text.
LEFTOVERS = (DRAFT, ".safetensors")
OURS = "[0-9a-f]" * 32  # The folder may be a link to another disk, with other things on it.
MARKS_FOOTER, MARKS_SIGN = struct.Struct("!H8s"), b"russetmk"  # The number of marks before it, and the sign.
MAX_FILE_MARKS = 64


def model_tag(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:4]


def is_folder_of(name: str, source: str) -> bool:
    return fnmatchcase(name, OURS) and name[HOLDER_LENGTH:].startswith(model_tag(source))


def marks_trailer(marks: Sequence[int]) -> bytes:
    """Of many, an even selection that has the last."""
    kept = marks[:: -math.ceil(len(marks) / MAX_FILE_MARKS) or 1]
    return struct.pack(f"!{len(kept)}Q", *kept) + MARKS_FOOTER.pack(len(kept), MARKS_SIGN) if kept else b""


class CacheFolder:
    def __init__(self, settings: HostSettings) -> None:
        self.root = Path(settings.home).expanduser().absolute() / "kv-cache"
        self.max_bytes = 0 if settings.prefix_cache_gb == 0 else int(settings.disk_cache_gb * 2**30)
        self._bytes = self._files = 0
        self._stamp = 0  # The folder's modification time, for as long as those two counts hold.

    def refresh(self, path: Path, used_at: float) -> bool:
        """Notes a use of the file, if it is there."""
        try:
            used_at = max(used_at, path.stat().st_mtime)
            os.utime(path, (used_at, used_at))
        except FileNotFoundError:
            return False
        return True

    def write(self, path: Path, size: int, content: Iterable[bytes], used_at: float) -> bool:
        """Writes a file whole, unless only files that were used later could make room for it."""
        if size > self.max_bytes or used_at < time.time() - MAX_AGE_SECONDS:
            return False
        self.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        with self._locked():
            if self.root.stat().st_mtime_ns != self._stamp or not self._has_room(size):
                self._prune(size, used_at)
                if not self._has_room(size):
                    return False
            path.parent.mkdir(mode=0o700, exist_ok=True)
            draft = path.with_suffix(DRAFT)
            try:
                with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    file.writelines(content)
                os.utime(draft, (used_at, used_at))
                draft.replace(path)  # No fsync: the seal finds what a power cut has torn.
            finally:
                draft.unlink(missing_ok=True)
            self._bytes += size
            self._files += 1
            self._stamp = time.time_ns()
            os.utime(self.root, ns=(self._stamp, self._stamp))
        return True

    def sweep(self) -> None:
        """Applies the bounds, which time, a changed setting or other programs' files may have broken."""
        with self._tidying(), self._locked():
            self._prune(0, float("inf"))

    def discard(self, holders: Collection[str]) -> None:
        """Deletes these holders' files."""
        for folder in self.root.glob(OURS) if holders else ():
            if folder.name[:HOLDER_LENGTH] in holders:
                with self._tidying(), self._locked():
                    shutil.rmtree(folder)

    @contextlib.contextmanager
    def _tidying(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            logger.warning("Cannot tidy the disk cache in %s: %s", self.root, error)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.fchmod(descriptor, 0o700)
            yield
        finally:
            os.close(descriptor)

    def _capacity(self) -> int:
        """What the folder may hold in all, given what else is on the disk."""
        disk = shutil.disk_usage(self.root)
        return min(
            self.max_bytes, self._bytes + disk.free - int(min(RESERVE_BYTES, RESERVE_SHARE * disk.total))
        )

    def _has_room(self, size: int) -> bool:
        return self._bytes + size <= self._capacity() and self._files < MAX_FILES

    def _prune(self, incoming: int, used_at: float) -> None:
        files = []
        for path in self.root.glob(f"{OURS}/*"):
            with contextlib.suppress(FileNotFoundError):
                status = path.lstat()
                files.append((0 if path.suffix in LEFTOVERS else status.st_mtime, status.st_size, path))
        self._bytes, self._files = sum(size for _, size, _ in files), len(files)
        share = 1 if self._has_room(incoming) else 1 - HEADROOM_SHARE
        max_bytes, max_files = share * self._capacity() - incoming, share * MAX_FILES
        expiry = time.time() - MAX_AGE_SECONDS
        for modified, size, path in sorted(files):
            fits = self._bytes <= max_bytes and self._files <= max_files
            if modified >= expiry and (fits or modified >= used_at):
                break
            with contextlib.suppress(OSError):
                path.unlink()
                self._bytes -= size
                self._files -= 1
                path.parent.rmdir()  # Only if that was its last file.


class DiskMarks:
    """Follows which marks the files have. It lists only folders that have changed, and reads new files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stamps: dict[Path, int] = {}
        self._marks: dict[Path, dict[str, tuple[int, ...]]] = {}  # By folder and file.

    def changes(self) -> tuple[list[int], list[int]]:
        """Those that have come and those that have gone, once for each file."""
        stamps, added, removed = {}, list[int](), list[int]()
        with contextlib.suppress(OSError):
            for folder in self._root.glob(OURS):
                with contextlib.suppress(FileNotFoundError):
                    stamps[folder] = folder.stat().st_mtime_ns
        for folder in {folder for folder, _ in stamps.items() ^ self._stamps.items()}:
            known, names = self._marks.setdefault(folder, {}), set()
            with contextlib.suppress(OSError):
                names = {path.name for path in folder.glob("*.kv")}
            for name in known.keys() - names:
                removed += known.pop(name)
            for name in names - known.keys():
                known[name] = _marks_in(folder / name)
                added += known[name]
            if not known:
                del self._marks[folder]
        # A folder may change again within one tick of the disk's clock, so a fresh stamp proves nothing.
        fresh = time.time_ns() - 10**9
        self._stamps = {folder: stamp if stamp < fresh else 0 for folder, stamp in stamps.items()}
        return added, removed


def _marks_in(path: Path) -> tuple[int, ...]:
    with contextlib.suppress(OSError, struct.error), path.open("rb") as file:
        file.seek(-MARKS_FOOTER.size, os.SEEK_END)
        count, sign = MARKS_FOOTER.unpack(file.read())
        if sign == MARKS_SIGN:
            file.seek(-MARKS_FOOTER.size - 8 * count, os.SEEK_END)
            return struct.unpack(f"!{count}Q", file.read(8 * count))
    return ()
