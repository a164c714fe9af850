"""A block-quantized matrix as every kernel here reads it: in strips of one vector of columns.

A strip holds the scales of its blocks, their zero points, and then its codes. A lane of a vector of
codes is a 32-bit word of one column, just as the file has it, so no sum crosses lanes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.products.precision import in_fewest_bytes
from bevel.backends.tensor import Tensor
from bevel.graph import Array, DType
from bevel.jit.halves import widened
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.target import Target
from bevel.jit.values import F32, I32, U8, Vec
from bevel.ops.blocks import Blocked

LINE_BYTES = 64
# Products of 4-bit codes and bytes add up in 16 bits over this many depths.
_LARGEST_GROUP = 32
# What memory delivers to a stream while one request is under way, with room to spare.
_FETCH_DISTANCE = 768


class Coding(NamedTuple):
    """What kernels are specialized on. They step by a `group` of depths, within one block.

    `scales` and `zeros` are the types that these are stored in. Without `zeros`, all are `middle`.
    """

    bits: int
    group: int
    scales: DType
    zeros: DType | None

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def words(self) -> int:
        """Of one group."""
        return self.group // self.per_word

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1


class Strips(NamedTuple):
    """A kernel's argument. Sizes and places are in bytes, and a block is 2 ** `shift` groups."""

    first: Any
    size: Any
    zeros_at: Any
    codes_at: Any
    groups: Any
    shift: Any
    pace: Any
    """A group's share of `size`."""

    def after(self, count: Index) -> "Strips":
        return self._replace(first=self.first + count * self.size)

    def words(self, k: Kernel, coding: Coding, group: Vec) -> Iterator[Pointer]:
        """The vectors of one group's codes, in the first strip."""
        start = (self.first + self.codes_at).cast(I32) + group * (coding.words * k.lanes)
        return (start + word * k.lanes for word in range(coding.words))

    def scales(self, k: Kernel, coding: Coding, group: Vec, lane: Vec | None = None) -> Vec:
        """Those of each column, or that of one in every lane."""
        return widened(self._of_block(k, self.first.cast(coding.scales), group, lane))

    def zeros(self, k: Kernel, coding: Coding, group: Vec, lane: Vec | None = None) -> Vec:
        if coding.zeros is None:
            return k.vector(coding.middle)
        zeros = self._of_block(k, (self.first + self.zeros_at).cast(coding.zeros), group, lane)
        return zeros if zeros.is_float else zeros.to(I32).to(F32)

    def fetch_ahead(self, k: Kernel, coding: Coding, group: Vec) -> None:
        """Called for each group in turn, it keeps memory busy, on into the next strips."""
        size = (4 * coding.words + 4 + (4 if coding.zeros == F32 else 1)) * k.lanes
        start = self.first + group * self.pace + _FETCH_DISTANCE
        for offset in range(0, size, LINE_BYTES):
            (start + offset).prefetch()

    def _of_block(self, k: Kernel, table: Pointer, group: Vec, lane: Vec | None) -> Vec:
        row: Pointer = table + (group >> self.shift) * k.lanes
        return row.load(k.lanes) if lane is None else row[lane].splat(k.lanes)


def in_strips(matrix: Blocked, target: Target) -> tuple[Strips, Coding]:
    """It depends on nothing but the matrix, so a table and the layer tied to it are stored once."""
    lanes, group = target.lanes, min(matrix.block_size, _LARGEST_GROUP)
    scales, zeros = in_fewest_bytes(matrix.scales, target), _needed_zeros(matrix)
    coding = Coding(matrix.bits, group, scales.dtype, None if zeros is None else zeros.dtype)
    groups = -(-matrix.depth // group)
    length = 4 * coding.words * groups
    codes = matrix.codes[:, :length]
    if codes.shape[1] < length or not codes.flags.c_contiguous:
        codes = np.ascontiguousarray(np.pad(codes, [(0, 0), (0, length - codes.shape[1])]))
    parts = [scales, *([] if zeros is None else [zeros]), codes.view(I32)]
    # Each part starts on a whole vector.
    sizes = [-(-part[0].nbytes // 4) * 4 * lanes for part in parts]
    packed = np.zeros((-(-len(codes) // lanes), sum(sizes)), U8)
    for part, start in zip(parts, np.cumsum([0, *sizes]), strict=False):
        _interleave(part, packed[:, start : start + part[0].nbytes * lanes], lanes)
    size, shift = sum(sizes), (matrix.block_size // group).bit_length() - 1
    places = sizes[0], size - sizes[-1]
    return Strips(Tensor.of(packed), size, *places, groups, shift, -(-size // groups)), coding


def _needed_zeros(matrix: Blocked) -> Array | None:
    zeros = matrix.zeros
    if zeros is None or (zeros == 1 << matrix.bits - 1).all():
        return None
    with np.errstate(invalid="ignore"):
        as_bytes = zeros.astype(U8)
    return as_bytes if np.array_equal(as_bytes, zeros) else zeros


def _interleave(rows: Array, strips: Array, lanes: int) -> None:
    places = strips.view(rows.dtype).reshape(len(strips), -1, lanes).swapaxes(1, 2)
    whole, rest = divmod(len(rows), lanes)
    places[:whole] = rows[: whole * lanes].reshape(whole, lanes, rows.shape[1])
    places[whole:, :rest] = rows[whole * lanes :]
