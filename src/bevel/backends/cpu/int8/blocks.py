"""Sharing out the pixels of some images, a block of lines and of pixels along them to an item."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bevel.dims import Dim, ceil_div, less, maximum, minimum, product, where
from bevel.graph import Shape
from bevel.jit.commands import Command
from bevel.jit.values import Vec, at_most

_ITEMS_PER_THREAD = 4
_LEAST_CYCLES = 6000


def shared_size(most: int, total: Dim, threads: Dim, cycles: int) -> Dim:
    """How many of `total` pieces of work, of `cycles` each, to make an item of."""
    if threads == 1:
        return most
    share = maximum(total // (threads * _ITEMS_PER_THREAD), max(_LEAST_CYCLES // cycles, 1))
    return where(less(1, threads), minimum(most, share), most)


class Block(NamedTuple):
    """`outer` places the image, whose first pixel is row `first_row` of the results."""

    outer: list[Vec]
    first_row: Vec
    lines: tuple[Vec, Vec]
    pixels: tuple[Vec, Vec]


class Blocks(NamedTuple):
    """A kernel's argument."""

    outer: tuple[Any, ...]
    height: Any
    width: Any
    block_height: Any
    block_width: Any

    @staticmethod
    def over(image: Shape, threads: Dim, cycles: int, most_pixels: int) -> "Blocks":
        """`image` is [*outer, height, width], and one pixel takes `cycles`."""
        *outer, height, width = image
        size = shared_size(max(most_pixels, 1), product(image), threads, cycles)
        width_one = maximum(width, 1)
        across = ceil_div(width_one, ceil_div(width_one, size))
        return Blocks(tuple(outer), height, width, maximum(size // width_one, 1), across)

    @property
    def items(self) -> Dim:
        down = ceil_div(self.height, self.block_height)
        return product((*self.outer, down, ceil_div(self.width, self.block_width)))

    @property
    def block_size(self) -> Dim:
        return minimum(self.height, self.block_height) * minimum(self.width, self.block_width)

    def each(self, k: Command) -> Iterator[Block]:
        down = (self.height + self.block_height - 1) // self.block_height
        across = (self.width + self.block_width - 1) // self.block_width
        for item in k.items():
            image, line, pixel = k.unravel(item, [0, down, across])
            line, pixel = line * self.block_height, pixel * self.block_width
            lines = line, at_most(line + self.block_height, self.height)
            pixels = pixel, at_most(pixel + self.block_width, self.width)
            outer = k.unravel(image, self.outer)
            yield Block(outer, image * self.height * self.width, lines, pixels)
