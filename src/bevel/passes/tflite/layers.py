"""Matrix products, reductions and normalizations."""

from collections.abc import Sequence

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Node, Quantization, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.dynamic_range import dynamic_product, is_dynamic_range
from bevel.passes.tflite.movement import checked_reshape

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}


def real_bias(b: Builder, bias: Value | None, x: Value, weights: Value) -> Value | None:
    """An integer bias has the scale of the products that it joins, whatever its tensor says."""
    if bias is None or bias.dtype.kind == "f" or not {x, weights} <= b.quantizations.keys():
        return bias and b.flat(b.real(bias))
    scales = np.float32(b.quantizations[x].scales[0]) * np.array(
        b.quantizations[weights].scales, np.float32
    )
    axis = 0 if len(scales) > 1 else None
    return b.dequantized(
        b.flat(bias), Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)
    )


@lowers("FULLY_CONNECTED")
def fully_connected(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    keep_num_dims: bool = False,
    weights_format: str = "DEFAULT",
) -> Value:
    if weights_format != "DEFAULT":
        raise BevelError(f"its weights format {weights_format} is not supported")
    weights = b.signed(weights, x)
    bias = real_bias(b, bias, x, weights)
    rows = x if keep_num_dims else _as_rows(b, x, weights)
    if x in b.quantizations:
        b.quantizations[rows] = b.quantizations[x]
    y = _product(b, rows, b.transposed(weights, (1, 0)))
    return b.result(y if bias is None else b.add("Add", y, bias))


def _as_rows(b: Builder, x: Value, weights: Value) -> Value:
    _, depth = weights.shape
    if x.rank and x.shape[-1] == depth:
        return x if x.rank == 2 else b.add("Flatten", x, axis=x.rank - 1)
    if isinstance(depth, int):
        return checked_reshape(b, x, [-1, depth])
    return b.add("Reshape", x, b.add("Concat", [-1], b.length(weights, 1), axis=0))


@lowers("BATCH_MATMUL")
def batch_matmul(
    b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False
) -> Value:
    def factor(v: Value, is_adjoint: bool) -> Value:
        return b.transposed(v, (*range(v.rank - 2), v.rank - 1, v.rank - 2)) if is_adjoint else v

    x, y = factor(x, adj_x), factor(y, adj_y)
    if b.node.output.dtype == np.int32:
        # These are the sums of the stored integers, whatever the tensors' scales say.
        return b.add("MatMul", b.cast(x, np.int32), b.cast(y, np.int32))
    return b.result(_product(b, x, y))


def _product(b: Builder, x: Value, y: Value) -> Value:
    if x.rank >= y.rank == 2 and is_dynamic_range(b, x, y, 1):
        return dynamic_product(b, x, [-1], y, 1, lambda rows: b.add("MatMulInteger", rows, y))
    return b.add("MatMul", b.real(x), b.real(y))


@lowers(*_REDUCTIONS, on_reals=True)
def reduction(b: Builder, x: Value, axes: Value, *, node: Node, keep_dims: bool = False) -> Value:
    if x.rank == 0:
        return x
    chosen = sorted({range(x.rank)[axis] for axis in b.integers(axes)})
    attributes = {"keepdims": int(keep_dims), "noop_with_empty_axes": 1}
    y = b.add(_REDUCTIONS[node.op_type], _at_least_32_bits(b, x), chosen, **attributes)
    return b.add("Greater", y, np.int32(0)) if x.dtype == bool else b.cast(y, x.dtype)


def _at_least_32_bits(b: Builder, x: Value) -> Value:
    return b.cast(x, np.int32) if x.dtype.kind in "biu" and x.dtype.itemsize < 4 else x


@lowers("ARG_MAX", "ARG_MIN")
def extreme_index(b: Builder, x: Value, axis: Value, *, node: Node) -> Value:
    op = "ArgMax" if node.op_type == "ARG_MAX" else "ArgMin"
    x = b.cast(x, np.int32) if x.dtype == bool else x
    index = b.add(op, x, axis=b.integers(axis)[0], keepdims=0)
    return b.cast(index, node.output.dtype)


@lowers("TOPK_V2")
def top_k(b: Builder, x: Value, k: Value, *, node: Node) -> list[Value]:
    values, indices = b.add_many("TopK", 2, x, b.vector(k), axis=-1)
    declared = node.outputs[1]
    return [values, b.cast(indices, declared.dtype) if declared else indices]


@lowers("CUMSUM", on_reals=True)
def cumulative_sum(
    b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    axis = b.add("Reshape", axis, [])
    return b.add("CumSum", x, axis, exclusive=int(exclusive), reverse=int(reverse))


@lowers("SOFTMAX", on_reals=True)
def softmax(b: Builder, x: Value, *, beta: float = 0.0) -> Value:
    return b.add("Softmax", x if beta == 1 else b.add("Mul", x, b.like(x, beta)), axis=-1)


@lowers("LOG_SOFTMAX", on_reals=True)
def log_softmax(b: Builder, x: Value) -> Value:
    return b.add("LogSoftmax", x, axis=-1)


@lowers("L2_NORMALIZATION", on_reals=True)
def l2_normalization(b: Builder, x: Value) -> Value:
    norm = b.add("Sqrt", b.add("ReduceSum", b.add("Mul", x, x), [-1]))
    return b.add("Div", x, b.add("Max", norm, b.like(x, 1e-6)))


@lowers("LOCAL_RESPONSE_NORMALIZATION", on_reals=True)
def local_response_normalization(
    b: Builder, x: Value, *, radius: int = 0, bias: float = 0, alpha: float = 0, beta: float = 0
) -> Value:
    size = 2 * radius + 1
    x = b.transposed(x, (0, 3, 1, 2))
    y = b.add("LRN", x, size=size, alpha=float(alpha * size), beta=float(beta), bias=float(bias))
    return b.transposed(y, (0, 2, 3, 1))


def divided_by_rms(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean_square = b.add("ReduceMean", b.add("Mul", x, x), list(axes))
    return b.add("Div", x, b.add("Sqrt", b.add("Add", mean_square, np.float32(epsilon))))


def standardized(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return divided_by_rms(b, b.add("Sub", x, b.add("ReduceMean", x, list(axes))), axes, epsilon)


@lowers("circle.INSTANCE_NORM", on_reals=True)
def instance_norm(b: Builder, x: Value, gamma: Value, beta: Value, *, epsilon: float = 0) -> Value:
    """Channels are last at rank 4, but second at rank 3."""
    if x.rank not in (3, 4):
        raise BevelError(f"its input must have rank 3 or 4, not {x.rank}")
    axes, shape = ((1, 2), [-1]) if x.rank == 4 else ((2,), [-1, 1])
    gamma, beta = (b.add("Reshape", v, shape) for v in (gamma, beta))
    return b.add("Add", b.add("Mul", standardized(b, x, axes, epsilon), gamma), beta)


@lowers("circle.RMS_NORM", on_reals=True)
def rms_norm(
    b: Builder, x: Value, gamma: Value, beta: Value | None = None, *, epsilon: float = 0
) -> Value:
    y = b.add("Mul", divided_by_rms(b, x, [-1], epsilon), gamma)
    return y if beta is None else b.add("Add", y, beta)
