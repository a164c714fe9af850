"""Resizing images."""

import numpy as np

from bevel.dims import Dim, exact_quotient
from bevel.graph import Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.windows import channels_first, channels_last


@lowers("RESIZE_BILINEAR")
def resize_bilinear(
    b: Builder,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    mode = (
        "half_pixel" if half_pixel_centers else "align_corners" if align_corners else "asymmetric"
    )
    y = _resized(b, b.real(channels_first(b, x)), size, "linear", mode)
    return channels_last(b, b.result(y))


@lowers("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    b: Builder,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    sizes = b.vector(size)
    factors = [0, 0]
    if sizes.known is not None and not align_corners:
        factors = list(map(_factor, x.shape[1:3], sizes.contents.tolist()))
    # Where float32 rounds 1 / factor down, LiteRT takes the pixel before at some multiples.
    if all(n and (half_pixel_centers or float(np.float32(1 / n)) >= 1 / n) for n in factors):
        y = _resized(b, channels_first(b, x), size, "nearest", "asymmetric", nearest_mode="floor")
        return channels_last(b, y)
    for axis in (1, 2):
        old, new = b.length(x, axis), b.add("Gather", sizes, [axis - 1])
        x = b.add("Gather", x, _nearest(b, old, new, align_corners, half_pixel_centers), axis=axis)
    return x


def _factor(old: Dim, new: Dim) -> int:
    """By how much an axis grows, if that is always one whole number, and otherwise 0."""
    quotient = exact_quotient(new, old) if old != 0 else None
    return quotient if isinstance(quotient, int) else 0


def _nearest(
    b: Builder, old: Value, new: Value, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """In LiteRT's own float32 arithmetic, since that decides the ties."""
    corner = b.cast(b.add("Greater", new, 1), np.int64) if align_corners else [0]
    scale = b.add("Div", *(b.cast(b.add("Sub", n, corner), np.float32) for n in (old, new)))
    places = b.cast(b.add("Range", 0, b.add("Reshape", new, []), 1), np.float32)
    places = b.add("Mul", b.add("Add", places, np.float32(half_pixel_centers / 2)), scale)
    rounded = b.add("Add", b.cast(places, np.float64), np.float64(align_corners / 2))
    return b.add("Min", b.cast(rounded, np.int64), b.add("Sub", old, 1))


def _resized(b: Builder, x: Value, size: Value, mode: str, coordinates: str, **more: str) -> Value:
    sizes = b.add("Concat", b.add("Shape", x, end=2), b.vector(size), axis=0)
    more["coordinate_transformation_mode"] = coordinates
    return b.add("Resize", x, None, None, sizes, mode=mode, **more)
