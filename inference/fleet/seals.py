"""Encrypts and authenticates all that crosses the network, since neither it nor Redis is trusted.

A worker shares one key with the gateways, and with nobody else. These hold:

- Each kind of message, in each direction between two addresses, has an AES-GCM key of its own, derived from
  the shared one. An address is new at every start. So a message opens only for the process that it was meant
  for, as the kind that it was meant as, and is worthless once either end has restarted.
- A process numbers all that it seals, and the number is the nonce, which therefore never repeats.
- Within one kind and sender, a message opens only if its number is higher than any before. So it opens at
  most once. Gaps are normal, and a message that is sent again is sealed again.
"""

import hmac
import itertools
from functools import lru_cache
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# These travel by different ways and overtake each other, so each is counted apart.
Kind = Literal["task", "inbox", "heartbeat", "verdict", "direct"]

NONCE_BYTES = 12
EVERYBODY = ""  # The receiver of a worker's heartbeat, which all gateways read.


class SealError(Exception):
    """The message was altered, or sealed with another key, or for another receiver."""


class ReplayError(SealError):
    """The message is genuine, but it or a later one has been opened already."""


def derive(key: bytes, *context: str) -> bytes:
    """A key for one purpose, which tells nothing about `key` or about the keys for other purposes."""
    return hmac.digest(key, msgspec.json.encode(context), "sha256")


class Sealer:
    """Seals and opens for one address. Each kind of message must keep to one thread at a time."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._numbers = itertools.count(1)
        # It keeps an entry for each sender that has ever been genuine, since forgetting would allow a replay.
        self._latest: dict[tuple[bytes, Kind, str], bytes] = {}

    def seal(self, key: bytes, kind: Kind, receiver: str, message: bytes | bytearray) -> bytes:
        nonce = next(self._numbers).to_bytes(NONCE_BYTES)
        return nonce + _cipher(key, kind, self.address, receiver).encrypt(nonce, memoryview(message), None)

    def open(self, key: bytes, kind: Kind, sender: str, sealed: bytes) -> bytes:
        receiver = EVERYBODY if kind == "heartbeat" else self.address
        nonce, content = sealed[:NONCE_BYTES], memoryview(sealed)[NONCE_BYTES:]
        try:
            message = _cipher(key, kind, sender, receiver).decrypt(nonce, content, None)
        except (InvalidTag, ValueError):
            raise SealError from None
        if nonce <= self._latest.get((key, kind, sender), b""):
            raise ReplayError
        self._latest[key, kind, sender] = nonce
        return message


def labelled(label: str, sealed: bytes) -> bytes:
    """Puts in front of a sealed message what its receiver needs to find the key."""
    return b"%b\n%b" % (label.encode(), sealed)


def split_label(message: bytes) -> tuple[str, bytes]:
    label, _, sealed = message.partition(b"\n")
    return label[:200].decode(errors="replace"), sealed


@lru_cache(maxsize=4096)
def _cipher(key: bytes, kind: Kind, sender: str, receiver: str) -> AESGCM:
    return AESGCM(derive(key, kind, sender, receiver))
