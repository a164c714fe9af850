"""MatMulNBits and GatherBlockQuantized, as Bevel's own operators on a constant matrix.

Any other form is dequantized by ONNX's operators, to float32.
"""

import numpy as np

from bevel.graph import Node, Value, present
from bevel.ops.blocks import Blocked, unpacked
from bevel.ops.microsoft_blocks import Product, Table, is_in_order, is_omitted
from bevel.passes.lower.registry import lowering
from bevel.passes.quantized.blocks import block_gather, block_matmul, blocked
from bevel.passes.quantized.scaling import arithmetic, as_float
from bevel.passes.rewrite import Patch


def _are_constant(*values: Value | None) -> bool:
    return all(value.constant is not None for value in present(values))


def _unpacked(patch: Patch, x: Value, bits: int, count: int) -> Value:
    """As floats: the first `count` numbers in each row, if `x` is bytes."""
    if x.dtype != np.uint8:
        return as_float(patch, x)
    if x.constant is not None:
        return as_float(patch, patch.constant(unpacked(x.constant, bits, count)))
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    moved = patch.add("BitShift", patch.reshape(x, (*x.shape, 1)), shifts, direction="RIGHT")
    numbers = patch.add("BitwiseAnd", moved, (1 << bits) - 1)
    numbers = patch.reshape(numbers, (*x.shape[:-1], x.shape[-1] * len(shifts)))
    return as_float(patch, patch.add("Slice", numbers, [0], [count], [-1]))


def _dequantized(
    patch: Patch, codes: Value, scales: Value, zeros: Value | float, blocks: Value, axis: int
) -> Value:
    """All are floats. `blocks` has the block of each position along `axis`."""

    def spread(x: Value) -> Value:
        if x.constant is None or blocks.constant is None:
            return patch.add("Gather", x, blocks, axis=axis)
        return patch.constant(x.constant.take(blocks.constant, axis))

    zero = spread(zeros) if isinstance(zeros, Value) else patch.constant(zeros, np.float32)
    return arithmetic(patch, "Mul", arithmetic(patch, "Sub", codes, zero), spread(scales))


@lowering("com.microsoft.MatMulNBits")
def matmul_nbits(
    patch: Patch,
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    node: Node,
) -> Value:
    product = Product.of(node)
    if is_omitted(codes):
        return patch.add("Expand", bias or np.zeros((), x.dtype), node.output.shape)
    if _are_constant(codes, scales, zeros, groups):
        matrix = product.matrix(codes.contents, scales.contents, zeros.contents if zeros else None)
        y = _by_constant(patch, x, matrix, groups, product)
    else:
        y = None
    y = y or patch.add("MatMul", x, _float_weights(patch, codes, scales, zeros, groups, product))
    return patch.add("Add", y, bias) if bias else y


def _by_constant(
    patch: Patch, x: Value, matrix: Blocked, groups: Value | None, product: Product
) -> Value | None:
    if groups is None or is_in_order(groups.contents, product):
        return block_matmul(patch, x, matrix, rounds=product.rounds)
    # GPTQ's reordering leaves blocks of the usual size, so sorting the depth brings them together.
    order = np.argsort(groups.contents[: product.depth], kind="stable")
    if not is_in_order(groups.contents[order], product):
        return None
    codes = unpacked(matrix.codes, matrix.bits, matrix.depth)[:, order]
    matrix = blocked(codes, matrix.scales, matrix.zeros, matrix.bits, matrix.block_size)
    return block_matmul(patch, patch.add("Gather", x, order, axis=-1), matrix)


def _float_weights(
    patch: Patch,
    codes: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    product: Product,
) -> Value:
    depth, columns, bits, block_size, _ = product

    def rows(value: Value, count: int) -> Value:
        return _unpacked(patch, patch.reshape(value, (columns, value.size // columns)), bits, count)

    if groups is None:
        blocks = patch.constant(np.arange(depth) // block_size)
    else:
        blocks = patch.add("Slice", groups, [0], [depth])
    zero = rows(zeros, product.blocks) if zeros else 1 << bits - 1
    weights = _dequantized(patch, rows(codes, depth), rows(scales, product.blocks), zero, blocks, 1)
    return patch.transpose(weights, (1, 0))


@lowering("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    patch: Patch,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    node: Node,
) -> Value:
    table = Table.of(node)
    is_by_rows = (data.rank, table.gather_axis, table.quantize_axis) == (2, 0, 1)
    is_fixed = _are_constant(data, scales, zeros) and data.size != 0
    if is_by_rows and is_fixed and "int" in data.dtype.name:
        return block_gather(patch, indices, _matrix(data, scales, zeros, table))
    axis, length = table.quantize_axis, table.shape[table.quantize_axis]
    middle = 1 << table.bits - 1 if data.dtype == np.uint8 else 0
    reals = _dequantized(
        patch,
        _unpacked(patch, data, table.bits, length),
        scales,
        _unpacked(patch, zeros, table.bits, table.blocks) if zeros else middle,
        patch.constant(np.arange(length) // table.block_size),
        axis,
    )
    return _gathered_or_zero(patch, reals, patch.cast(indices, np.int64), table.gather_axis)


def _matrix(data: Value, scales: Value, zeros: Value | None, table: Table) -> Blocked:
    block_size, points = table.block_size, zeros.contents if zeros else None
    if data.dtype != np.uint8:
        points = np.zeros(scales.contents.shape, data.dtype) if points is None else points
        return blocked(data.contents, scales.contents, points, table.bits, block_size)
    points = None if points is None else unpacked(points, table.bits, table.blocks)
    return Blocked(data.contents, scales.contents, points, table.bits, block_size, table.shape[1])


def _gathered_or_zero(patch: Patch, x: Value, indices: Value, axis: int) -> Value:
    size = x.shape[axis]
    inside = patch.add(
        "And",
        patch.add("GreaterOrEqual", indices, patch.dims(-size)),
        patch.add("Less", indices, patch.dims(size)),
    )
    taken = patch.add("Gather", x, patch.add("Where", inside, indices, 0), axis=axis)
    inside = patch.reshape(inside, (*indices.shape, *[1] * (x.rank - 1 - axis)))
    return patch.add("Where", inside, taken, 0.0)
