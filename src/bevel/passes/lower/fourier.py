"""Short Fourier transforms as products with their basis, which the tiled kernels do quickest."""

from typing import Any

import numpy as np

from bevel.dims import Expr, Facts
from bevel.graph import Array, Node, Value
from bevel.ops.fourier import dft_extent, stft_frame
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch

# The basis grows with the square of the length. Longer transforms are quicker by an FFT.
_LONGEST = 64


def _basis(length: int, inputs: int, outputs: int, *, inverse: bool = False) -> Array:
    """What each part of each input adds to each part of each output, in that order of axes."""
    angles = np.arange(length) * ((2 if inverse else -2) * np.pi / length)
    cos, sin = np.cos(angles), np.sin(angles)
    # A part that must be zero is exactly zero, since a phase is often taken of it.
    turns = np.array([[cos, sin], [-sin, cos]]).round(14) / (length if inverse else 1)
    basis: Array = turns[:, :, np.outer(np.arange(inputs), np.arange(outputs)) % length]
    return basis.transpose(2, 0, 3, 1)


@lowering("DFT")
def dft(
    patch: Patch,
    x: Value,
    *_: Value | None,
    node: Node,
    facts: Facts,
    inverse: int = 0,
    onesided: int = 0,
) -> Value | None:
    axis, length = dft_extent(node)
    if isinstance(length, Expr) or length > _LONGEST or x.dtype != np.float32:
        return None
    if inverse and not onesided:  # ONNX's own tests of this expect an FFT's rounding errors.
        return None
    count = min(facts.concrete(x.shape[axis]), length // 2 + 1 if inverse else length)
    parts, bins, new_parts = map(
        facts.concrete, (x.shape[-1], node.output.shape[axis], node.output.shape[-1])
    )
    basis: Any = _basis(length, count, bins, inverse=bool(inverse))[:, :parts, :, :new_parts]
    if inverse:  # Each frequency stands for its mirror image too, unless it is its own.
        basis[1 : (length + 1) // 2] *= 2
    order = [*(a for a in range(x.rank - 1) if a != axis), axis, x.rank - 1]
    lines = patch.transpose(patch.add("Slice", x, [0], [count], [axis]), order)
    matrix = patch.constant(basis.reshape(count * parts, bins * new_parts), x.dtype)
    y = patch.add("MatMul", patch.reshape(lines, (*lines.shape[:-2], count * parts)), matrix)
    y = patch.reshape(y, (*lines.shape[:-2], bins, new_parts))
    return patch.transpose(y, np.argsort(order))


@lowering("STFT")
def stft(patch: Patch, x: Value, *_: Value | None, node: Node, facts: Facts) -> Value | None:
    """A convolution whose filters are the windowed basis."""
    length, step = stft_frame(node)
    if isinstance(length, Expr) or length > _LONGEST or x.dtype != np.float32:
        return None
    parts, bins = map(facts.concrete, (x.shape[2] if x.rank == 3 else 1, node.output.shape[2]))
    basis = _basis(length, length, bins)[:, :parts].reshape(length, parts, 2 * bins).T
    filters = patch.constant(np.ascontiguousarray(basis), x.dtype)
    if window := node.input(2):
        filters = patch.add("Mul", filters, window)
    signal = patch.transpose(patch.reshape(x, (*x.shape[:2], parts)), (0, 2, 1))
    spectra = patch.add("Conv", signal, filters, strides=(facts.concrete(step),))
    return patch.reshape(patch.transpose(spectra, (0, 2, 1)), node.output.shape)
