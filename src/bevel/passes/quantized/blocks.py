"""Products and lookups that read weights of a few bits as they are stored."""

import numpy as np

from bevel.graph import Array, Node, Value, present
from bevel.ops.blocks import LEAST_BLOCK, Blocked, packed_codes
from bevel.ops.movement import permutation, slice_ranges
from bevel.ops.quantized import scale_axis
from bevel.passes.rewrite import Match, Op, Patch, Pattern, rewrite

_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}


def blocked(codes: Array, scales: Array, zeros: Array | None, bits: int, size: int) -> Blocked:
    """From a matrix with an element for each code. Signed codes and zeros are made unsigned."""
    shift = 0 if codes.dtype.name.startswith("u") else 1 << bits - 1

    def unsigned(array: Array) -> Array:
        return np.asarray(array.astype(np.uint8) + np.uint8(shift))

    zeros = zeros if zeros is None or zeros.dtype == np.float32 else unsigned(zeros)
    return Blocked(packed_codes(unsigned(codes), bits), scales, zeros, bits, size, codes.shape[1])


def block_matmul(patch: Patch, x: Value, matrix: Blocked, *, rounds: bool = False) -> Value:
    return _on_matrix(patch, "bevel.BlockMatMul", matrix, x, rounds=int(rounds))


def block_gather(patch: Patch, indices: Value, matrix: Blocked, *, checked: bool = False) -> Value:
    return _on_matrix(patch, "bevel.BlockGather", matrix, indices, checked=int(checked))


def _on_matrix(patch: Patch, op: str, matrix: Blocked, *first: Value, **attributes: int) -> Value:
    codes, scales, zeros, bits, block_size, depth = matrix
    attributes |= {"bits": bits, "block_size": block_size, "depth": depth}
    return patch.add(op, *first, codes, scales, zeros, **attributes)


def as_block_matrix(patch: Patch) -> Value | None:
    """For a DequantizeLinear of a constant matrix that has blocks, or fewer than eight bits."""
    node = patch.node
    (x, scale), zero = present(node.inputs)[:2], node.input(2)
    bits, size = _BITS.get(x.dtype.name), node.attributes.get("block_size", 0)
    if bits is None or x.rank != 2 or x.size == 0 or not (size or bits < 8):
        return None
    if any(v.constant is None for v in present(node.inputs)) or node.output.dtype != np.float32:
        return None
    along = _block_axis(node)
    codes = np.moveaxis(x.contents, along, 1)
    depth = codes.shape[1]
    # A block of another size is several of the largest power of two that divides it.
    block_size = size & -size if 0 < size < depth else max(1 << depth.bit_length(), LEAST_BLOCK)
    if block_size < LEAST_BLOCK:
        return None
    blocks = np.arange(0, depth, block_size) // (size or depth)

    def by_block(array: Array) -> Array:
        array = np.moveaxis(array, along, 1) if size else array.reshape(-1, 1)
        return np.broadcast_to(array[:, blocks], (len(codes), len(blocks)))

    zeros = zero.contents if zero else np.zeros(scale.contents.shape, x.dtype)
    scales = by_block(scale.contents.astype(np.float32))
    matrix = blocked(codes, scales, by_block(zeros), bits, block_size)
    y = _on_matrix(patch, "bevel.BlockMatrix", matrix)
    return y if along == 1 else patch.transpose(y, (1, 0))


def _block_axis(node: Node) -> int:
    """That along which neighbours share a scale. If all share one, the readers decide."""
    axis = scale_axis(node)
    if axis is None:
        return 0 if any(reader.op == "MatMul" for reader in node.output.readers) else 1
    return axis if node.attributes.get("block_size") else 1 - axis


X, MATRIX = Pattern(), Op("bevel.BlockMatrix")
TRANSPOSED = Op("Transpose", MATRIX)


@rewrite(Op("MatMul", X, TRANSPOSED), shared=True)
def product_of_blocks(match: Match) -> Value | str:
    if tuple(permutation(match.producer(TRANSPOSED))) != (1, 0):
        return "the matrix is not transposed"
    return block_matmul(match, match[X], Blocked.of(match.producer(MATRIX)))


@rewrite(Op("Gather", MATRIX, X), shared=True)
def rows_of_blocks(match: Match) -> Value | str:
    if match.node.attributes.get("axis", 0) % 2 != 0:
        return "it does not take rows"
    return block_gather(match, match[X], Blocked.of(match.producer(MATRIX)), checked=True)


ROWS = Op("bevel.BlockGather", X)


@rewrite(Op("Slice", ROWS))
def rows_without_padding(match: Match) -> Value | str:
    """A tied table has rows of whole blocks. Cut to the layer's, it is packed as the layer is."""
    gather, (*leading, (start, step, depth)) = match.producer(ROWS), slice_ranges(match.node)
    if leading != [(0, 1, size) for size in match[X].shape] or (start, step) != (0, 1):
        return "it does not only shorten the rows"
    matrix = Blocked.of(gather)
    if not isinstance(depth, int) or -(-depth // matrix.block_size) != matrix.scales.shape[1]:
        return "it cuts more than the last block"
    return match.copy(gather, *gather.inputs, depth=depth).output


ON_BLOCKS = (product_of_blocks, rows_of_blocks, rows_without_padding)
