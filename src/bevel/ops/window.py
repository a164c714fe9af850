"""Operators that slide a window: convolutions and pools."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts, product
from bevel.errors import quoted
from bevel.graph import Array, Graph, Node, Shape, TensorType, Value, present
from bevel.ops.checks import MOST_AXES, check, check_rank, check_shape, common_dtype, one_of
from bevel.ops.cost import filter_cost, per_input
from bevel.ops.registry import meaning, rule

_LARGEST = (1 << 31) - 1
_WEIGHT_PORTS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}


class Window(NamedTuple):
    """One entry for each spatial axis.

    A pool with `ceil_mode` may reach past `pads_after`. A ConvTranspose's pads crop its full
    output, `output_padding` included; `pads_after` is negative if `output_shape` asks for more.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_before: Shape
    pads_after: Shape

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def as_2d(self) -> "Window":
        """A window of one axis as one that is a single row high."""
        if len(self.kernel) == 2:
            return self
        moves = ((1, *numbers) for numbers in (self.kernel, self.strides, self.dilations))
        kernel, strides, dilations = moves
        return Window(kernel, strides, dilations, (0, *self.pads_before), (0, *self.pads_after))


def window(node: Node, weights: Value | None = None) -> Window:
    """The window of a convolution or pool, with defaults filled in and `auto_pad` resolved."""
    x, facts = present(node.inputs)[0], node.graph.facts
    check_rank(x, 3, MOST_AXES)
    image = [facts.resolve(dim) for dim in x.shape[2:]]
    count = len(image)
    if weights is None and node.op in _WEIGHT_PORTS:
        weights = node.inputs[_WEIGHT_PORTS[node.op]]
    kernel = _listed(node, "kernel_shape", count, 1)
    if weights is not None:
        check_rank(weights, x.rank)
        stated, kernel = kernel, tuple(facts.concrete(dim) for dim in weights.shape[2:])
        agrees = "kernel_shape" not in node.attributes or stated == kernel
        check(agrees and all(kernel), f"weights of shape {weights.shape} do not suit its kernel")
    strides, dilations = _listed(node, "strides", count, 1), _listed(node, "dilations", count, 1)
    pads = _listed(node, "pads", 2 * count, 0)
    result = Window(kernel, strides, dilations, pads[:count], pads[count:])
    mode = node.attributes.get("auto_pad") or "NOTSET"
    one_of("auto_pad", mode, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if node.op == "ConvTranspose" and ("output_shape" in node.attributes or "SAME" in mode):
        totals = _surplus(node, image, result)
    elif mode == "NOTSET":
        return result
    else:
        totals = [
            facts.maximum((dims.ceil_div(n, s) - 1) * s + e - n, 0) if "SAME" in mode else 0
            for n, s, e in zip(image, strides, result.extents, strict=True)
        ]
    before = tuple((facts.maximum(n, 0) + int(mode != "SAME_UPPER")) // 2 for n in totals)
    after = tuple(total - n for total, n in zip(totals, before, strict=True))
    return result._replace(pads_before=before, pads_after=after)


def _listed(node: Node, name: str, count: int, least: int) -> tuple[int, ...]:
    """An attribute with an entry for each axis, whose default is also its least value."""
    values = tuple(map(int, node.attributes.get(name, ()))) or (least,) * count
    check(len(values) == count, f"{name} {values} must have {count} entries")
    check(all(least <= n <= _LARGEST for n in values), f"{name} {values} is out of range")
    return values


def _uncropped(node: Node, image: Sequence[Dim], frame: Window) -> list[Dim]:
    extra = _listed(node, "output_padding", len(image), 0)
    axes = zip(image, frame.strides, frame.extents, extra, strict=True)
    return [(n - 1) * stride + extent + more for n, stride, extent, more in axes]


def _surplus(node: Node, image: Sequence[Dim], frame: Window) -> list[Dim]:
    full = _uncropped(node, image, frame)
    if "output_shape" not in node.attributes:
        return [
            dims.maximum(f - n * s, 0) for f, n, s in zip(full, image, frame.strides, strict=True)
        ]
    wanted = node.attributes["output_shape"]
    check(len(wanted) - len(image) in (0, 2), f"output_shape {wanted} has the wrong length")
    return [f - int(n) for f, n in zip(full, wanted[-len(image) :], strict=True)]


def _positions(x: Value, frame: Window, facts: Facts, ceil: bool = False) -> list[Dim]:
    counts = []
    axes = zip(x.shape[2:], frame.strides, frame.extents, *frame[3:], strict=True)
    for size, stride, extent, before, after in axes:
        room = size + before + after - extent
        count = (dims.ceil_div(room, stride) if ceil else room // stride) + 1
        if ceil and dims.less(extent - after, stride) != 0:
            count = facts.minimum(count, dims.ceil_div(size + before, stride))
        complaint = "{} of shape {} is too small for a window of {}"
        facts.require(dims.less(0, count), complaint, quoted(x.name), x.shape, frame.extents)
        counts.append(count)
    return counts


def convolved_shape(node: Node, x: Value, w: Value, bias: Value | None) -> Shape:
    """For any operator that has Conv's attributes."""
    facts, frame, group = node.graph.facts, window(node, w), _group(node, w)
    complaint = "{} of shape {} does not suit weights of shape {} in {} group(s)"
    facts.same(x.shape[1], w.shape[1] * group, complaint, quoted(x.name), x.shape, w.shape, group)
    check_shape(bias, w.shape[0])
    if str(node.attributes.get("auto_pad")).startswith("SAME"):
        return (x.shape[0], w.shape[0], *_same_positions(x, frame, facts))
    return (x.shape[0], w.shape[0], *_positions(x, frame, facts))


def _same_positions(x: Value, frame: Window, facts: Facts) -> list[Dim]:
    _check_image(x, facts)
    return [dims.ceil_div(n, stride) for n, stride in zip(x.shape[2:], frame.strides, strict=True)]


def _check_image(x: Value, facts: Facts) -> None:
    for size in x.shape[2:]:
        facts.require(dims.less(0, size), "{} of shape {} is empty", quoted(x.name), x.shape)


def _group(node: Node, w: Value) -> int:
    group = int(node.attributes.get("group", 1))
    check(group > 0, f"group is {group}, but must be positive")
    complaint = "weights of shape {} do not divide into {} groups"
    node.graph.facts.require(dims.equal(w.shape[0] % group, 0), complaint, w.shape, group)
    return group


@rule("Conv", cost=filter_cost())
def conv(x: Value, w: Value, bias: Value | None = None, *, node: Node) -> TensorType:
    return TensorType(common_dtype(x, w, bias), convolved_shape(node, x, w, bias))


def _transposed_cost(node: Node) -> Dim:
    x, w, *_ = present(node.operands)
    return 2 * x.size * product(w.shape[1:])


@rule("ConvTranspose", cost=_transposed_cost)
def conv_transpose(
    x: Value, w: Value, bias: Value | None = None, *, node: Node, facts: Facts
) -> TensorType:
    frame = window(node)
    channels = w.shape[1] * _group(node, w)
    complaint = "{} of shape {} does not suit weights of shape {}"
    facts.same(x.shape[1], w.shape[0], complaint, quoted(x.name), x.shape, w.shape)
    check_shape(bias, channels)
    axes = zip(_uncropped(node, x.shape[2:], frame), *frame[3:], strict=True)
    image = [full - before - after for full, before, after in axes]
    for size in image:
        facts.require(dims.less(0, size), "its pads leave an output of size {}", image)
    return TensorType(common_dtype(x, w, bias), (x.shape[0], channels, *image))


@meaning("ConvTranspose")
def _conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *, node: Node, group: int = 1
) -> Array:
    """Each tap adds a strided copy of the image. ONNX's reference gets groups wrong."""
    sized = Graph().add(node.op, x, w, **node.attributes)
    frame: Any = window(sized)
    shape: Any = sized.output.shape
    wide, image = np.result_type(x.dtype, np.float32), x.shape[2:]
    full: Any = _uncropped(sized, image, frame)
    room = [n - min(after, 0) for n, after in zip(full, frame.pads_after, strict=True)]
    y = np.zeros((*shape[:2], *room), wide)
    inputs = x.astype(wide).reshape(len(x), group, len(w) // group, np.prod(image))
    weights = w.astype(wide).reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    for tap in np.ndindex(frame.kernel):
        axes = zip(tap, frame.dilations, frame.strides, image, strict=True)
        places = (slice(t * d, t * d + max((n - 1) * s + 1, 0), s) for t, d, s, n in axes)
        y[:, :, *places] += (weights[..., *tap] @ inputs).reshape(*shape[:2], *image)
    kept = (slice(at, at + n) for at, n in zip(frame.pads_before, shape[2:], strict=True))
    offset = 0 if bias is None else bias.reshape(-1, *[1] * len(image))
    return np.asarray(y[:, :, *kept] + offset, x.dtype)


def _pool_cost(node: Node) -> Dim:
    return node.output.size * product(node.attributes["kernel_shape"])


@rule("MaxPool", "AveragePool", "LpPool", cost=_pool_cost)
def pool(
    x: Value, *, node: Node, facts: Facts, ceil_mode: int = 0, auto_pad: str = ""
) -> list[TensorType]:
    frame = window(node)
    if auto_pad.startswith("SAME"):
        image = _same_positions(x, frame, facts)
    else:
        _check_image(x, facts)
        image = _positions(x, frame, facts, bool(ceil_mode))
    shape = (*x.shape[:2], *image)
    return [x.type.with_shape(shape), TensorType(np.dtype(np.int64), shape)]


@meaning("MaxPool")
def _max_pool(x: Array, *, node: Node, storage_order: int = 0) -> list[Array]:
    """Among equal elements the first wins. ONNX's reference gets uneven pads wrong."""
    sized = Graph(opsets={"": node.version}).add(node.op, x, **node.attributes)
    frame: Any = window(sized)
    shape: Any = sized.output.shape
    places = np.arange(x.size).reshape(x.shape)
    if storage_order:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = places.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    best, found = np.full(shape, lowest, x.dtype), np.full(shape, -1)
    for tap in np.ndindex(frame.kernel):
        axes = zip(tap, frame.dilations, frame.strides, frame.pads_before, shape[2:], strict=True)
        sources = [np.arange(n) * s + t * d - before for t, d, s, before, n in axes]
        inside = [(at >= 0) & (at < n) for at, n in zip(sources, x.shape[2:], strict=True)]
        to = (..., *np.ix_(*inside))
        at = (..., *np.ix_(*(at[mask] for at, mask in zip(sources, inside, strict=True))))
        wins = (x[at] > best[to]) | (found[to] < 0)
        best[to], found[to] = np.where(wins, x[at], best[to]), np.where(wins, places[at], found[to])
    return [best, found]


@rule("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool", cost=per_input())
def global_pool(x: Value) -> TensorType:
    check_rank(x, 2, MOST_AXES)
    return x.type.with_shape((*x.shape[:2], *[1] * (x.rank - 2)))
