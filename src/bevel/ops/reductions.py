"""Operators that work along axes: reductions, running sums, softmax and top-k."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bevel import dims
from bevel.dims import Facts
from bevel.graph import Array, Node, Shape, TensorType, Value, present
from bevel.ops.checks import axis_of, check, check_single, numbers, replaced, single
from bevel.ops.cost import per_input, per_output
from bevel.ops.registry import Unhandled, meaning, rule

_INT64 = np.dtype(np.int64)


def reduced_axes(node: Node) -> tuple[int, ...]:
    """The axes that a reduction, ArgMax or ArgMin takes away: ascending, and possibly none."""
    return _axes(node, present(node.inputs)[0].rank, node.input(1))


def _axes(node: Node, rank: int, given: Any) -> tuple[int, ...]:
    if node.op in ("ArgMax", "ArgMin"):
        return (axis_of(node.attributes.get("axis", 0), rank),)
    axes = numbers(node.attributes.get("axes", ()) if given is None else given)
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        return tuple(range(rank))
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def _reduced(shape: Shape, axes: Sequence[int], keepdims: int) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


@rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", cost=per_input())
@rule("ReduceL1", "ReduceL2", "ReduceSumSquare", cost=per_input())
@rule("ReduceLogSum", "ReduceLogSumExp", cost=per_input())
def reduce(x: Value, *_: Value | None, node: Node, keepdims: int = 1) -> TensorType:
    return TensorType(x.dtype, _reduced(x.shape, reduced_axes(node), keepdims))


@rule("ArgMax", "ArgMin", cost=per_input())
def arg_extreme(x: Value, *, node: Node, facts: Facts, keepdims: int = 1) -> TensorType:
    [axis] = reduced_axes(node)
    facts.require(dims.less(0, x.shape[axis]), "axis {} of shape {} is empty", axis, x.shape)
    return TensorType(_INT64, _reduced(x.shape, [axis], keepdims))


@rule("Softmax", "LogSoftmax", "Hardmax", cost=per_output(4))
def softmax(x: Value, *, node: Node, axis: int | None = None) -> TensorType:
    axis_of((1 if node.version < 13 else -1) if axis is None else axis, x.rank)
    return TensorType(x.dtype, x.shape)


@rule("CumSum", "CumProd", cost=per_input())
def running(x: Value, along: Value, *, facts: Facts) -> TensorType:
    axis_of(facts.concrete(single(along)), x.rank)
    return TensorType(x.dtype, x.shape)


@rule("TopK", cost=per_input())
def top_k(
    x: Value, given: Value | None = None, *, facts: Facts, axis: int = -1, k: int = 0
) -> list[TensorType]:
    check_single(given)
    axis, count = axis_of(axis, x.rank), k if given is None else single(given)
    for side in (dims.less_equal(0, count), dims.less_equal(count, x.shape[axis])):
        facts.require(side, "cannot take {} from axis {} of shape {}", count, axis, x.shape)
    shape = replaced(x.shape, axis, count)
    return [x.type.with_shape(shape), TensorType(_INT64, shape)]


_REDUCERS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceMean": np.mean,
}


@meaning(*_REDUCERS)
def _reduce(x: Array, given: Array | None = None, *, node: Node, keepdims: int = 1) -> Any:
    if x.dtype.kind not in ("f" if node.op == "ReduceMean" else "biuf"):
        raise Unhandled
    options: dict[str, Any] = {"axis": _axes(node, x.ndim, given), "keepdims": bool(keepdims)}
    if node.op in ("ReduceMax", "ReduceMin"):
        options["initial"] = _extremes(x)[node.op == "ReduceMin"]
    elif node.op == "ReduceMean" and not x.size:
        return np.sum(x, **options).astype(x.dtype)
    wide = x.astype(np.float32) if x.dtype == np.float16 else x
    return np.asarray(_REDUCERS[node.op](wide, **options)).astype(x.dtype)


def _extremes(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype == bool else (-np.inf, np.inf)


@meaning("ArgMax", "ArgMin")
def _arg_extreme(
    x: Array, *, node: Node, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Any:
    """NaN is passed over."""
    hits = x == (np.fmax if node.op == "ArgMax" else np.fmin).reduce(x, axis, keepdims=True)
    if select_last_index:
        return x.shape[axis] - 1 - np.flip(hits, axis).argmax(axis, keepdims=bool(keepdims))
    return hits.argmax(axis, keepdims=bool(keepdims))


@meaning("TopK")
def _top_k(
    x: Array, given: Array | None = None, *, axis: int = -1, k: int = 0, largest: int = 1
) -> list[Array]:
    """NaN ranks above every number, and the first of equals ranks highest."""
    count = k if given is None else given.item()
    check(0 <= count <= x.shape[axis], f"cannot take {count} from axis {axis} of shape {x.shape}")
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)
    else:
        order = x.argsort(axis, "stable")
    kept = order.take(np.arange(count), axis)
    return [np.take_along_axis(x, kept, axis), kept]


@meaning("Softmax", "LogSoftmax")
def _softmax(x: Array, *, node: Node, axis: int | None = None) -> Any:
    """Before opset 13, all axes from `axis` on count as one."""
    first = axis_of((1 if node.version < 13 else -1) if axis is None else axis, x.ndim)
    axes = tuple(range(first, x.ndim)) if node.version < 13 else (first,)
    wide = x if x.dtype == np.float64 else x.astype(np.float32)
    shifted = wide - wide.max(axes, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    if node.op == "Softmax":
        return (powers / powers.sum(axes, keepdims=True)).astype(x.dtype)
    # The peak's own 1 would round away the rest of the sum, and with it a tiny logarithm.
    is_peak = shifted == 0
    others = np.where(is_peak, 0, powers).sum(axes, keepdims=True)
    ties = is_peak.sum(axes, wide.dtype, keepdims=True) - 1
    return (shifted - np.log1p(others + ties)).astype(x.dtype)
