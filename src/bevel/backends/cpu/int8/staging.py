"""Bytes in the type that the target multiplies, with margins of their zero point."""

from collections.abc import Sequence

from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, dense_strides
from bevel.dims import Dim, ceil_div, product
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.runs import cover
from bevel.jit.values import BOOL, I8, U8, DType, Vec, at_most, select

# After each row, so that margins are written in whole vectors and products read whole words.
_SLACK = 64
_BLOCK = 16384


def sign_flip(source: DType, target: DType) -> int:
    """The bit that moves bytes by 128 into the range of `target`. 16-bit ones are from 0 to 255."""
    return 0x80 if (source == I8) != (target == I8) else 0


def converted(x: Vec, dtype: DType) -> Vec:
    return (x.to(U8) ^ sign_flip(x.dtype, dtype)).to(dtype)


def fill_over(k: Kernel, target: Pointer, count: Index, vector: Vec) -> None:
    """May write up to a vector past the end."""
    for start in k.range(0, count, vector.lanes):
        (target + start).store(vector)


def staged(
    s: Schedule, x: Tensor, zero: Tensor, dtype: DType, before: Sequence[Dim], after: Sequence[Dim]
) -> Tensor:
    """A dense [batch, *image, channels] as `dtype`, with margins round the image."""
    if all(amount == 0 for amount in (*before, *after)):
        flat = s.allocate(dtype, (x.size + _SLACK,))
        s.launch(_convert, x, flat, x.size, items=ceil_div(x.size, _BLOCK), cost=_BLOCK // 16)
        return flat.view(x.shape, dense_strides(x.shape))
    batch, *image, channels = x.shape
    *planes, width = (a + n + b for a, n, b in zip(before, image, after, strict=True))
    rows = s.allocate(dtype, (batch, *planes, width * channels + _SLACK))
    sizes = (batch, *planes), (batch, *image[:-1]), (0, *before[:-1])
    lengths = tuple(n * channels for n in (before[-1], image[-1], after[-1]))
    cost = 40 + width * channels // 16
    s.launch(_pad, x, zero, rows, *sizes, lengths, items=product(rows.shape[:-1]), cost=cost)
    return rows.view((batch, *planes, width, channels), (*rows.strides[:-1], channels, 1))


def convert_row(k: Kernel, source: Pointer, target: Pointer, count: Vec) -> None:
    widest = 4 * k.lanes // target.dtype.itemsize
    for start, lanes in cover(k, count, sorted({widest, widest // 4, 4, 1})[::-1]):
        (target + start).store(converted((source + start).load(lanes), target.dtype))


def _convert(k: Command, x: Pointer, out: Pointer, size: Vec) -> None:
    start = k.begin * _BLOCK
    k.call(convert_row, x + start, out + start, at_most(k.end * _BLOCK, size) - start)


def _pad(
    k: Command,
    x: Pointer,
    zero: Pointer,
    out: Pointer,
    padded_sizes: Sequence[Vec],
    sizes: Sequence[Vec],
    margins: Sequence[Vec],
    lengths: Sequence[Vec],
) -> None:
    filler = converted(zero[0], out.dtype).splat(4 * k.lanes // out.dtype.itemsize)
    left, middle, right = lengths
    width = left + middle + right
    for item in k.items():
        row, inside = k.constant(0), k.constant(True, BOOL)
        for index, size, margin in zip(k.unravel(item, padded_sizes), sizes, margins, strict=True):
            row, inside = row * size + index - margin, inside & (index >= margin)
            inside &= index - margin < size
        target = out + item * (width + _SLACK)
        fill_over(k, target, select(inside, left, width), filler)
        with k.when(inside):
            k.call(convert_row, x + row * middle, target + left, middle)
            fill_over(k, target + left + middle, right, filler)
