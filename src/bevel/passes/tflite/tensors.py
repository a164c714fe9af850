"""What a file's tensor means for running."""

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.formats.tflite.elements import PACKED_BITS
from bevel.formats.tflite.tensors import stored
from bevel.graph import Array, DType, Quantization, TensorType, Value


def quantization_of(value: Value) -> Quantization | None:
    """Wide integers count as quantized only where an operator reads them as a bias."""
    quantization, dtype = value.type.quantization, plain_type(value.type).dtype
    is_narrow = dtype is not None and dtype.kind in "iu" and dtype.itemsize <= 2
    return quantization if is_narrow and quantization and any(quantization.scales) else None


def usual_shape(value: Value) -> tuple[int, ...]:
    """The shape that LiteRT gives a tensor until it is resized."""
    tensor = stored(value)
    if value.type.shape is None:
        return ()
    usual = tensor.shape if tensor and len(tensor.shape) == value.rank else (1,) * value.rank
    return tuple(d if isinstance(d, int) else u for d, u in zip(value.shape, usual, strict=True))


def plain_type(type: TensorType) -> TensorType:
    return TensorType(
        np.dtype(np.int8) if str(type.dtype) in PACKED_BITS else type.dtype, type.shape
    )


def narrow_range(dtype: DType) -> tuple[int, int] | None:
    """The least and greatest values of a type that is narrower than the byte it is computed in."""
    bits = PACKED_BITS.get(dtype.name)
    if bits is None:
        return None
    least = 0 if dtype.name.startswith("u") else -(1 << bits - 1)
    return least, least + (1 << bits) - 1


def runnable_data(value: Value) -> Array:
    if value.data is None:
        raise BevelError(f"tensor {quoted(value.name)} is read, but has no data and no operator")
    data = value.data.astype(np.int8) if value.dtype.name in PACKED_BITS else value.data
    tensor = stored(value)
    if tensor is None or tensor.details is None:
        return data
    # Each block of the last axis has a scale of its own.
    size = tensor.details.fields["block_size"]
    parts = {name: part.data for name, part in tensor.linked.items() if part.data is not None}
    if "scales" not in parts or any(part.size * size != data.size for part in parts.values()):
        raise BevelError(f"the block scales of tensor {quoted(value.name)} do not fit it")
    columns = {name: part.reshape(-1, 1).astype(np.float32) for name, part in parts.items()}
    reals: Array = (data.reshape(-1, size) - columns.get("zero_points", 0)) * columns["scales"]
    return reals.reshape(data.shape)
