"""What this machine's Hugging Face cache holds, and which of it Russet may delete.

The cache is shared with whatever else its account runs. So before a download makes a file, it lists it in a
ledger in that repository's folder. These hold:

- Only a file in the ledger is ever deleted. One that was there before Russet wanted it is never listed.
- Content stays for as long as any remaining snapshot links to it, whoever made that snapshot.
- A repository that is being written to is left alone.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from inference.disks import fullest_disk, host_folders
from inference.settings import HostSettings

LEDGER = "downloaded-by-russet.txt"  # Each line is a commit and a path within the repository's folder.
NO_COMMIT = "-"  # For content that has outlived the commit for which it was downloaded.
PEERS_SOCKET = "RUSSET_PEERS_SOCKET"  # In a runner's environment: where to ask for a peer's copy of a file.

Snapshot = tuple[str, str]  # A hub id and a commit.


class WantedFile(Struct):
    hub_id: str
    digest: str  # Its SHA-256, as the hub gives it.
    size: int
    offset: Annotated[int, Meta(ge=0, le=2**62)]  # How much of it has come already.


class Stored(Struct, frozen=True):
    source: str
    commit: str
    bytes: int  # Two commits may share some of theirs.
    by_russet: bool


class DiskContents(Struct, frozen=True):
    size_bytes: int
    free_bytes: int
    prefix_cache_bytes: int
    models: tuple[Stored, ...]
    pruned_bytes: int  # After a dry run, those that would have been.


def repository(hub_id: str) -> Path:
    return _root() / "--".join(["models", *hub_id.split("/")])


def blobs(hub_id: str) -> Path:
    return repository(hub_id) / "blobs"


@contextlib.contextmanager
def downloading(hub_id: str, commit: str, names: Iterable[str], digests: Iterable[str]) -> Iterator[None]:
    """Notes as Russet's whichever of these files, and of this content, the machine does not have yet."""
    folder = repository(hub_id)
    links = [folder / "snapshots" / commit / name for name in names]
    with _lock(folder, fcntl.LOCK_SH):
        links = [link for link in links if not link.exists()]
        before = set(blobs(hub_id).glob("*"))
        _note(folder, commit, [*links, *{blobs(hub_id) / digest for digest in digests} - before])
        try:
            yield
        finally:  # What a small file's content is called shows only now.
            _note(folder, commit, {_content(link) for link in links if link.is_symlink()} - before)


def prune(settings: HostSettings, doomed: Collection[Snapshot], *, dry_run: bool) -> DiskContents:
    """Deletes Russet's part of these snapshots, and says what the disk holds afterwards."""
    pruned, stored = 0, []
    for folder in sorted(_root().glob("models--*")):
        hub_id = folder.name.removeprefix("models--").replace("--", "/")
        if commits := {commit for source, commit in doomed if source == hub_id}:
            with contextlib.suppress(OSError), _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                pruned += _prune(folder, commits, dry_run)
        with contextlib.suppress(OSError):
            stored += _stored(hub_id, folder)
    disk = fullest_disk(host_folders(settings))
    prefixes = _size(Path(settings.home).expanduser().glob("kv-cache/**/*"))
    return DiskContents(disk.size, disk.free, prefixes, tuple(stored), pruned)


def _stored(hub_id: str, folder: Path) -> list[Stored]:
    ledger, stored = _read_ledger(folder), []
    snapshots = {each.name for each in folder.glob("snapshots/*") if each.is_dir()}
    for commit in sorted((snapshots | set(ledger.values())) - {NO_COMMIT}):
        listed = {path for path, owner in ledger.items() if owner == commit}
        files = {_content(path) for path in (*folder.glob(f"snapshots/{commit}/**/*"), *listed)}
        stored.append(Stored(hub_id, commit, _size(_with_parts(files)), by_russet=bool(listed)))
    return stored


def _prune(folder: Path, commits: set[str], dry_run: bool) -> int:
    ledger = _read_ledger(folder)
    listed = {path for path, commit in ledger.items() if commit in commits}
    links = {path for path in listed if path.parent != folder / "blobs"}
    needed = {_content(path) for path in folder.glob("snapshots/**/*") if path not in links}
    contents = (listed - links) | ({_content(link) for link in links} & ledger.keys())
    doomed = links | (contents - needed)
    size = _size(_with_parts(doomed))
    if dry_run or not listed:
        return size
    for path in _with_parts(doomed):
        path.unlink(missing_ok=True)
    left = {path: NO_COMMIT if path in listed else ledger[path] for path in ledger.keys() - doomed}
    (folder / LEDGER).write_text("".join(_line(folder, commit, path) for path, commit in left.items()))
    _remove_what_is_empty(folder, commits)
    return size


def _remove_what_is_empty(folder: Path, commits: set[str]) -> None:
    """With the hub client's own notes on it, since it reports a branch without a snapshot as damage."""
    for commit in commits:
        for parent, _, _ in os.walk(folder / "snapshots" / commit, topdown=False):
            with contextlib.suppress(OSError):
                Path(parent).rmdir()
    gone = {commit for commit in commits if not (folder / "snapshots" / commit).exists()}
    for branch in folder.glob("refs/**/*"):
        if branch.is_file() and branch.read_text(errors="replace").strip() in gone:
            branch.unlink()
    for commit in gone:
        (folder / "trees" / f"{commit}.json").unlink(missing_ok=True)
        shutil.rmtree(folder / ".no_exist" / commit, ignore_errors=True)
    if all(path.name == LEDGER or (path.is_dir() and not path.is_symlink()) for path in folder.rglob("*")):
        shutil.rmtree(folder)


def _note(folder: Path, commit: str, paths: Iterable[Path]) -> None:
    if lines := "".join(_line(folder, commit, path) for path in paths if path.is_relative_to(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / LEDGER).open("a") as ledger:
            ledger.write(lines)


def _line(folder: Path, commit: str, path: Path) -> str:
    return f"{commit} {path.relative_to(folder)}\n"


def _read_ledger(folder: Path) -> dict[Path, str]:
    """Each file's commit. File names come from the hub, so none is trusted to stay within the folder."""
    try:
        lines = [line.partition(" ") for line in (folder / LEDGER).read_text(errors="replace").splitlines()]
    except FileNotFoundError:
        return {}
    return {
        folder / path: commit
        for commit, _, path in lines
        if (commit.isalnum() or commit == NO_COMMIT)
        and path.startswith(("blobs/", f"snapshots/{commit}/"))
        and ".." not in Path(path).parts
    }


def _content(path: Path) -> Path:
    """What a snapshot's link points to. It follows one link only, since a blob may be a link too."""
    return Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path


def _with_parts(paths: set[Path]) -> set[Path]:
    return paths | {path.with_suffix(".incomplete") for path in paths if path.parent.name == "blobs"}


def _size(paths: Iterable[Path]) -> int:
    size = 0
    for path in paths:
        with contextlib.suppress(OSError):
            size += path.stat().st_size if path.is_file() and not path.is_symlink() else 0
    return size


@contextlib.contextmanager
def _lock(folder: Path, how: int) -> Iterator[None]:
    """Downloads share it, and pruning needs it alone."""
    path = _root() / ".locks" / folder.name / "russet.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, how)
        yield


def _root() -> Path:
    from huggingface_hub import constants

    return Path(os.path.normpath(Path(constants.HF_HUB_CACHE).absolute()))
