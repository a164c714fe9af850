"""Resize. Where each position comes from is worked out once a shape, into a table for each axis.

Coordinates are computed in float32, as ONNX Runtime's are, so that ties round the same way.
"""

from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.gather import Indexed, take
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.registry import FLOATS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, Real, real
from bevel.graph import Node, TensorType, Value
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, F64, I64, Vec, at_least, at_most, clamp, fma, intrinsic, select
from bevel.ops.checks import replaced
from bevel.ops.resize import ROUNDS_UP_ABOVE, resize_scales

_MOST_UNROLLED_TAPS = 4


class _Axis(NamedTuple):
    """`scale` points at one float."""

    size: Any
    count: Any
    scale: Any

    def source(self, position: Vec, mapping: str) -> Vec:
        """The coordinate in the input of a position in the result."""
        x, size, count = (Vec.to(n, F32) for n in (position, self.size, self.count))
        scale: Vec = self.scale[0]
        centred = (x + 0.5) / scale
        match mapping:
            case "asymmetric":
                return x / scale
            case "align_corners":
                return x * (size - 1) / at_least(count - 1, 1)
            case "tf_half_pixel_for_nn":
                return select(scale == 1, x, centred)
            case "pytorch_half_pixel":
                return select(count > 1, centred - 0.5, 0)
            case "half_pixel_symmetric":
                offset = size / 2 * (1 - count / (scale * size))
                return (offset.to(F64) + (x.to(F64) + 0.5) / scale.to(F64) - 0.5).to(F32)
        return centred - 0.5


def _declines(node: Node) -> str | None:
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "its kernel does not crop"
    if node.attributes.get("mode", "nearest") != "nearest" and node.output.dtype not in FLOATS:
        return f"its kernel does not interpolate {node.output.dtype}"
    return None


@emitter("Resize", check=_declines)
def resize(
    s: Schedule,
    x: Tensor,
    *_: Tensor | None,
    node: Node,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    mapping, shape, scales = coordinate_transformation_mode, node.output.shape, resize_scales(node)
    axes = {
        a: _Axis(x.shape[a], shape[a], _number(s, node, scales[a]))
        for a in x.order
        if (x.shape[a], scales[a]) != (shape[a], 1)
    }
    if mode != "nearest":
        # Passes along the innermost axes are the slowest, so they get the least to do.
        shrinking = [a for a in axes if typical(shape[a]) < typical(x.shape[a])]
        for a in (*shrinking, *(a for a in reversed(axes) if a not in shrinking)):
            x = _interpolated(s, x, a, *_filter(s, node, axes[a], scales[a], x.strides[a], mapping))
        return x
    if not axes:
        return x
    with s.once_per_shape():
        tables = {a: s.allocate(I64, (shape[a],)) for a in axes}
        for a, table in tables.items():
            options: dict[str, Any] = {"mapping": mapping, "rounding": nearest_mode}
            s.launch(_nearest_sources, table, axes[a], items=shape[a], cost=20, **options)
    inner = [a for a in x.order if shape[a] != 1][-1:]
    if (
        len(tables) > 1
        and inner
        and inner[0] in tables
        and typical(x.size) < typical(node.output.size)
    ):
        # Single elements are picked while there are few. After that, whole rows are copied.
        wider = Indexed.along(x, {inner[0]: tables.pop(inner[0])})
        x = take(s, wider, s.allocate(x.dtype, wider.base.shape, x.order))
    return take(s, Indexed.along(x, tables), s.result(node.output, x.order))


def _number(s: Schedule, node: Node, number: Real) -> Tensor:
    if not isinstance(number, Expr):
        return s.shared(np.array(number, F32))
    value = Value(node.graph, "", TensorType(F32, ()))
    value.known = np.array(number, object)
    with s.once_per_shape():
        return s.tensor(value)


def _nearest_sources(
    k: Command, table: Pointer, axis: _Axis, *, mapping: str, rounding: str
) -> None:
    for item in k.items():
        x = axis.source(item, mapping)
        below = intrinsic("floor", x)
        up = x - below > ROUNDS_UP_ABOVE[rounding]
        nearest = clamp(below.to(I64) + up.to(I64), 0, axis.size - 1)
        table[item] = select((axis.scale[0] == 1) & (axis.size == axis.count), item, nearest)


def _filter(
    s: Schedule, node: Node, axis: _Axis, scale: Real, stride: Dim, mapping: str
) -> tuple[Tensor, Tensor]:
    """Offsets and weights, each of them [taps, positions]."""
    cubic, antialias = node.attributes["mode"] == "cubic", bool(node.attributes.get("antialias"))
    reach: Dim = 2 if cubic else 1
    if antialias:
        reach = real("trunc", real("ceil", real("div", reach, real("min", scale, 1.0))))
    with s.once_per_shape():
        offsets, weights = (s.allocate(dtype, (2 * reach, axis.count)) for dtype in (I64, F32))
        s.launch(
            _list_taps,
            (offsets, weights),
            axis,
            stride,
            reach,
            float(node.attributes.get("cubic_coeff_a", -0.75)) if cubic else None,
            items=axis.count,
            cost=40 * reach,
            mapping=mapping,
            antialias=antialias,
            inside_only=bool(node.attributes.get("exclude_outside")),
        )
    return offsets, weights


def tap_weight(distance: Vec, cubic: Vec | None) -> Vec:
    if cubic is None:
        return at_least(1 - distance, 0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = cubic * (distance - 1) * (distance - 2) * (distance - 2)
    return select(distance <= 1, near, select(distance < 2, far, 0))


def _list_taps(
    k: Command,
    tables: tuple[Pointer, Pointer],
    axis: _Axis,
    stride: Vec,
    reach: Vec,
    cubic: Vec | None,
    *,
    mapping: str,
    antialias: bool,
    inside_only: bool,
) -> None:
    for item in k.items():
        offsets, weights = (table + item for table in tables)
        x, total = axis.source(item, mapping), k.variable(0.0)
        first = intrinsic("floor", x).to(I64) - reach + 1
        for tap in k.range(2 * reach):
            source = clamp(first + tap, 0, axis.size - 1)
            distance = abs((first + tap).to(F32) - x)
            weight = tap_weight(
                distance * at_most(axis.scale[0], 1) if antialias else distance, cubic
            )
            weight = select(source == first + tap, weight, 0) if inside_only else weight
            offsets[tap * axis.count], weights[tap * axis.count] = source * stride, weight
            total.value += weight
        for tap in k.range(2 * reach):
            weights[tap * axis.count] /= total.value


def _interpolated(s: Schedule, x: Tensor, axis: int, offsets: Tensor, weights: Tensor) -> Tensor:
    taps, count = offsets.shape
    result = s.allocate(x.dtype, replaced(x.shape, axis, count), x.order)
    along = [int(a == axis) for a in range(x.rank)]
    tensors = [result, x.view(result.shape, replaced(x.strides, axis, 0))]
    walk = Walk.over(
        [*tensors, *(t.view(result.shape, along) for t in (offsets, weights))], x.order
    )
    unrolled = taps if isinstance(taps, int) and taps <= _MOST_UNROLLED_TAPS else 0
    cost = walk.block_size * taps // 4
    s.launch(_interpolate, walk, taps, count, items=walk.items, cost=cost, unrolled=unrolled)
    return result


def _interpolate(k: Command, walk: Walk, taps: Vec, count: Vec, *, unrolled: int) -> None:
    for (out, x, offsets, weights), rows, columns in walk.blocks(k):
        for row in k.range(rows):
            for chunk in k.chunks(columns):
                total = k.variable(k.vector(0, out.first.dtype))
                for tap in range(unrolled) if unrolled else k.range(taps):
                    places, shares = (
                        p._replace(first=p.first + tap * count) for p in (offsets, weights)
                    )
                    if isinstance(places.step, tuple):
                        value = chunk.load(x.row(row) + places.row(row)[0], stride=x.column_step)
                    else:
                        steps = places.load(row, chunk) + chunk.positions * x.column_step
                        value = x.row(row).gather(steps, chunk.mask)
                    total.value = fma(value, shares.load(row, chunk).to(value.dtype), total.value)
                chunk.store(out.row(row), total.value)
