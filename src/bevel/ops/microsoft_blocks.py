"""MatMulNBits and GatherBlockQuantized, as ONNX Runtime defines them.

ONNX has no schemas for these, so the rules check all that a schema would.
"""

from typing import NamedTuple

import numpy as np

from bevel.dims import Facts
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Node, TensorType, Value, present
from bevel.ops.blocks import LEAST_BLOCK, Blocked, rounded, unpacked
from bevel.ops.checks import (
    MOST_AXES,
    axis_of,
    check,
    check_rank,
    check_shape,
    common_dtype,
    one_of,
    replaced,
)
from bevel.ops.cost import matrix_cost, per_output
from bevel.ops.registry import meaning, rule

_FLOATS = ("float32", "float16", "bfloat16")
_SMALL_FLOATS = (
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn",
)  # fmt: skip
_INT8_LEVEL = 4


class Product(NamedTuple):
    """A MatMulNBits's attributes. It `rounds` its input to bytes if the file allows that."""

    depth: int
    columns: int
    bits: int
    block_size: int
    rounds: bool

    @staticmethod
    def of(node: Node) -> "Product":
        depth, columns, block_size = (_integer(node, name) for name in ("K", "N", "block_size"))
        rounds = _integer(node, "accuracy_level", 0) == _INT8_LEVEL
        return Product(depth, columns, _integer(node, "bits", 4), block_size, rounds)

    @property
    def blocks(self) -> int:
        return -(-self.depth // self.block_size)

    def matrix(self, codes: Array, scales: Array, zeros: Array | None) -> Blocked:
        if zeros is not None:
            zeros = zeros.reshape(self.columns, -1)
            is_packed = zeros.dtype == np.uint8
            zeros = unpacked(zeros, self.bits, self.blocks) if is_packed else _floats(zeros)
        codes, scales = codes.reshape(self.columns, -1), _floats(scales).reshape(self.columns, -1)
        return Blocked(codes, scales, zeros, self.bits, self.block_size, self.depth)


class Table(NamedTuple):
    """A GatherBlockQuantized's data. A byte of it holds `per_byte` numbers of the last axis."""

    shape: tuple[int, ...]
    gather_axis: int
    quantize_axis: int
    block_size: int
    bits: int
    per_byte: int

    @staticmethod
    def of(node: Node) -> "Table":
        data, bits = present(node.inputs)[0], _integer(node, "bits", 4)
        check_rank(data, 1, MOST_AXES)
        one_of("bits", bits, *((4,) if "int4" in data.dtype.name else (2, 4, 8)))
        per_byte = 8 // bits if data.dtype == np.uint8 else 1
        *leading, last = map(node.graph.facts.concrete, data.shape)
        shape = (*leading, last * per_byte)
        gather_axis = axis_of(_integer(node, "gather_axis", 0), data.rank)
        axis = axis_of(_integer(node, "quantize_axis", 1), data.rank)
        block_size = _integer(node, "block_size", 128)
        if block_size == 0 and data.dtype.name in _SMALL_FLOATS:
            block_size = max(shape[axis], 1)
        else:
            _check_block_size(block_size)
        return Table(shape, gather_axis, axis, block_size, bits, per_byte)

    @property
    def blocks(self) -> int:
        return -(-self.shape[self.quantize_axis] // self.block_size)


def _integer(node: Node, name: str, default: int | None = None) -> int:
    value = node.attributes.get(name, default)
    check(value is not None, f"it needs the attribute {quoted(name)}")
    if not isinstance(value, int):
        raise BevelError(f"attribute {quoted(name)} must be an integer")
    return value


def _floats(array: Array) -> Array:
    return array.astype(np.float32, copy=False)


def _check_block_size(size: int) -> None:
    complaint = f"block_size is {size}, but must be a power of two and at least {LEAST_BLOCK}"
    check(size >= LEAST_BLOCK and size & size - 1 == 0, complaint)


def _operands(node: Node, required: int, most: int) -> list[Value]:
    given = present(node.inputs[:required])
    check(
        len(given) == required and len(node.inputs) <= most, f"it takes {required} to {most} inputs"
    )
    return given


def _check_dtype(value: Value | None, *allowed: str) -> None:
    if value is not None and value.dtype.name not in allowed:
        choices = ", ".join(allowed)
        raise BevelError(f"{quoted(value.name)} is {value.dtype.name}, but must be: {choices}")


def _check_rows(value: Value | None, *shape: int) -> None:
    """Older quantizers wrote scales and zero points flat."""
    if value is not None:
        check_shape(value, *([int(np.prod(shape))] if value.rank == 1 else shape))


def _check_groups(groups: Value, product: Product) -> None:
    if groups.shape != (product.blocks * product.block_size,):
        check_shape(groups, product.depth)
    if (blocks := groups.constant) is not None:
        complaint = f"{quoted(groups.name)} has a block that is out of range for {product.blocks}"
        check(bool(((blocks >= 0) & (blocks < product.blocks)).all()), complaint)


@rule("com.microsoft.MatMulNBits", cost=matrix_cost)
def matmul_nbits(*_: Value | None, node: Node, facts: Facts) -> TensorType:
    x, codes, scales = _operands(node, 3, 6)
    zeros, groups, bias = (node.input(port) for port in (3, 4, 5))
    depth, columns, bits, block_size, _rounds = product = Product.of(node)
    one_of("bits", bits, 2, 4, 8)
    _check_block_size(block_size)
    check(depth > 0 and columns > 0, "K and N must be positive")
    check(not node.attributes.get("weight_prepacked"), "its weights are laid out for CUDA")
    _check_dtype(x, *_FLOATS)
    _check_dtype(codes, "uint8")
    _check_dtype(zeros, "uint8", x.dtype.name)
    _check_dtype(groups, "int32")
    common_dtype(x, scales, bias)
    check_rank(x, 1, MOST_AXES)
    facts.same(x.shape[-1], depth, "{} has shape {}, but K is {}", quoted(x.name), x.shape, depth)
    check_shape(bias, columns)
    if not is_omitted(codes):
        blocks = product.blocks
        check_shape(codes, columns, blocks, block_size * bits // 8)
        _check_rows(scales, columns, blocks)
        is_packed = zeros is not None and zeros.dtype == np.uint8
        _check_rows(zeros, columns, -(-blocks * bits // 8) if is_packed else blocks)
        if groups is not None:
            _check_groups(groups, product)
    return x.type.with_shape((*x.shape[:-1], columns))


def is_omitted(codes: Value) -> bool:
    """Empty weights stand for zeros."""
    return any(codes.graph.facts.concrete(dim) == 0 for dim in codes.shape)


@meaning("com.microsoft.MatMulNBits")
def matmul_nbits_meaning(
    x: Array,
    codes: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    node: Node,
) -> Array:
    """`groups` gives the block of each depth, where that is not simply the one that it lies in."""
    product, inputs = Product.of(node), _floats(x)
    y = np.zeros((*x.shape[:-1], product.columns), np.float32)
    if codes.size:
        matrix = product.matrix(codes, scales, zeros)
        if groups is not None and not is_in_order(groups, product):
            zeros = None if matrix.zeros is None else matrix.zeros[:, groups]
            matrix = matrix._replace(scales=matrix.scales[:, groups], zeros=zeros, block_size=1)
        elif product.rounds:
            inputs = rounded(inputs, product.block_size)
        y = inputs @ matrix.dequantized().T
    return np.asarray(y if bias is None else y + _floats(bias)).astype(x.dtype)


def is_in_order(groups: Array, product: Product) -> bool:
    return np.array_equal(groups[: product.depth], np.arange(product.depth) // product.block_size)


@rule("com.microsoft.GatherBlockQuantized", cost=per_output(2))
def gather_block_quantized(*_: Value | None, node: Node) -> TensorType:
    (data, indices, scales), zeros = _operands(node, 3, 4), node.input(3)
    _check_dtype(data, "uint8", "int4", "uint4", *_SMALL_FLOATS)
    _check_dtype(indices, "int32", "int64")
    _check_dtype(scales, *_FLOATS)
    common_dtype(data, zeros)
    table = Table.of(node)
    axis, shape = table.quantize_axis, table.shape
    if data.dtype == np.uint8:
        is_by_rows = table.gather_axis == 0 and 0 < axis == data.rank - 1
        check(is_by_rows, "uint8 data must be gathered on its first axis and quantized on its last")
    wanted = replaced(shape, axis, table.blocks)
    if data.dtype.name in _SMALL_FLOATS:
        check(zeros is None, f"{data.dtype.name} data cannot have zero points")
        check_rank(scales, data.rank)
        wanted = tuple(1 if a != axis and scales.shape[a] == 1 else n for a, n in enumerate(wanted))
    check_shape(scales, *wanted)
    check_shape(zeros, *replaced(shape, axis, -(-table.blocks // table.per_byte)))
    return TensorType(scales.dtype, replaced(shape, table.gather_axis, *indices.shape))


@meaning("com.microsoft.GatherBlockQuantized")
def gather_block_quantized_meaning(
    data: Array, indices: Array, scales: Array, zeros: Array | None = None, *, node: Node
) -> Array:
    """An index out of range gives zeros."""
    table, middle = Table.of(node), 0
    if data.dtype == np.uint8:
        data = unpacked(data, table.bits, data.shape[-1] * table.per_byte)
        zeros = None if zeros is None else unpacked(zeros, table.bits, scales.shape[-1])
        middle = 1 << table.bits - 1
    axis, size = table.gather_axis, data.shape[table.gather_axis]
    blocks = np.arange(data.shape[table.quantize_axis]) // table.block_size
    inside = (indices >= -size) & (indices < size)

    def taken(array: Array, *, by_block: bool = True) -> Array:
        array = array.take(blocks, table.quantize_axis) if by_block else array
        return _floats(np.broadcast_to(array, data.shape).take(np.where(inside, indices, 0), axis))

    y = (taken(data, by_block=False) - (middle if zeros is None else taken(zeros))) * taken(scales)
    inside = np.reshape(inside, (*indices.shape, *[1] * (data.ndim - 1 - axis)))
    return np.where(inside, y, 0).astype(scales.dtype)
