"""Changing an element's type or scale."""

import numpy as np

from bevel.errors import BevelError
from bevel.graph import DType, Node, Quantization, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.tensors import narrow_range, plain_type, quantization_of

_SATURATING = (np.uint8, np.int16, np.int32)


@lowers("BITCAST")
def bitcast(b: Builder, x: Value, *, node: Node) -> Value:
    return b.add("bevel.Bitcast", x, to=node.output.dtype.name)


@lowers("CAST")
def cast(b: Builder, x: Value, *, node: Node) -> Value:
    """Floats saturate in the types for which LiteRT defines it. Integers wrap."""
    dtype = node.output.dtype
    if x.dtype.kind == "f" and (dtype in _SATURATING or narrow_range(dtype)):
        return saturated(b, b.cast(x, np.float32), dtype)
    return b.cast(x, plain_type(node.output.type).dtype)


def saturated(b: Builder, x: Value, dtype: DType) -> Value:
    """Floats as integers, rounded towards zero."""
    narrow = narrow_range(dtype)
    low, high = narrow or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    top = x.dtype.type(high)
    top = np.nextafter(top, x.dtype.type(0)) if int(top) > high else top
    y = b.cast(b.add("Clip", x, b.like(x, low), top), np.int8 if narrow else dtype)
    if int(top) == high:
        return y
    return b.add("Where", b.add("LessOrEqual", x, top), y, b.constant(high, dtype))


@lowers("QUANTIZE", "DEQUANTIZE")
def convert(b: Builder, x: Value, *, node: Node) -> Value:
    output = node.output
    if np.int32 in (x.dtype, output.dtype):
        return _converted_exactly(b, x, b.sources[x].type.quantization, output)
    y = b.cast(b.real(x), np.float32)
    return b.result(y) if quantization_of(output) else b.cast(y, output.dtype)


def _converted_exactly(b: Builder, x: Value, ours: Quantization | None, output: Value) -> Value:
    """Through float64, which holds every int32."""
    y, theirs = b.cast(x, np.float64), output.type.quantization
    if ours and any(ours.scales):
        y = b.add("Mul", b.add("Sub", y, b.like(y, ours.zero_points[0])), b.like(y, ours.scales[0]))
    if theirs is None or not any(theirs.scales):
        return b.cast(y, output.dtype)
    steps = b.add("Round", b.add("Div", y, b.like(y, theirs.scales[0])))
    return saturated(b, b.add("Add", steps, b.like(y, theirs.zero_points[0])), output.dtype)


@lowers("DENSIFY")
def densify(b: Builder, x: Value) -> Value:
    """Sparse tensors are dense from the moment that they are read."""
    return x


@lowers("FAKE_QUANT")
def fake_quantize(b: Builder, x: Value, *, node: Node, num_bits: int = 0) -> Value:
    """The range is moved so that zero is one of its levels. Halves round up."""
    low, high = (np.float32(node.attributes.get(end, 0)) for end in ("min", "max"))
    if node.attributes.get("narrow_range") or not 2 <= num_bits <= 16 or not low < high:
        raise BevelError("it needs 2 to 16 bits, a min below its max, and no narrow range")
    top = np.float32(2**num_bits - 1)
    scale = (high - low) / top
    zero_point = np.floor(np.clip(-low / scale, 0, top) + np.float32(0.5))
    low, high = -zero_point * scale, (top - zero_point) * scale
    steps = b.add("Mul", b.add("Sub", b.add("Clip", x, low, high), low), 1 / scale)
    return b.add(
        "Add", b.add("Mul", b.add("Floor", b.add("Add", steps, b.like(x, 0.5))), scale), low
    )
