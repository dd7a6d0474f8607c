"""Arrays and a note in one safetensors file, with a checksum over both.

The format is written out here because a file may be half a gigabyte. Plain reads and writes let go of the
GIL, and need no MLX stream, so they can run beside decoding. A file that is cut while it is read raises,
where a mapped one would kill the process.
"""

import math
import os
import struct
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import mlx.core as mx
import msgspec
import numpy as np

LENGTH = struct.Struct("<Q")
MAX_HEADER_BYTES = 2**24
DTYPES = {
    "BOOL": mx.bool_,
    "U8": mx.uint8,
    "U32": mx.uint32,
    "I32": mx.int32,
    "I64": mx.int64,
    "F16": mx.float16,
    "BF16": mx.bfloat16,
    "F32": mx.float32,
}


class Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class Metadata(msgspec.Struct):
    note: str
    crc32: str


class Raw(msgspec.Struct):
    """An array as it was read. Only the MLX thread may give it its type, which is an operation."""

    data: mx.array
    dtype: str
    shape: tuple[int, ...]

    def array(self) -> mx.array:
        dtype = DTYPES[self.dtype]
        return self.data.view(dtype).reshape(self.shape) if self.data.size else mx.zeros(self.shape, dtype)


def encode(note: str, arrays: Mapping[str, mx.array]) -> list[bytes | memoryview]:
    """The file's parts. The arrays must be evaluated and contiguous, and are not copied."""
    names = {str(dtype): name for name, dtype in DTYPES.items()}
    tensors, offset = {}, 0
    for name, array in arrays.items():
        tensors[name] = Tensor(names[str(array.dtype)], tuple(array.shape), (offset, offset + array.nbytes))
        offset += array.nbytes
    buffers = [memoryview(array) for array in arrays.values() if array.size]  # type: ignore[arg-type]
    checksum = _checksum(note, tensors)
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    header = msgspec.json.encode({"__metadata__": Metadata(note, str(checksum)), **tensors})
    return [LENGTH.pack(len(header)), header, *buffers]


def read_note(file: BinaryIO) -> str:
    """Unchecked, and quick. Raises ValueError for a file that is not of this kind."""
    return _read_header(file)[0].note


def read(file: BinaryIO) -> tuple[str, dict[str, Raw]]:
    """Raises ValueError unless all is as it was written."""
    metadata, tensors = _read_header(file)
    sizes = [math.prod(tensor.shape) * DTYPES[tensor.dtype].size for tensor in tensors.values()]
    if min(sizes, default=0) < 0 or file.tell() + sum(sizes) != os.fstat(file.fileno()).st_size:
        raise ValueError("it has the wrong size")
    checksum, arrays = _checksum(metadata.note, tensors), {}
    for (name, tensor), size in zip(tensors.items(), sizes, strict=True):
        data = file.read(size)
        checksum = zlib.crc32(data, checksum)
        arrays[name] = Raw(mx.array(np.frombuffer(data, np.uint8)), tensor.dtype, tensor.shape)
    if str(checksum) != metadata.crc32:
        raise ValueError("its checksum is wrong")
    return metadata.note, arrays


def _read_header(file: BinaryIO) -> tuple[Metadata, dict[str, Tensor]]:
    try:
        (length,) = LENGTH.unpack(file.read(LENGTH.size))
        header = msgspec.json.decode(file.read(min(length, MAX_HEADER_BYTES)), type=dict[str, object])
        metadata = msgspec.convert(header.pop("__metadata__", None), Metadata)
        tensors = msgspec.convert(header, dict[str, Tensor])
    except (struct.error, msgspec.DecodeError) as error:
        raise ValueError("its header cannot be read") from error
    if any(tensor.dtype not in DTYPES for tensor in tensors.values()):
        raise ValueError("it has an unknown type")
    return metadata, tensors


def _checksum(note: str, tensors: dict[str, Tensor]) -> int:
    return zlib.crc32(msgspec.json.encode([note, tensors]))
