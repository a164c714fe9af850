"""Normalizations, as LayerNormalization or RMSNormalization of the last axis, or as arithmetic."""

from collections.abc import Sequence

import numpy as np

from bevel.dims import Dim, Expr, Facts, equal, exact_quotient, product
from bevel.graph import Node, Value, present
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import RESHAPES, Patch, Replacement, source


def normalize(patch: Patch, op: str, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """`op`, unscaled, over any axes. They are moved to the end and joined, and then put back."""
    if x.dtype != np.float32:
        x = patch.add("Sub", x, patch.add("ReduceMean", x, list(axes))) if "Layer" in op else x
        spread = patch.add("ReduceMean", patch.add("Mul", x, x), list(axes))
        return patch.add("Div", x, patch.add("Sqrt", patch.add("Add", spread, epsilon)))
    order = [axis for axis in range(x.rank) if axis not in axes] + sorted(axes)
    moved = patch.transpose(x, order)
    outer, width = moved.shape[: x.rank - len(axes)], product(x.shape[axis] for axis in axes)
    if isinstance(width, Expr):
        ones = patch.add("Expand", np.ones((), x.dtype), [width])
    else:
        ones = patch.constant(np.broadcast_to(np.ones((), x.dtype), width))
    rows = patch.add(op, patch.reshape(moved, (*outer, width)), ones, axis=-1, epsilon=epsilon)
    return patch.transpose(patch.reshape(rows, moved.shape), np.argsort(order))


def _per_channel(patch: Patch, vector: Value, x: Value) -> Value:
    return patch.reshape(
        patch.cast(vector, x.dtype), (*vector.shape, *[1] * (x.rank - 1 - vector.rank))
    )


def _scaled(patch: Patch, x: Value, scale: Value, bias: Value) -> Value:
    scaled = patch.add("Mul", x, _per_channel(patch, scale, x))
    return patch.add("Add", scaled, _per_channel(patch, bias, x))


def _moments(patch: Patch, x: Value, axes: Sequence[int], keepdims: int) -> tuple[Value, Value]:
    mean = patch.add("ReduceMean", x, list(axes))
    centred = patch.add("Sub", x, mean)
    squares = patch.add("Mul", centred, centred)
    variance = patch.add("ReduceMean", squares, list(axes), keepdims=keepdims)
    return patch.reshape(mean, variance.shape), variance


@lowering("LayerNormalization", "RMSNormalization")
def layer_normalization(
    patch: Patch,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    node: Node,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Replacement:
    axes = range(axis % x.rank, x.rank)
    shapes = [tuple(map(patch.graph.facts.resolve, v.shape)) for v in present([x, scale, bias])]
    is_plain = all(shape == shapes[0][-1:] for shape in shapes[1:])
    wants_statistics = bool(present(node.outputs[1:]))
    if (
        len(axes) == 1
        and is_plain
        and scale.dtype == x.dtype == np.float32
        and not wants_statistics
    ):
        return None
    y = patch.add(
        "Mul", patch.cast(normalize(patch, node.op, x, axes, epsilon), scale.dtype), scale
    )
    y = y if bias is None else patch.add("Add", y, bias)
    if not wants_statistics:
        return y
    mean, variance = _moments(patch, x, axes, keepdims=1)
    inverse = patch.add("Reciprocal", patch.add("Sqrt", patch.add("Add", variance, epsilon)))
    return [y, patch.cast(mean, np.float32), patch.cast(inverse, np.float32)]


@lowering("BatchNormalization")
def batch_normalization(
    patch: Patch,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    node: Node,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Replacement:
    if not training_mode and present(node.outputs[1:]):
        return None
    running = []
    if training_mode:
        stored = (mean, variance)
        mean, variance = _moments(patch, x, [0, *range(2, x.rank)], keepdims=0)
        for old, new in zip(stored, (mean, variance), strict=True):
            step = patch.add("Mul", patch.cast(new, old.dtype), 1 - momentum)
            running.append(patch.add("Add", patch.add("Mul", old, momentum), step))
    scale, bias, mean, variance = (patch.cast(v, x.dtype) for v in (scale, bias, mean, variance))
    factor = patch.add("Div", scale, patch.add("Sqrt", patch.add("Add", variance, epsilon)))
    shift = patch.add("Sub", bias, patch.add("Mul", mean, factor))
    return [_scaled(patch, x, factor, shift), *running]


def _by_groups(
    patch: Patch, x: Value, groups: Dim, scale: Value, bias: Value, epsilon: float
) -> Value:
    """`scale` and `bias` are for each channel or each group.

    No reshape joins channels to pixels, so an image that lies channels-last is never copied.
    """
    batch, channels, *space = map(patch.graph.facts.resolve, x.shape)
    size, ones = 1 if channels == groups else channels // groups, [1] * len(space)

    def per_channel(v: Value, rows: Dim) -> Value:
        if size != 1 and patch.graph.facts.resolve(v.shape[min(v.rank - 1, 1)]) != channels:
            v = patch.add("Expand", patch.reshape(v, (rows, groups, 1)), (rows, groups, size))
        return patch.reshape(v, (rows, channels, *ones))

    def average(v: Value) -> Value:
        v = patch.add("ReduceMean", v, list(range(2, x.rank))) if space else v
        if size != 1:
            v = patch.add("ReduceMean", patch.reshape(v, (batch, groups, size)), [2])
        return per_channel(v, batch)

    mean = average(x)
    # Spelled apart from the one below, so that each joins its reader and neither is stored.
    deviation = patch.add("Sub", mean, x)
    variance = patch.add("Add", average(patch.add("Mul", deviation, deviation)), epsilon)
    factor = patch.add("Div", per_channel(scale, 1), patch.add("Sqrt", variance))
    scaled = patch.add("Mul", patch.add("Sub", x, mean), factor)
    return patch.add("Add", scaled, per_channel(bias, 1))


@lowering("InstanceNormalization")
def instance_normalization(
    patch: Patch, x: Value, scale: Value, bias: Value, *, facts: Facts, epsilon: float = 1e-5
) -> Value:
    """PyTorch writes a group normalization as this, with each group reshaped into one channel."""
    batch, groups = map(facts.resolve, x.shape[:2])
    image = source(x, RESHAPES)
    if (
        image is None
        or image.rank < 3
        or facts.resolve(image.shape[0]) != batch
        or groups == 0
        or exact_quotient(facts.resolve(image.shape[1]), groups) is None
    ):
        image = x
    return patch.reshape(_by_groups(patch, image, groups, scale, bias, epsilon), x.shape)


@lowering("GroupNormalization")
def group_normalization(
    patch: Patch,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    facts: Facts,
    num_groups: int,
    epsilon: float = 1e-5,
) -> Value:
    channels = x.shape[1]
    facts.require(
        equal(channels % num_groups, 0), "{} channels are not {} groups", channels, num_groups
    )
    return _by_groups(patch, x, num_groups, scale, bias, epsilon)


@lowering("MeanVarianceNormalization")
def mean_variance_normalization(
    patch: Patch, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    mean, variance = _moments(patch, x, axes or range(x.rank), keepdims=1)
    deviation = patch.add("Add", patch.add("Sqrt", variance), epsilon)
    return patch.add("Div", patch.add("Sub", x, mean), deviation)


@lowering("LpNormalization")
def lp_normalization(patch: Patch, x: Value, *, axis: int = -1, p: int = 2) -> Value | None:
    if p not in (1, 2):
        return None
    norm = patch.add(f"ReduceL{p}", x, [axis])
    return patch.add("Where", patch.add("Equal", norm, 0), 0, patch.add("Div", x, norm))


@lowering("LRN")
def local_response_normalization(
    patch: Patch, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    batch, channels, *space = x.shape
    squares = patch.reshape(patch.add("Mul", x, x), (batch, 1, channels, product(space)))
    mean = patch.add(
        "AveragePool",
        squares,
        kernel_shape=(size, 1),
        pads=((size - 1) // 2, 0, size // 2, 0),
        count_include_pad=1,
    )
    base = patch.add("Add", patch.add("Mul", patch.reshape(mean, x.shape), alpha), bias)
    return patch.add("Div", x, patch.add("Pow", base, beta))
