"""Complex tensors, computed as their real and imaginary parts.

The parts are joined only for a caller, a body or an operator that has no lowering by parts. So a
spectrogram stays on the kernels for floats.
"""

from typing import Any

import numpy as np

from bevel.graph import Node, Value, present
from bevel.ops.registry import NodeFunction
from bevel.passes.tflite.builder import Builder, lowers

# These treat the two parts alike and apart.
_LINEAR = {
    *("ADD", "SUB", "NEG", "SUM", "FILL", "ZEROS_LIKE", "PAD", "PADV2", "TILE", "BROADCAST_TO"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER"),
    *("CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V"),
}


def _is_complex(value: Value | None) -> bool:
    return value is not None and value.type.dtype is not None and value.dtype.kind == "c"


def needs_parts(node: Node) -> bool:
    is_known = node.op_type in _LINEAR or node.op_type in ("MUL", "CAST", "SHAPE")
    return is_known and any(map(_is_complex, (*node.inputs, *node.outputs)))


def by_parts(b: Builder, function: NodeFunction, operands: list[Value | None]) -> Any:
    node, x = b.node, present(operands)[0]
    if node.op_type == "MUL":
        (p, q), (r, s) = (_parts(b, factor) for factor in present(operands))
        real = b.add("Sub", b.add("Mul", p, r), b.add("Mul", q, s))
        return _joined(b, real, b.add("Add", b.add("Mul", p, s), b.add("Mul", q, r)))
    if node.op_type == "CAST" and _is_complex(node.output):
        dtype = np.finfo(node.output.dtype).dtype
        pair = (
            _parts(b, x)
            if _is_complex(x)
            else (x, b.add("Expand", b.like(x, 0), b.add("Shape", x)))
        )
        return _joined(b, *(b.cast(part, dtype) for part in pair))
    if node.op_type not in _LINEAR:
        return function(node, b, _parts(b, x)[0])
    reals, imaginaries = (
        function(node, b, *(_parts(b, v)[side] if v and _is_complex(v) else v for v in operands))
        for side in (0, 1)
    )
    if isinstance(reals, list):
        return [_joined(b, *pair) for pair in zip(reals, imaginaries, strict=True)]
    return _joined(b, reals, imaginaries)


def _parts(b: Builder, z: Value) -> tuple[Value, Value]:
    if z.data is not None:
        return b.constant(z.data.real.copy()), b.constant(z.data.imag.copy())
    if z not in b.parts:
        pairs = b.add("bevel.Bitcast", z, to=np.finfo(z.dtype).dtype.name)
        return b.add("Gather", pairs, 0, axis=-1), b.add("Gather", pairs, 1, axis=-1)
    return b.parts[z]


def _joined(b: Builder, real: Value, imaginary: Value) -> Value:
    pairs = b.add(
        "Concat", *(b.add("Unsqueeze", part, [-1]) for part in (real, imaginary)), axis=-1
    )
    z = b.add("bevel.Bitcast", pairs, to=np.result_type(real.dtype, np.complex64).name)
    b.parts[z] = real, imaginary
    return z


@lowers("REAL", "IMAG")
def part(b: Builder, z: Value, *, node: Node) -> Value:
    return b.add("Identity", _parts(b, z)[node.op_type == "IMAG"])


@lowers("COMPLEX_ABS")
def magnitude(b: Builder, z: Value) -> Value:
    """The squares are in float64, where those of a float32 neither overflow nor vanish."""
    real, imaginary = (b.cast(part, np.float64) for part in _parts(b, z))
    square = b.add("Add", b.add("Mul", real, real), b.add("Mul", imaginary, imaginary))
    return b.cast(b.add("Sqrt", square), np.finfo(z.dtype).dtype)


@lowers("RFFT2D")
def real_fourier_transform(b: Builder, x: Value, lengths: Value) -> Value:
    """The last two axes are cropped, or padded with zeros, to the lengths."""
    height, width = b.integers(lengths)
    y = b.add("Slice", x, [0], [height], [-2])
    y = b.add("DFT", b.add("Unsqueeze", y, [-1]), width, x.rank - 1, onesided=1)
    if height != 1:
        y = b.add("DFT", y, height, x.rank - 2)
    return _joined(b, b.add("Gather", y, 0, axis=-1), b.add("Gather", y, 1, axis=-1))
