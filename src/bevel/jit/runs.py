"""Walking and copying a run of elements of any width, which few targets can mask."""

from collections.abc import Iterator, Sequence

from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import Vec, at_most


def cover(k: Kernel, count: Vec, widths: Sequence[int]) -> Iterator[tuple[Vec, int]]:
    """Starts and lanes of vectors of the widest width that fits, the last one overlapping."""
    for width, wider in zip(widths, (None, *widths), strict=False):
        fits = count >= width
        with k.when(fits if wider is None else fits & (count < wider)):
            for start in k.range(0, count, width):
                yield at_most(start, count - width), width


def copy_run(
    k: Kernel, target: Pointer, source: Pointer, count: Vec, *, repeats: bool = False
) -> None:
    """Unlike `Kernel.copy` it calls nothing. If it `repeats`, the source is one element."""
    lanes = k.lanes * 4 // source.dtype.itemsize

    def move(start: Vec | int, width: int) -> None:
        value = source[0].splat(width) if repeats else (source + start).load(width)
        (target + start).store(value)

    def short(width: int) -> None:
        """For fewer than twice that many."""
        for fits in k.either(count >= width):
            if fits:
                move(0, width)
                if width > 1:
                    move(count - width, width)
            elif width > 1:
                short(width // 2)

    for is_long in k.either(count >= lanes):
        if is_long:
            for start in k.range(0, count - lanes, lanes):
                move(start, lanes)
            move(count - lanes, lanes)
        else:
            short(lanes // 2)
