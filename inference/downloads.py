"""Downloads a repository into the Hugging Face cache, and carries on where an earlier download was cut.

The hub's client gives each try a temporary file of its own. So it starts a 5 GB shard again after every cut,
and a process that is killed leaves its part behind for ever. Weights are therefore fetched here, into the
place where that client keeps their content and under its lock. It then finds them, and does the rest.

In a fleet, weights come from another worker if one has them. Their digests always come from the hub.
"""

import hashlib
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
import msgspec
from huggingface_hub import constants, errors
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    WeakFileLock,
    build_hf_headers,
    hf_raise_for_status,
    parse_ratelimit_headers,
    tqdm,
)

from inference import hub_cache
from inference.damage import MAX_HEADER_BYTES

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")

PARALLEL_FILES = 8
TRIES = 3  # In a row that bring nothing new.
BUSY_STATUSES = (429, 502, 503, 504)
# In all, while no bytes come. The hub counts requests by five minutes, and a host gives a download fifteen.
PATIENCE_SECONDS = 600
PEERS_SECONDS = 300  # Of silence from this runner's own worker, which gives up on each peer far sooner.
SHA256 = re.compile(r"[0-9a-f]{64}")
HINTS = {
    401: "The hub lacks it, or wants a valid token. Check the spelling, and HF_TOKEN if it is private.",
    403: "The hub refuses access. Give HF_TOKEN the right to read it, and accept its terms if it has any.",
    404: "No such folder or hub repository. Check the spelling, or set HF_TOKEN if it is private.",
    429: "The hub limits how often this machine may ask. Set HF_TOKEN for a higher limit, or try later.",
}


class Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


Header = dict[str, Tensor]  # What a file of weights holds, by name.


def download(hub_id: str, revision: str, patterns: list[str], progress: type[tqdm] | None) -> Path:
    return _patiently(hub_id, lambda: _download(hub_id, revision, patterns, progress))


def headers(hub_id: str, commit: str, pattern: str) -> dict[str, Header]:
    """Of the files of weights that match, by their names. None of the weights is fetched."""
    return _patiently(hub_id, lambda: _headers(hub_id, commit, pattern))


def _patiently(hub_id: str, fetch: Callable[[], ResultT]) -> ResultT:
    """Waits whenever the hub says that it is busy, and then carries on."""
    waited, stored = 0.0, 0
    while True:
        try:
            return fetch()
        except Exception as error:
            if stored < (stored := sum(path.stat().st_size for path in hub_cache.blobs(hub_id).glob("*"))):
                waited = 0
            pause = _pause_after(error, waited)
            if pause is None or (waited := waited + pause) > PATIENCE_SECONDS:
                raise
        logger.warning("The hub is busy. The download of %s goes on in %.0f s.", hub_id, pause)
        time.sleep(pause)


def _headers(hub_id: str, commit: str, pattern: str) -> dict[str, Header]:
    def header_of(name: str) -> Header:
        url = hub.hf_hub_url(hub_id, name, revision=commit)
        length = int.from_bytes(_first_bytes(url, 8), "little")
        if length > MAX_HEADER_BYTES:
            raise ValueError(f"{name} is not a safetensors file")
        header = msgspec.json.decode(_first_bytes(url, 8 + length)[8:], type=dict[str, Any])
        header.pop("__metadata__", None)
        return msgspec.convert(header, Header)

    listed = hub.HfApi().list_repo_files(hub_id, revision=commit)
    names = [name for name in listed if fnmatch(name, pattern) and "/" not in name]
    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        return dict(zip(names, pool.map(header_of, names), strict=True))


def _first_bytes(url: str, count: int) -> bytes:
    with _request(url, f"0-{count - 1}") as response:
        return next(response.iter_bytes(count), b"")  # A mirror may ignore the range.


@contextmanager
def _request(url: str, byte_range: str | None) -> Iterator[Any]:
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}  # A range counts bytes as they are sent.
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    options: dict[str, Any] = {"timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT, "follow_redirects": True}
    with hub.get_session().stream("GET", url, headers=headers, **options) as response:
        hf_raise_for_status(response)
        yield response


def commits_in_cache(hub_id: str) -> list[str]:
    """Those of which anything has been downloaded, the latest download first."""
    snapshots = hub_cache.blobs(hub_id).with_name("snapshots").glob("*")
    return [path.name for path in sorted(snapshots, key=lambda path: -path.stat().st_mtime)]


def _pause_after(error: BaseException, waited: float) -> float | None:
    """None if waiting would not help. Unless the hub names a time, each pause doubles the wait so far."""
    cause = _cause_of(error)
    if not isinstance(cause, errors.HfHubHTTPError) or cause.response.status_code not in BUSY_STATUSES:
        return None
    headers = cause.response.headers
    if (asked := headers.get("Retry-After", "")).isdecimal():
        return max(int(asked), 1)
    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return limit.reset_in_seconds + 1
    # Only a limit is sure to pass. A proxy that has no way out answers 502 or 503 for ever.
    return min(max(waited, 1), 60) if cause.response.status_code == 429 or waited < 4 else None


def _cause_of(error: BaseException) -> BaseException:
    return error if isinstance(error, errors.HfHubHTTPError) else error.__cause__ or error


def _download(hub_id: str, revision: str, patterns: list[str], progress: type[tqdm] | None) -> Path:
    api = hub.HfApi()
    commit = str(api.repo_info(hub_id, revision=revision).sha)
    names = [
        name
        for name in api.list_repo_files(hub_id, revision=commit)
        if any(fnmatch(name, pattern) for pattern in patterns)
    ]
    shards = [_Shard(hub_id, name, commit) for name in names if name.endswith(".safetensors")]
    with hub_cache.downloading(hub_id, commit, names, (shard.digest for shard in shards)):
        _fetch_all(shards, progress or tqdm, hub_id)
        folder = Path(
            hub.snapshot_download(hub_id, revision=revision, allow_patterns=patterns, tqdm_class=progress)
        )
    for orphan in hub_cache.blobs(hub_id).glob("*.incomplete"):
        # Whoever holds the lock is still writing it.
        with suppress(OSError), WeakFileLock(_lock(hub_id, orphan.name.partition(".")[0]), timeout=0.01):
            orphan.unlink()
    return folder


def explain(error: BaseException) -> str:
    """Why a download failed, and a hint."""
    cause = _cause_of(error)
    if isinstance(cause, errors.GatedRepoError):
        return (
            f"It is gated: accept its terms on the hub, and set HF_TOKEN. (HTTP {cause.response.status_code})"
        )
    if isinstance(cause, errors.HfHubHTTPError) and (status := cause.response.status_code) in HINTS:
        return f"{HINTS[status]} (HTTP {status})"
    if isinstance(cause, OSError) and cause.strerror and not isinstance(cause, ConnectionError):
        return f"Check the free space and the owner of {constants.HF_HUB_CACHE}. ({cause.strerror})"
    reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return f"Check its spelling, the network and HF_TOKEN. The next try keeps what has come. ({reason})"


class _Shard:
    def __init__(self, hub_id: str, name: str, commit: str | None) -> None:
        self._hub_id, self._name = hub_id, name
        self._url = hub.hf_hub_url(hub_id, name, revision=commit)
        metadata = hub.get_hf_file_metadata(self._url)
        if metadata.size is None or not re.fullmatch(r"[\w-]+", metadata.etag or ""):
            raise ValueError(f"the hub gave no size or ETag for {name}")
        self.size = metadata.size
        self.done = 0
        self.digest = str(metadata.etag)
        self._blob = hub_cache.blobs(hub_id) / self.digest
        self._part = self._blob.with_suffix(".incomplete")
        self._lock = _lock(hub_id, self._blob.name)

    def fetch(self, on_progress: Callable[[], None]) -> None:
        for path in (self._blob, self._lock):
            path.parent.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(self._lock):
            if not self._blob.exists():
                self._adopt_longest_part()
                with self._starting_from_peers(on_progress):
                    is_in_doubt = (
                        self.done > 0
                    )  # A power cut can leave anything in a file, and so can a peer.
                    self._complete(on_progress)
                    if is_in_doubt and not self._is_intact():
                        logger.warning(
                            "%s of %s is damaged, and is taken from the hub.", self._name, self._hub_id
                        )
                        self._part.write_bytes(b"")
                        self._complete(on_progress)
                    self._part.replace(self._blob)
        self.done = self.size
        on_progress()

    def _adopt_longest_part(self) -> None:
        """The hub's client may have left some too."""
        parts = sorted(
            self._blob.parent.glob(f"{self._blob.name}.*incomplete"), key=lambda p: p.stat().st_size
        )
        if parts:
            parts[-1].replace(self._part)
        self._part.touch()
        self.done = self._part.stat().st_size

    @contextmanager
    def _starting_from_peers(self, on_progress: Callable[[], None]) -> Iterator[None]:
        """Appends what peers have. Until the block ends, the worker tells others that the file is coming."""
        with socket.socket(socket.AF_UNIX) as worker:
            if (path := os.environ.get(hub_cache.PEERS_SOCKET)) and SHA256.fullmatch(self.digest):
                wanted = hub_cache.WantedFile(self._hub_id, self.digest, self.size, self.done)
                with suppress(OSError):  # The hub is still there, and a full disk will be met again.
                    worker.settimeout(PEERS_SECONDS)
                    worker.connect(path)
                    worker.sendall(msgspec.json.encode(wanted) + b"\n")
                    self._write(iter(lambda: worker.recv(2**20), b""), on_progress)
            yield

    def _complete(self, on_progress: Callable[[], None]) -> None:
        self.done = furthest = self._part.stat().st_size
        tries = 0
        while self.done < self.size:
            try:
                self._append(on_progress)
                if self.done < self.size:
                    raise ConnectionError(f"{self._name} ended after {self.done:,} of {self.size:,} bytes")
            except Exception as error:  # The HTTP library's own errors too.
                tries = 0 if self.done > furthest else tries + 1
                furthest = max(furthest, self.done)
                if tries == TRIES or _pause_after(error, 0):
                    raise

    def _append(self, on_progress: Callable[[], None]) -> None:
        with _request(self._url, f"{self.done}-" if self.done else None) as response:
            if response.status_code != 206:  # A mirror may ignore the range.
                self.done = 0
            self._write(response.iter_bytes(), on_progress)

    def _write(self, chunks: Iterable[bytes], on_progress: Callable[[], None]) -> None:
        with self._part.open("ab") as part:
            part.truncate(self.done)
            for chunk in chunks:
                part.write(chunk)
                part.flush()
                self.done += len(chunk)
                on_progress()

    def _is_intact(self) -> bool:
        if not SHA256.fullmatch(self._blob.name):  # Only a file of a few kB is named otherwise.
            return self.done == self.size
        with self._part.open("rb") as part:
            return hashlib.file_digest(part, "sha256").hexdigest() == self._blob.name


def _fetch_all(shards: list[_Shard], progress: type[tqdm], title: str) -> None:
    abandoned = threading.Event()
    total = sum(shard.size for shard in shards)
    with progress(desc=title, total=total, unit="B", unit_scale=True, disable=None) as bar:

        def on_progress() -> None:
            if abandoned.is_set():
                raise SystemExit  # Or Ctrl-C would wait for every shard.
            with bar.get_lock():
                bar.update(sum(shard.done for shard in shards) - bar.n)

        with ThreadPoolExecutor(PARALLEL_FILES) as pool:
            try:
                list(pool.map(lambda shard: shard.fetch(on_progress), shards))
            finally:
                abandoned.set()


def _lock(hub_id: str, etag: str) -> Path:
    return Path(constants.HF_HUB_CACHE, ".locks", hub_cache.repository(hub_id).name, f"{etag}.lock")
