"""Matrices of 2, 4 or 8 bits with a scale for each block of a row, and Bevel's operators on them.

Each operator takes the matrix as `codes`, `scales` and perhaps `zeros`, as `Blocked` describes.
"""

from typing import NamedTuple

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Node, TensorType, Value, present
from bevel.ops.cost import matrix_cost, per_output
from bevel.ops.registry import meaning, rule

LEAST_BLOCK = 16
LARGEST_ROUNDED = 127
# A block of smaller magnitudes is rounded to zeros, as 127 over them would overflow.
LEAST_SCALED = 1e-36


def unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first `count` numbers of each row of bytes. A byte's low bits come first."""
    numbers = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    rows: Array = numbers.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    return rows[..., :count]


def packed_codes(codes: Array, bits: int) -> Array:
    """The reverse of `unpacked`, for a matrix."""
    count = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % count)])
    return np.asarray(sum(codes[:, i::count] << i * bits for i in range(count)), np.uint8)


class Blocked(NamedTuple):
    """Each row stands for `depth` numbers: (code - zero) * scale.

    `codes` are [rows, bytes]. `scales` and `zeros` are [rows, blocks], and `block_size` is a power
    of two. Without `zeros`, they are the middle of the codes' range.
    """

    codes: Array
    scales: Array
    zeros: Array | None
    bits: int
    block_size: int
    depth: int

    @staticmethod
    def of(node: Node) -> "Blocked":
        """The matrix of one of this module's operators."""
        first = 0 if node.op == "bevel.BlockMatrix" else 1
        codes, scales, *zeros = (value.contents for value in present(node.inputs)[first:])
        sizes = (node.attributes[name] for name in ("bits", "block_size", "depth"))
        return Blocked(codes, scales, zeros[0] if zeros else None, *sizes)

    def dequantized(self, rows: Array | slice = slice(None)) -> Array:
        blocks = np.arange(self.depth) // self.block_size
        zeros = 1 << self.bits - 1 if self.zeros is None else self.zeros[rows][..., blocks]
        codes = unpacked(self.codes[rows], self.bits, self.depth).astype(np.float32)
        return np.asarray((codes - zeros) * self.scales[rows][..., blocks], np.float32)


def rounded(x: Array, block_size: int) -> Array:
    """Each block of the last axis, in steps of a 127th of its largest magnitude."""
    depth = x.shape[-1]
    blocks = np.arange(depth) // block_size
    largest = np.maximum.reduceat(np.abs(x), np.arange(0, depth, block_size), axis=-1)[..., blocks]
    inverse = np.where(largest < LEAST_SCALED, np.float32(0), LARGEST_ROUNDED / largest)
    return np.asarray(np.rint(x * inverse) * (largest / LARGEST_ROUNDED))


@rule("bevel.BlockMatrix", cost=per_output(2))
def block_matrix(codes: Value, *_: Value, depth: int) -> TensorType:
    return TensorType(np.dtype(np.float32), (codes.shape[0], depth))


@meaning("bevel.BlockMatrix")
def block_matrix_meaning(
    codes: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int,
    block_size: int,
    depth: int,
) -> Array:
    return Blocked(codes, scales, zeros, bits, block_size, depth).dequantized()


@rule("bevel.BlockMatMul", cost=matrix_cost)
def block_matmul(x: Value, codes: Value, *_: Value) -> TensorType:
    return x.type.with_shape((*x.shape[:-1], codes.shape[0]))


@meaning("bevel.BlockMatMul")
def block_matmul_meaning(
    x: Array,
    codes: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int,
    block_size: int,
    depth: int,
    rounds: int = 0,
) -> Array:
    """`x` times the transposed matrix. If it `rounds`, `x` is first rounded to bytes."""
    weights = Blocked(codes, scales, zeros, bits, block_size, depth).dequantized()
    return np.asarray((rounded(x, block_size) if rounds else x) @ weights.T)


@rule("bevel.BlockGather", cost=per_output(2))
def block_gather(indices: Value, *_: Value, depth: int) -> TensorType:
    return TensorType(np.dtype(np.float32), (*indices.shape, depth))


@meaning("bevel.BlockGather")
def block_gather_meaning(
    indices: Array,
    codes: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int,
    block_size: int,
    depth: int,
    checked: int = 0,
) -> Array:
    """Rows of the matrix. An index out of range gives zeros, or if `checked` an error."""
    inside = (indices >= -len(codes)) & (indices < len(codes))
    if checked and not inside.all():
        stray = indices[~inside][0]
        raise BevelError(f"index {stray} is out of range for an axis of size {len(codes)}")
    matrix = Blocked(codes, scales, zeros, bits, block_size, depth)
    rows = matrix.dequantized(np.where(inside, indices, 0))
    return np.where(np.expand_dims(inside, -1), rows, np.float32(0))
