"""Names a checkpoint by its content, so that KV is used only with the weights that made it, on any machine.

A revision only samples the weights, and may miss a small edit. Reading them whole takes seconds, so each
file's digest is remembered for as long as the file is left untouched.
"""

import contextlib
import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from inference.runner.models.checkpoint import Checkpoint

READERS = 4
DIGEST_BYTES = 32


def fingerprint(checkpoint: Checkpoint, memos: Path) -> str:
    """Digests are remembered in the folder `memos`."""
    files = sorted([*checkpoint.shards, *checkpoint.folder.glob("*.py")])
    with ThreadPoolExecutor(READERS) as pool:
        digests = b"".join(pool.map(partial(_digest, memos=memos), files))
    return hashlib.sha256(checkpoint.revision.encode() + digests).hexdigest()


def _digest(path: Path, memos: Path) -> bytes:
    status = path.stat()
    # A program can set the modification time back, but not the time of the last change.
    state = repr([path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    memo = memos / hashlib.sha256(state.encode()).hexdigest()
    with contextlib.suppress(OSError):
        if len(digest := memo.read_bytes()) == DIGEST_BYTES:
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    with contextlib.suppress(OSError):  # A disk that cannot be written costs only time.
        memos.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        memos.mkdir(exist_ok=True)
        memo.write_bytes(digest)
    return digest
