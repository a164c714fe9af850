"""A picture as the array that an input takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array
from bevel.limits import ARENA_BYTES
from bevel.program.feeds import Port, QuantizedPort
from bevel.tools.feeds.recipe import Recipe

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class _Layout(NamedTuple):
    """`axis` is the channels', from the end, or 0 if there is none. An open size is None."""

    batch: tuple[int, ...]
    axis: int
    channels: int
    height: int | None
    width: int | None


def read_image(path: Path, port: Port, recipe: Recipe, steps: list[str]) -> Array:
    """Adds to `steps` what it does. Real numbers are left for the caller to round or quantize."""
    layout = _layout(port.shape, recipe.channels_last)
    image = _sized(_opened(path, _MODES[layout.channels], steps), layout, recipe.size, steps)
    pixels = np.atleast_3d(np.asarray(image))
    if recipe.bgr and layout.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        steps.append("reordered to BGR")
    values = _scaled(pixels, port, recipe, steps)
    values = np.moveaxis(values, -1, layout.axis) if layout.axis else values[..., 0]
    steps.append(f"laid out as {'N' * len(layout.batch)}{['HW', 'HWC', '', 'CHW'][-layout.axis]}")
    if (count := math.prod(layout.batch)) > 1:
        steps.append(f"repeated {count} times")
    return np.broadcast_to(values, layout.batch + values.shape)


def _layout(shape: Sequence[int | str] | None, channels_last: bool | None) -> _Layout:
    shape = ("?",) * 4 if shape is None else shape
    sizes = [dim if isinstance(dim, int) else None for dim in shape]

    def likeness(axis: int) -> int:
        dim = shape[axis] if len(shape) > 2 else 0
        if isinstance(dim, str):
            return 4 if "channel" in dim.lower() or dim.lower() == "c" else 1
        return {3: 4, 1: 3, 4: 2}.get(dim, 0)

    first, last = likeness(-3), likeness(-1)
    if channels_last is not None:
        axis = -1 if channels_last else -3
    elif len(shape) == 3 and max(first, last) <= 1 and sizes[-1] and sizes[-2]:
        axis = 0
    elif first == last > 0:
        raise BevelError("the input does not show where its channels are; give --layout")
    else:
        axis = 0 if len(shape) == 2 else -1 if last > first else -3
    if len(shape) < 2 or (axis and not likeness(axis)) or (not axis and 1 in sizes[-2:]):
        raise BevelError("the input has no height and width with 1, 3 or 4 channels")
    channels = (sizes.pop(axis) or 3) if axis else 1
    return _Layout(tuple(size or 1 for size in sizes[:-2]), axis, channels, sizes[-2], sizes[-1])


def _opened(path: Path, mode: str, steps: list[str]) -> Image:
    from PIL import ExifTags, Image, ImageOps

    with Image.open(path) as file:
        steps.append(f"{file.format} image of {file.height}x{file.width}")
        if file.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            steps.append("turned as its EXIF says")
        if getattr(file, "is_animated", False):
            steps.append("first frame")
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I") and not (np.asarray(image, np.int32) >> 16).any():
        # Pillow's own conversion would turn all but the darkest pixels white.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        steps.append("reduced from 16 bits")
    if image.mode[0] in "IF":
        raise BevelError("its pixels have 32 bits and no fixed range; save them as an array")
    if image.mode != mode:
        steps.append(f"converted from {image.mode} to {mode}")
    return (image.convert("RGBA") if image.mode == "P" else image).convert(mode)


def _sized(image: Image, layout: _Layout, size: Sequence[int], steps: list[str]) -> Image:
    """Without `size` it is stretched to the input's. With it, the input gets the middle."""
    from PIL.Image import Resampling

    own, fixed = (image.height, image.width), (layout.height, layout.width)
    if len(size) == 1:
        height, width = (side * size[0] // min(own) for side in own)
    else:
        ratio = next((want / side for want, side in zip(fixed, own, strict=True) if want), 1)
        kept = (want or max(round(side * ratio), 1) for want, side in zip(fixed, own, strict=True))
        height, width = size or kept
    ARENA_BYTES.check(32 * height * width * math.prod(layout.batch), "the memory for the image")
    if (height, width) != own:
        image = image.resize((width, height), Resampling.BILINEAR)
        steps.append(f"resized to {height}x{width}")
    rows, columns = layout.height or height, layout.width or width
    if rows > height or columns > width:
        raise BevelError(f"--image-size makes it {height}x{width}, less than {rows}x{columns}")
    if (rows, columns) != (height, width):
        top, left = (height - rows) // 2, (width - columns) // 2
        image = image.crop((left, top, left + columns, top + rows))
        steps.append(f"cropped to the middle {rows}x{columns}")
    return image


def _scaled(pixels: Array, port: Port, recipe: Recipe, steps: list[str]) -> Array:
    dtype = port.dtype or np.dtype(np.float32)
    if dtype.kind in "iu" and not (recipe.range or recipe.mean or recipe.std):
        # A quantizer gives an image's input the range of its pixels, however they were scaled.
        is_spread = isinstance(port, QuantizedPort) or dtype.itemsize == 1
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_spread else (0, 255)
        steps.append(f"pixels from {low} to {high}")
        return (pixels.astype(np.int64) * ((high - low) // 255) + low).astype(dtype)
    black, white = recipe.range or (0, 1)
    if max(recipe.mean, default=black) > max(black, white):
        raise BevelError(
            f"--mean is above the pixels' range, {black:g} to {white:g}; give --pixel-range 0,255"
        )
    values = pixels / 255 * (white - black) + black
    steps.append(f"pixels from {black:g} to {white:g}")
    for name, numbers, apply in (
        ("mean", recipe.mean, np.subtract),
        ("std", recipe.std, np.divide),
    ):
        if len(numbers) not in (0, 1, count := pixels.shape[-1]):
            raise BevelError(f"--{name} has {len(numbers)} numbers, and the input {count} channels")
        if numbers:
            values = apply(values, numbers)
            steps.append(f"{name} {','.join(f'{number:g}' for number in numbers)}")
    return values.astype(np.float64 if dtype == np.float64 else np.float32)
