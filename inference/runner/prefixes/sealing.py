"""The encrypted form of a piece of KV, which is the same in a file and between machines.

    a random nonce | the note's length | the note | the first array | the second array | ...

The note holds the tokens, and each array's name, type and shape. The note and the arrays are each sealed with
AES-GCM, under nonces that count up from the first, and are bound to the piece's name. So a piece that is cut,
altered, renamed, or made for another scope or model does not open, and no byte is used before it is proved.

A piece may be half a gigabyte. Sealing one array at a time keeps each call short and the copies small, and it
needs no MLX stream, so it can run beside decoding.
"""

import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import mlx.core as mx
import msgspec
import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from inference.cache_folder import model_tag
from inference.jobs import PrefixScope

FORMAT = 2
NONCE_BYTES, LENGTH_BYTES, TAG_BYTES = 12, 3, 16


class Note(msgspec.Struct):
    tokens: list[int] = []
    layers: list[dict[str, Any]] = []  # A snapshot's attributes, with a stand-in for each array.
    arrays: dict[str, tuple[str, tuple[int, ...]]] = {}  # The type and shape of each.


class Raw(NamedTuple):
    """An array as it was read. Only the MLX thread may give it its type, which is an operation."""

    data: mx.array
    dtype: mx.Dtype
    shape: tuple[int, ...]

    def array(self) -> mx.array:
        data, dtype, shape = self
        return data.view(dtype).reshape(shape) if data.size else mx.zeros(shape, dtype)


class Sealed(NamedTuple):
    size: int
    chunks: Iterator[bytes]  # Each is encrypted as it is asked for.


class Sealer:
    """For one scope and one model. `identity` covers everything but the tokens that shapes the KV."""

    def __init__(self, scope: PrefixScope, identity: str, source: str = "") -> None:
        keys = HKDF(SHA256(), 96, None, f"russet.kv {FORMAT} {identity}".encode()).derive(scope.key)
        self._cipher, self._naming_key = AESGCM(keys[:32]), keys[32:64]
        self.folder_name = (scope.holder + model_tag(source) + keys[64:].hex())[:32]

    def new_digest(self) -> hashlib.blake2b:
        """For naming prefixes. It is keyed, so that a name cannot confirm a guess at the tokens."""
        return hashlib.blake2b(key=self._naming_key, digest_size=16)

    def seal(self, name: str, note: Note, arrays: Mapping[str, mx.array]) -> Sealed:
        """The arrays must be evaluated and contiguous."""
        shapes = {key: (str(each.dtype).rpartition(".")[2], each.shape) for key, each in arrays.items()}
        header = msgspec.msgpack.encode(msgspec.structs.replace(note, arrays=shapes))
        parts = [header, *(_bytes_of(array) for array in arrays.values())]
        first = os.urandom(NONCE_BYTES)
        opening = first + len(header).to_bytes(LENGTH_BYTES)
        pairs = zip(_nonces(first), parts, strict=False)
        sealed = (self._cipher.encrypt(nonce, part, name.encode()) for nonce, part in pairs)
        size = len(opening) + sum(len(part) + TAG_BYTES for part in parts)
        return Sealed(size, itertools.chain([opening], sealed))

    def read_note(self, name: str, source: BinaryIO) -> Note:
        """Leaves the arrays unread. Raises ValueError unless the note is as it was sealed."""
        return self._begin(name, source)[0]

    def read(self, name: str, source: BinaryIO) -> tuple[Note, dict[str, Raw]]:
        """Reads one piece and no further. Raises ValueError unless all of it is as it was sealed."""
        note, read_part = self._begin(name, source)
        arrays = {}
        for key, (type_name, shape) in note.arrays.items():
            dtype = mx.bool_ if type_name == "bool" else getattr(mx, type_name)
            data = read_part(math.prod(shape) * dtype.size)
            arrays[key] = Raw(mx.array(np.frombuffer(data, np.uint8)), dtype, shape)
        return note, arrays

    def _begin(self, name: str, source: BinaryIO) -> tuple[Note, Callable[[int], bytes]]:
        nonces = _nonces(source.read(NONCE_BYTES))

        def read_part(size: int) -> bytes:
            try:
                return self._cipher.decrypt(next(nonces), source.read(size + TAG_BYTES), name.encode())
            except InvalidTag:
                raise ValueError("it is damaged, or was made for another prompt, model or user") from None

        header = read_part(int.from_bytes(source.read(LENGTH_BYTES)))
        return msgspec.msgpack.decode(header, type=Note), read_part


def _nonces(first: bytes) -> Iterator[bytes]:
    for number in itertools.count(int.from_bytes(first)):
        yield (number % 256**NONCE_BYTES).to_bytes(NONCE_BYTES)


def _bytes_of(array: mx.array) -> bytes | memoryview:
    return np.frombuffer(memoryview(array), np.uint8).data if array.size else b""  # type: ignore[arg-type]
