"""Copies of elements of every width between layouts with short or transposed rows."""

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import ints, run, sample
from tests.support.guarded import TARGETS

BEST = next(iter(TARGETS.values()))
CASES = [*((t, "uint8") for t in TARGETS.values()), *((BEST, t) for t in ("i2", "f4", "i8"))]


@pytest.mark.parametrize(("target", "dtype"), CASES)
def test_transposes(target, dtype):
    for shape in [(2, 1061, 3), (2, 3, 1061), (1, 32, 4), (1, 7, 48), (2, 147, 35), (1, 12, 133)]:
        x = sample(shape, dtype)
        y = run(target, "y = Transpose<perm=[0, 2, 1]>(x)", fixed=True, x=x)
        np.testing.assert_array_equal(y, x.transpose(0, 2, 1))


@pytest.mark.parametrize(("target", "dtype"), CASES)
def test_rows_of_every_length(target, dtype):
    for length in (*range(10), 15, 16, 17, 31, 33, 63, 64, 65, 130):
        x, z = sample((3, length), dtype), sample((3, 1), dtype)
        y = run(target, "y = Concat<axis=1>(z, x)", x=x, z=z)
        np.testing.assert_array_equal(y, np.hstack([z, x]))
        y = run(target, "size = Shape(x) y = Expand(z, size)", x=x, z=z)
        np.testing.assert_array_equal(y, np.broadcast_to(z, x.shape))


@pytest.mark.parametrize(("dtype", "last"), [("u1", 2), ("u1", 4), ("u1", 8), ("i2", 2), ("f4", 2)])
def test_short_rows_that_move_whole(dtype, last):
    x = sample((19, 37, last), dtype)
    y = run(BEST, "y = Transpose<perm=[1, 0, 2]>(x)", fixed=True, x=x)
    np.testing.assert_array_equal(y, x.transpose(1, 0, 2))
    wide = sample((40, 3 * last), dtype)
    for start in (1, last):
        given = ints("a", [start]) + ints("b", [start + last]) + ints("c", [1])
        y = run(BEST, given + "y = Slice(x, a, b, c)", fixed=True, x=wide)
        np.testing.assert_array_equal(y, wide[:, start : start + last])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_short_rows(dtype):
    x = sample((48, 4), dtype)
    slices = [(-1, -9, 1, -1), (1, 3, 1, 1), (0, 4, 1, 2), (3, 4, 1, 1), (-1, -99, 0, -1)]
    for start, end, axis, step in slices:
        given = "".join(
            ints(*pair) for pair in zip("abcd", [[start], [end], [axis], [step]], strict=True)
        )
        y = run(BEST, given + "y = Slice(x, a, b, c, d)", fixed=True, x=x)
        np.testing.assert_array_equal(y, x[(slice(None),) * axis + (slice(start, end, step),)])
    y = run(BEST, "y = Concat<axis=1>(x, z)", fixed=True, x=x[:, :3].copy(), z=x)
    np.testing.assert_array_equal(y, np.hstack([x[:, :3], x]))
    y = run(BEST, ints("times", [1, 3]) + "y = Tile(x, times)", fixed=True, x=x)
    np.testing.assert_array_equal(y, np.tile(x, (1, 3)))
    y = run(BEST, "y = Concat<axis=1>(x, z)", fixed=True, x=x[:, :0].copy(), z=x)
    np.testing.assert_array_equal(y, x)
    for small in (x[:, :1].copy(), x[:1, :3].copy()):
        y = run(BEST, ints("shape", [48, 3]) + "y = Expand(x, shape)", fixed=True, x=small)
        np.testing.assert_array_equal(y, np.broadcast_to(small, (48, 3)))
