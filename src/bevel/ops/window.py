"""Operators that slide a window: convolutions and pools."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts, product
from bevel.errors import quoted
from bevel.graph import Node, Shape, TensorType, Value, present
from bevel.ops.checks import MOST_AXES, check, check_rank, check_shape, common_dtype, one_of
from bevel.ops.cost import filter_cost, per_input
from bevel.ops.registry import rule

_LARGEST = (1 << 31) - 1
_TOO_SMALL = "{} of shape {} is too small for a window of {}"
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
    result = stated_window(node, kernel)
    mode = node.attributes.get("auto_pad") or "NOTSET"
    one_of("auto_pad", mode, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if node.op == "ConvTranspose" and ("output_shape" in node.attributes or "SAME" in mode):
        totals = _surplus(node, image, result)
    elif mode == "NOTSET":
        return result
    else:
        totals = [
            facts.maximum((dims.ceil_div(n, s) - 1) * s + e - n, 0) if "SAME" in mode else 0
            for n, s, e in zip(image, result.strides, result.extents, strict=True)
        ]
    before = tuple((facts.maximum(n, 0) + int(mode != "SAME_UPPER")) // 2 for n in totals)
    after = tuple(total - n for total, n in zip(totals, before, strict=True))
    return result._replace(pads_before=before, pads_after=after)


def stated_window(node: Node, kernel: tuple[int, ...]) -> Window:
    """With the node's `strides`, `dilations` and `pads`."""
    count = len(kernel)
    strides, dilations = _listed(node, "strides", count, 1), _listed(node, "dilations", count, 1)
    pads = _listed(node, "pads", 2 * count, 0)
    return Window(kernel, strides, dilations, pads[:count], pads[count:])


def _listed(node: Node, name: str, count: int, least: int) -> tuple[int, ...]:
    """An attribute with an entry for each axis, whose default is also its least value."""
    values = tuple(map(int, node.attributes.get(name, ()))) or (least,) * count
    check(len(values) == count, f"{name} {values} must have {count} entries")
    check(all(least <= n <= _LARGEST for n in values), f"{name} {values} is out of range")
    return values


def uncropped(node: Node, image: Sequence[Dim], frame: Window) -> list[Dim]:
    extra = _listed(node, "output_padding", len(image), 0)
    axes = zip(image, frame.strides, frame.extents, extra, strict=True)
    return [(n - 1) * stride + extent + more for n, stride, extent, more in axes]


def _surplus(node: Node, image: Sequence[Dim], frame: Window) -> list[Dim]:
    full = uncropped(node, image, frame)
    if "output_shape" not in node.attributes:
        return [
            dims.maximum(f - n * s, 0) for f, n, s in zip(full, image, frame.strides, strict=True)
        ]
    wanted = node.attributes["output_shape"]
    check(len(wanted) - len(image) in (0, 2), f"output_shape {wanted} has the wrong length")
    return [f - int(n) for f, n in zip(full, wanted[-len(image) :], strict=True)]


def _positions(x: Value, frame: Window, facts: Facts) -> list[Dim]:
    counts = []
    axes = zip(x.shape[2:], frame.strides, frame.extents, *frame[3:], strict=True)
    for size, stride, extent, before, after in axes:
        count = (size + before + after - extent) // stride + 1
        facts.require(dims.less(0, count), _TOO_SMALL, quoted(x.name), x.shape, frame.extents)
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
    axes = zip(uncropped(node, x.shape[2:], frame), *frame[3:], strict=True)
    image = [full - before - after for full, before, after in axes]
    for size in image:
        facts.require(dims.less(0, size), "its pads leave an output of size {}", image)
    return TensorType(common_dtype(x, w, bias), (x.shape[0], channels, *image))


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
        image = _pool_positions(x, frame, facts, bool(ceil_mode))
    shape = (*x.shape[:2], *image)
    return [x.type.with_shape(shape), TensorType(np.dtype(np.int64), shape)]


def _pool_positions(x: Value, frame: Window, facts: Facts, ceil: bool) -> list[Dim]:
    """As in ONNX Runtime, a window may overhang by less than a stride, and none need fit at all."""
    counts = []
    axes = zip(x.shape[2:], frame.strides, frame.extents, *frame[3:], strict=True)
    for size, stride, extent, before, after in axes:
        room = size + before + after - extent
        if ceil:
            count = dims.ceil_div(room, stride) + 1
            if dims.less(extent - after, stride) != 0:
                count = facts.minimum(count, dims.ceil_div(size + before, stride))
        else:
            fits = facts.settle(dims.less_equal(0, room))
            if not facts.exact:
                fits = int(facts.decide(fits, usually=True))
            count = (room // stride if fits == 1 else dims.trunc_div(room, stride)) + 1
        facts.require(dims.less_equal(0, count), _TOO_SMALL, quoted(x.name), x.shape, frame.extents)
        counts.append(count)
    return counts


def overhangs(node: Node) -> bool:
    """Whether a pool's window may be larger than its padded input."""
    frame, facts = window(node), node.graph.facts
    axes = zip(present(node.inputs)[0].shape[2:], frame.extents, *frame[3:], strict=True)
    return not all(facts.proves(dims.less_equal(e, n + a + b)) for n, e, a, b in axes)


def counts_overhang(node: Node) -> bool:
    """Whether an AveragePool divides by its whole kernel even then, as ONNX Runtime's old one."""
    given = node.attributes.get
    return bool(given("count_include_pad")) and not given("ceil_mode") and node.version < 19


@rule("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool", cost=per_input())
def global_pool(x: Value) -> TensorType:
    check_rank(x, 2, MOST_AXES)
    return x.type.with_shape((*x.shape[:2], *[1] * (x.rank - 2)))
