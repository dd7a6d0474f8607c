"""Lets a lender find what its memory has of a peer's prompt, without being shown the prompt.

The borrower sends a *hint* after every STEP tokens, which is a digest of all the tokens so far. Both have the
scope's key, so the lender can test a guess against a hint. With a hint for each token it could guess the
whole prompt, one token after another. Hints are therefore far apart, and there is none for the prompt's end.
"""

import hashlib

import numpy as np

from inference.runner.prefixes.sealing import Sealer
from inference.runner.prefixes.tree import Key, Node

STEP = 64
MAX_ENDINGS = 32  # Each costs the lender a write, and many conversations may branch off at one place.


def hints_for(sealer: Sealer, key: Key) -> list[bytes]:
    digest, hints = sealer.new_digest(), []
    for end in range(STEP, len(key) + 1, STEP):
        digest.update(key[end - STEP : end].tobytes())
        hints.append(_hint(digest))
    return hints


def likely_prefixes(sealer: Sealer, root: Node, hints: list[bytes]) -> list[Key]:
    """The longest prefix that the hints confirm, and those that end before the next hint, shortest first.

    The borrower will prove which of those it has.
    """
    confirmed, endings = 0, list[tuple[int, Node]]()
    pending = [(child, sealer.new_digest()) for child in root.children.values()]
    while pending:
        node, digest = pending.pop()
        done, limit = node.start, node.end
        for end in range((node.start // STEP + 1) * STEP, node.end + 1, STEP):
            digest.update(node.tokens[done - node.start : end - node.start].tobytes())
            if hints[end // STEP - 1 : end // STEP] != [_hint(digest)]:
                limit = end - 1
                break
            done, confirmed = end, max(confirmed, end)
        else:
            digest.update(node.tokens[done - node.start :].tobytes())
            pending += [(child, digest.copy()) for child in node.children.values()]
        endings += [(end, node) for end in {done, node.end, *node.cuts} if node.start < end <= limit]
    endings = [(end, node) for end, node in endings if end >= confirmed > 0]
    endings.sort(key=lambda each: (each[0] > confirmed, -each[1].used_at, -each[0]))
    keys = [
        np.concatenate([each.tokens for each in node.path()])[:end] for end, node in endings[:MAX_ENDINGS]
    ]
    return sorted(keys, key=len)


def _hint(digest: hashlib.blake2b) -> bytes:
    """Hashed again, since the digest itself is part of a file's name, which would fetch it from others."""
    return hashlib.blake2b(digest.digest(), digest_size=8).digest()
