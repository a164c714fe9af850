"""Resize, and Upsample before it."""

import math
from functools import reduce
from typing import Any

from bevel import dims
from bevel.dims import Dim, Expr, Real, real
from bevel.graph import Node, Shape, TensorType, Value, present
from bevel.ops.checks import axes_of, check, check_shape, check_sizes, elements, one_of
from bevel.ops.registry import rule

# A fraction that misses a half by a rounding error is still a tie.
ROUNDS_UP_ABOVE = {
    "floor": 1.0,
    "ceil": 0.0,
    "round_prefer_floor": 0.5 + 1e-6,
    "round_prefer_ceil": 0.5 - 1e-6,
}
# The attribute of a Resize that does only part of the work of one in the file.
IS_STAGE = "_is_stage"
_CHOICES = {
    "mode": ("nearest", "linear", "cubic", "bilinear"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
        *("asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ),
}


def resize_scales(node: Node) -> list[Real]:
    """The float32 scale of each axis of the input: as given, or else as the sizes imply."""
    return _geometry(node)[0]


@rule("Resize", "Upsample")
def resize(x: Value, *_: Value | None, node: Node) -> TensorType:
    for name, allowed in _CHOICES.items():
        one_of(name, node.attributes.get(name, allowed[0]), *allowed)
    shape = _geometry(node)[1]
    for old, new in zip(x.shape, shape, strict=True):
        if old != new:
            fits = dims.maximum(dims.less(0, old), dims.equal(new, 0))
            node.graph.facts.require(fits, "cannot resize shape {} to {}", x.shape, shape)
    return x.type.with_shape(shape)


def _geometry(node: Node) -> tuple[list[Real], Shape]:
    x, facts = present(node.inputs)[0], node.graph.facts
    axes = axes_of(node.attributes.get("axes", range(x.rank)), x.rank)
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        check(node.input(1) is not None, "tf_crop_and_resize needs a roi")
        check_shape(node.input(1), 2 * len(axes))
    old = node.op == "Upsample" or node.version < 11
    scales = elements(node.input(1 if old else 2) or node.attributes.get("scales", ()))
    sizes = elements(node.input(3) or ())
    check(bool(scales) != bool(sizes), "it needs either scales or sizes")
    check(len(scales or sizes) == len(axes), f"it needs a scale or size for {len(axes)} axes")
    have = [facts.resolve(x.shape[axis]) for axis in axes]
    if scales:
        for scale in scales:
            for side in (real("less", 0.0, scale), real("less", scale, 2.0**62)):
                facts.require(side, "scales {} must be positive and finite", scales)
        sizes = list(map(_scaled, have, scales))
    else:
        scales = list(map(_ratio, sizes, have))
        policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            step = "min" if policy == "not_larger" else "max"
            scales = [reduce(lambda a, b: real(step, a, b), scales)] * len(axes)
            sizes = [real("trunc", real("add", _times(n, scales[0]), 0.5)) for n in have]
    check_sizes(facts, sizes, "the sizes")
    by_axis = dict(zip(axes, zip(scales, sizes, strict=True), strict=True))
    pairs = [by_axis.get(axis, (1.0, dim)) for axis, dim in enumerate(x.shape)]
    shape = tuple(size for _, size in pairs)
    kept = _kept_axes(node, x.shape, shape, [scale for scale, _ in pairs])
    return [1.0 if axis in kept else scale for axis, (scale, _) in enumerate(pairs)], shape


def _kept_axes(node: Node, old: Shape, new: Shape, scales: list[Real]) -> list[int]:
    """The axes that are left alone, though their scale is not 1.

    ONNX Runtime and PyTorch copy an image whose shape stays; with `antialias`, any such axis.
    """
    facts = node.graph.facts
    if facts.exact or node.attributes.get(IS_STAGE):
        return []

    def stays(axis: int) -> bool:
        return facts.decide(dims.equal(old[axis], new[axis]), usually=False)

    moved = [axis for axis, scale in enumerate(scales) if scale != 1]
    if node.attributes.get("antialias"):
        return list(filter(stays, moved))
    grows = any(not isinstance(scale, Expr) and scale >= 2 for scale in scales)
    return moved if not grows and all(map(stays, moved)) else []


def _times(size: Dim, scale: Real) -> Any:
    return real("float32", real("mul", real("float32", size), scale))


def _scaled(size: Dim, scale: Real) -> Any:
    """Whole scales and halvings are kept as integer arithmetic, which later rules can reason on."""
    if not isinstance(scale, Expr):
        if float(scale).is_integer():
            return size * int(scale)
        if math.frexp(scale)[0] == 0.5:
            return size // int(1 / scale)
    return real("trunc", _times(size, scale))


def _ratio(new: Dim, old: Dim) -> Any:
    whole = 1 if new == old else dims.exact_quotient(new, old)
    if isinstance(whole, int):
        return float(whole)
    return real("float32", real("div", real("float32", new), real("float32", old)))
