"""Quantizing, dequantizing, and products of 8-bit integers."""

from typing import Any

import numpy as np

from bevel.dims import Dim, Facts, ceil_div
from bevel.graph import Array, DType, Node, TensorType, Value, present
from bevel.ops import protos
from bevel.ops.checks import axis_of, check, check_shape, check_single, common_dtype, replaced
from bevel.ops.cost import filter_cost, matrix_cost, per_output
from bevel.ops.linear import product_shape
from bevel.ops.registry import Unhandled, meaning, rule
from bevel.ops.window import convolved_shape

_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)
# This many products of two bytes, less their zero points, fit a 32-bit sum.
MOST_BYTE_PRODUCTS = (2**31 - 1) // 255**2
# A row of equal numbers gets this step, which can be divided by.
LEAST_ROW_STEP = 2.0**-100


def scale_axis(node: Node) -> int | None:
    """The axis along which a QuantizeLinear's or DequantizeLinear's scale varies, if it does."""
    x, scale = node.inputs[0], node.inputs[1]
    assert x is not None and scale is not None
    if scale.size == 1 and not node.attributes.get("block_size"):
        return None
    return axis_of(node.attributes.get("axis", 1), x.rank)


def converts_bytes(node: Node) -> bool:
    """Whether a QuantizeLinear or DequantizeLinear is between bytes and float32, without blocks."""
    x, scale = present(node.inputs)[:2]
    stored, real = (x, node.output) if node.op == "DequantizeLinear" else (node.output, x)
    return (
        stored.dtype in (np.int8, np.uint8)
        and real.dtype == scale.dtype == np.float32
        and not node.attributes.get("block_size")
    )


def has_fixed_weights(node: Node) -> bool:
    """Whether a MatMulInteger or ConvInteger is a layer: constant filters, one input zero point."""
    (x, w), x_zero, w_zero = present(node.inputs)[:2], node.input(2), node.input(3)
    return (
        w.constant is not None
        and w.size != 0
        and (node.op == "ConvInteger" or (x.rank >= 2 and w.rank == 2))
        and (x_zero is None or x_zero.size == 1)
        and (w_zero is None or (w_zero.constant is not None and w_zero.rank < 2))
    )


def _check_scale(node: Node, x: Value, scale: Value, zero_point: Value | None) -> None:
    axis, block = scale_axis(node), node.attributes.get("block_size", 0)
    check(block >= 0, f"block_size is {block}, but must not be negative")
    for value in (scale, zero_point):
        if axis is None:
            check_single(value)
        elif block:
            check_shape(value, *replaced(x.shape, axis, ceil_div(x.shape[axis], block)))
        else:
            check_shape(value, x.shape[axis])


def _stated(code: int, otherwise: DType) -> DType:
    stated = protos.dtype_from_code(code) if code else None
    return otherwise if stated is None else stated


@rule("QuantizeLinear", cost=per_output(2))
def quantize(
    x: Value, scale: Value, zero_point: Value | None = None, *, node: Node, output_dtype: int = 0
) -> TensorType:
    _check_scale(node, x, scale, zero_point)
    return TensorType(zero_point.dtype if zero_point else _stated(output_dtype, _UINT8), x.shape)


@rule("DequantizeLinear", cost=per_output(2))
def dequantize(
    x: Value, scale: Value, zero_point: Value | None = None, *, node: Node, output_dtype: int = 0
) -> TensorType:
    _check_scale(node, x, scale, zero_point)
    common_dtype(x, zero_point)
    return TensorType(_stated(output_dtype, scale.dtype), x.shape)


def _spread(node: Node, x: Array, parameter: Array | None) -> Any:
    """A scale or zero point as float32 that broadcasts to `x`."""
    if parameter is None:
        return np.float32(0)
    parameter, block = parameter.astype(np.float32), node.attributes.get("block_size", 0)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(node.attributes.get("axis", 1), x.ndim)
    if block:
        return parameter.take(np.arange(x.shape[axis]) // block, axis)
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis))


@meaning("QuantizeLinear")
def _quantize(
    x: Array, scale: Array, zero_point: Array | None = None, *, node: Node, output_dtype: int = 0
) -> Any:
    """It saturates before it narrows. NaN gives the least integer."""
    dtype = _stated(output_dtype, _UINT8) if zero_point is None else zero_point.dtype
    if "int" not in dtype.name:
        raise Unhandled
    steps = np.rint(x.astype(np.float32) / _spread(node, x, scale)) + _spread(node, x, zero_point)
    least, most = integer_range(dtype)
    return np.fmin(np.fmax(steps, least), most).astype(np.int32).astype(dtype)


def integer_range(dtype: DType) -> tuple[int, int]:
    """Also of the types narrower than a byte, which NumPy does not know."""
    bits = int(dtype.name.rpartition("int")[2])
    least = 0 if dtype.name.startswith("u") else -(1 << bits - 1)
    return least, least + (1 << bits) - 1


@meaning("DequantizeLinear")
def _dequantize(
    x: Array, scale: Array, zero_point: Array | None = None, *, node: Node, output_dtype: int = 0
) -> Any:
    y = (x.astype(np.float32) - _spread(node, x, zero_point)) * _spread(node, x, scale)
    return y.astype(_stated(output_dtype, scale.dtype))


@rule("DynamicQuantizeLinear")
def quantize_dynamically(x: Value) -> list[TensorType]:
    return [TensorType(_UINT8, x.shape), TensorType(x.dtype, ()), TensorType(_UINT8, ())]


def _check_channels(count: Dim, *values: Value | None) -> None:
    for value in values:
        if value is not None and value.rank < 2 and value.size != 1:
            check_shape(value, count)


@rule("MatMulInteger", cost=matrix_cost)
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None, *, facts: Facts
) -> TensorType:
    shape = product_shape(a, b, facts)
    _check_channels(a.shape[-2] if a.rank > 1 else 1, a_zero)
    _check_channels(b.shape[-1] if b.rank > 1 else 1, b_zero)
    return TensorType(_INT32, shape)


@rule("ConvInteger", cost=filter_cost())
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, node: Node
) -> TensorType:
    shape = convolved_shape(node, x, w, None)
    check_single(x_zero)
    _check_channels(w.shape[0], w_zero)
    return TensorType(_INT32, shape)


@rule("QLinearMatMul", cost=matrix_cost)
def quantized_matmul(*operands: Value, facts: Facts) -> TensorType:
    a, _, a_zero, b, _, b_zero, _, y_zero = operands
    return matmul_integer(a, b, a_zero, b_zero, facts=facts).with_dtype(y_zero.dtype)


@rule("QLinearConv", cost=filter_cost(3))
def quantized_conv(*operands: Value, node: Node) -> TensorType:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    for value in (x_scale, y_scale, y_zero):
        check_single(value)
    sums = conv_integer(x, w, x_zero, w_zero, node=node)
    _check_channels(w.shape[0], w_scale, *bias)
    return sums.with_dtype(y_zero.dtype)


@rule("bevel.QuantizeRows", cost=per_output(6))
def quantize_rows(x: Value, factors: Value, shifts: Value) -> list[TensorType]:
    for_rows = x.type.with_shape((*x.shape[:-1], 1))
    return [TensorType(_UINT8, x.shape), for_rows, for_rows]


@meaning("bevel.QuantizeRows")
def quantize_rows_meaning(x: Array, factors: Array, shifts: Array) -> list[Array]:
    """Codes, lows and steps: each row of `x * factors + shifts` is `low + step * code`."""
    x = x * factors + shifts
    low, high = x.min(-1, keepdims=True), x.max(-1, keepdims=True)
    step = np.maximum((high - low) / 255, np.float32(LEAST_ROW_STEP))
    return [np.fmin(np.fmax(np.rint((x - low) / step), 0), 255).astype(_UINT8), low, step]


@rule("bevel.Lookup")
def look_up(x: Value, table: Value) -> TensorType:
    return x.type.with_dtype(table.dtype)


@meaning("bevel.Lookup")
def look_up_meaning(x: Array, table: Array) -> Array:
    """`table` has an entry for each pattern of a byte's bits."""
    return np.asarray(table[x.view(np.uint8)])


@rule("bevel.ChannelSums")
def channel_sums(x: Value) -> TensorType:
    return TensorType(_INT32, (*x.shape[:2], *[1] * (x.rank - 2)))


@meaning("bevel.ChannelSums")
def channel_sums_meaning(x: Array) -> Array:
    sums: Array = x.sum(tuple(range(2, x.ndim)), _INT32, keepdims=True)
    return sums
