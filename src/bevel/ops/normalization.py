"""Normalizations."""

import math
from collections.abc import Sequence

import numpy as np

from bevel import dims
from bevel.dims import Facts
from bevel.graph import Array, Node, TensorType, Value
from bevel.ops import protos
from bevel.ops.checks import (
    MOST_AXES,
    axes_of,
    axis_of,
    check,
    check_rank,
    check_shape,
    check_stretches,
    one_of,
)
from bevel.ops.cost import per_output
from bevel.ops.registry import meaning, rule


@rule("BatchNormalization", cost=per_output(2))
def batch(
    x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, spatial: int = 1
) -> list[TensorType]:
    check_rank(x, 1, MOST_AXES)
    for statistic in (scale, bias, mean, variance):
        check_shape(statistic, *((x.shape[1:2] if spatial else x.shape[1:]) or (1,)))
    return [x.type, *[mean.type] * 4]


@rule("InstanceNormalization", cost=per_output(7))
def instance(x: Value, scale: Value, bias: Value) -> TensorType:
    check_rank(x, 3, MOST_AXES)
    check_shape(scale, x.shape[1])
    check_shape(bias, x.shape[1])
    return x.type


@rule("GroupNormalization", cost=per_output(7))
def group(
    x: Value, scale: Value, bias: Value, *, node: Node, facts: Facts, num_groups: int
) -> TensorType:
    check_rank(x, 2, MOST_AXES)
    check(num_groups > 0, f"num_groups is {num_groups}, but must be positive")
    complaint = "the channels of shape {} do not divide into {} groups"
    facts.require(dims.equal(x.shape[1] % num_groups, 0), complaint, x.shape, num_groups)
    for parameter in (scale, bias):
        check_shape(parameter, num_groups if node.version < 21 else x.shape[1])
    return x.type


@rule("LayerNormalization", cost=per_output(7))
@rule("RMSNormalization", cost=per_output(4))
def layer(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    node: Node,
    axis: int = -1,
    stash_type: int = 1,
) -> list[TensorType]:
    axis = axis_of(axis, x.rank)
    check_stretches(scale, x.shape)
    check_stretches(bias, x.shape)
    statistic = TensorType(
        protos.dtype_from_code(stash_type), (*x.shape[:axis], *[1] * (x.rank - axis))
    )
    dtype = scale.dtype if scale is not None and node.op == "RMSNormalization" else x.dtype
    return [TensorType(dtype, x.shape), statistic, statistic]


@meaning("LayerNormalization", "RMSNormalization")
def _layer(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    node: Node,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> list[Array]:
    """The sums are of float64, so that a constant row comes out as zeros."""
    axes, y = tuple(range(axis_of(axis, x.ndim), x.ndim)), x.astype(np.float64)
    count = math.prod(x.shape[axis:])
    mean = y.sum(axes, keepdims=True) / count
    y = y - mean if node.op == "LayerNormalization" else y
    inverse = 1 / np.sqrt((y * y).sum(axes, keepdims=True) / count + epsilon)
    y = y * inverse * (1 if scale is None else scale) + (0 if bias is None else bias)
    dtype = scale.dtype if scale is not None and node.op == "RMSNormalization" else x.dtype
    return [y.astype(dtype), mean.astype(np.float32), inverse.astype(np.float32)]


@rule("LpNormalization")
def lp(x: Value, *, axis: int = -1, p: int = 2) -> TensorType:
    axis_of(axis, x.rank)
    one_of("p", p, 1, 2)
    return x.type


@rule("MeanVarianceNormalization")
def mean_variance(x: Value, *, axes: Sequence[int] = (0, 2, 3)) -> TensorType:
    axes_of(axes, x.rank)
    return x.type


@rule("LRN")
def local_response(x: Value, *, size: int) -> TensorType:
    check_rank(x, 3, MOST_AXES)
    check(size > 0, f"size is {size}, but must be positive")
    return x.type
