"""Element types, and the bytes in which a file stores a tensor's elements."""

import math
from typing import Any

import numpy as np

from bevel import limits
from bevel.errors import BevelError
from bevel.formats.tflite.schema import Table, listed
from bevel.graph import Array, DType
from bevel.graph.types import named_dtype
from bevel.ops.protos import checked_shape

_PLAIN = "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
_OTHERS = "COMPLEX64 COMPLEX128 BFLOAT16 INT4 UINT4 INT2 FLOAT8_E4M3FN FLOAT8_E5M2"
# NumPy's names. Some of the types are slow to import, so none is made until a file has it.
_DTYPE_NAMES = {name: name.lower() for name in f"{_PLAIN} {_OTHERS}".split()} | {"STRING": "object"}
TYPE_NAMES = {dtype: name for name, dtype in _DTYPE_NAMES.items()}
PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}


def dtype_of(type_name: str) -> DType | None:
    return named_dtype(_DTYPE_NAMES[type_name]) if type_name in _DTYPE_NAMES else None


def decode(raw: Array, dtype: DType, shape: tuple[int, ...], sparsity: Table | None) -> Array:
    """Shares the file's bytes where they are dense, whole and aligned."""
    count = math.prod(checked_shape(shape))
    if sparsity is not None:
        limits.FOLDED_BYTES.check(count * dtype.itemsize, "the size of its dense form")
        positions = _sparse_positions(shape, sparsity)
        dense = np.zeros(count, dtype)
        dense[positions] = decode(raw, dtype, positions.shape, None)
        return dense.reshape(shape)
    if dtype.hasobject:
        return _decode_strings(raw, count).reshape(shape)
    bits = PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
    size = -(-count * bits // 8)
    # Some writers pad a buffer to their alignment.
    if not size <= raw.size < size + 16:
        raise BevelError(f"it holds {raw.size} bytes, but {dtype.name}{list(shape)} needs {size}")
    if bits < 8:
        fields = raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        return fields.reshape(-1)[:count].view(dtype).reshape(shape)
    return np.require(raw[:size].view(dtype), requirements="A").reshape(shape)


def encode(array: Array) -> Array:
    if array.dtype == object:
        return _encode_strings(array)
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = PACKED_BITS.get(array.dtype.name)
    if bits is None:
        return raw
    fields = np.pad(raw & (1 << bits) - 1, (0, -raw.size % (8 // bits))).reshape(-1, 8 // bits)
    packed: Array = (fields << np.arange(0, 8, bits, dtype=np.uint8)).sum(axis=1, dtype=np.uint8)
    return packed


def _decode_strings(raw: Array, count: int) -> Array:
    """The layout is a count, the offset of each string and of the end, and then the bytes."""
    data = raw.tobytes()
    if len(data) < 4 * (count + 2) or int.from_bytes(data[:4], "little") != count:
        raise BevelError(f"it does not hold the {count} strings that its shape needs")
    offsets = np.frombuffer(data, "<i4", count + 1, 4).tolist()
    if offsets != sorted(offsets):
        raise BevelError("its strings overlap")
    pieces = (data[offsets[i] : offsets[i + 1]] for i in range(count))
    return np.array([piece.decode(errors="surrogateescape") for piece in pieces], object)


def _encode_strings(array: Array) -> Array:
    pieces = [s if isinstance(s, bytes) else s.encode(errors="surrogateescape") for s in array.flat]
    offsets = np.cumsum([4 * (len(pieces) + 2), *map(len, pieces)])
    header = np.array([len(pieces), *offsets], "<i4").tobytes()
    return np.frombuffer(header + b"".join(pieces), np.uint8)


def _sparse_positions(shape: tuple[int, ...], sparsity: Table) -> Array:
    """The flat index of each stored element.

    Axes that `block_map` lists are cut into blocks, each adding an axis after the others. The axes
    are stored as levels in `traversal_order`, each dense or compressed like the rows of CSR.
    """
    order, blocked = (listed(sparsity.fields[f]) for f in ("traversal_order", "block_map"))
    levels = [level.fields for level in listed(sparsity.fields["dim_metadata"])]
    rank = len(shape)
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or len(levels) != len(order)
        or not set(blocked) <= set(range(rank))
    ):
        raise BevelError("its sparsity parameters do not fit its shape")
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for index, axis in enumerate(blocked):
        block = levels[order.index(rank + index)]["dense_size"]
        if block < 1 or sizes[axis] % block:
            raise BevelError(f"its sparse blocks of {block} do not fit its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        counts, indices = _children(level, len(positions), sizes[axis])
        positions = np.repeat(positions, counts) + indices * strides[axis]
    return positions


def _children(level: dict[str, Any], parents: int, size: int) -> tuple[Any, Array]:
    """How many children each entry of the level above has, and the index of every child."""
    if not level["format"]:
        return size, np.tile(np.arange(size), parents)
    segments, indices = (
        np.array(listed(level[field] and level[field].fields.get("values")), np.int64)
        for field in ("array_segments", "array_indices")
    )
    counts = np.diff(segments)
    if (
        len(segments) != parents + 1
        or (segments[0], segments[-1]) != (0, len(indices))
        or ((counts < 0) | (counts > size)).any()
        or ((indices < 0) | (indices >= size)).any()
    ):
        raise BevelError("its sparse indices are outside its shape")
    return counts, indices
