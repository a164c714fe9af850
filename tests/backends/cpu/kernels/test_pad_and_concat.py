import numpy as np
import pytest

import bevel
from tests.backends.cpu.kernels.support import LAYOUTS, ints, model_of, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


@each_target
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(target, layout, mode):
    body = ints("p", [0, 0, 2, 1, 0, 0, 7, 3]) + f'y = Pad<mode="{mode}">(x, p)'
    for size in SIZES:
        x = sample((2, size, 3, size or 1))
        expected = np.pad(x, [(0, 0), (0, 0), (2, 7), (1, 3)], mode)
        assert_close(run(target, body, layout=layout, x=x), expected, 0)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_pads_and_their_value_may_be_inputs_and_may_crop(dtype):
    x, value = sample((4, 5), dtype), np.array(7, dtype)
    wide = np.pad(x, 9, constant_values=value)
    for top, left, bottom, right in [(1, -2, -1, 3), (-6, 0, 3, 0), (3, -1, -5, -1), (0, 0, 0, 0)]:
        pads = np.array([top, left, bottom, right])
        expected = wide[9 - top : 13 + bottom, 9 - left : 14 + right]
        assert_close(run(None, "y = Pad(x, p, v)", x=x, p=pads, v=value), expected, 0)


@each_target
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_concat(target, layout, dtype):
    for size in SIZES:
        x, z = sample((2, size, 17), dtype), sample((2, 33 - size, 17), dtype)
        actual = run(target, "y = Concat<axis=1>(x, z, x)", layout=layout, x=x, z=z)
        assert_close(actual, np.concatenate([x, z, x], 1), 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_pads_of_a_value_that_was_computed_between_its_margins(layout):
    pads = ints("p", [0, 0, 1, 0, 3, 2]) + ints("q", [0, 1, 0, 1, 0, 4])
    body, x = pads + "n = Neg(x) y = Pad(n, p) z = Pad(n, q)", sample((2, 17, 33))
    expected = [np.pad(-x, [(0, 0), (0, 3), (1, 2)]), np.pad(-x, [(0, 1), (1, 0), (0, 4)])]
    assert_close(run(None, body, outputs="y, z", layout=layout, fixed=True, x=x), expected, 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_concats_that_begin_alike_copy_each_piece_once(order):
    x = sample((2, 16, 9))
    joins = [f"y{n} = Concat<axis = 1>({', '.join('abcd'[: n + 2])})" for n in order]
    body = f"a = Neg(x) b = Abs(x) c = Relu(x) d = Floor(x) {' '.join(joins)} "
    pieces = [-x, abs(x), x.clip(0), np.floor(x)]
    expected = [np.concatenate(pieces[: n + 2], 1) for n in range(3)]
    assert_close(run(None, body, outputs="y0, y1, y2", x=x), expected, 0)
    body += "p = Softmax(y0) q = Softmax(y1) r = Softmax(y2)"
    model = model_of(body, [("x", x.dtype, x.shape)], "p, q, r").SerializeToString()
    timings = bevel.Session(model, backends=["cpu"]).profile({"x": x}, runs=1).timings
    assert "copy" not in {timing.name for timing in timings}
