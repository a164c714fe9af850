import operator

import numpy as np
import pytest

from bevel.jit.across import fold_lanes, sum_lanes, transpose
from bevel.jit.kernel import Kernel
from bevel.jit.values import F32, at_least, maximum
from tests.jit.support import call, mapped
from tests.support.guarded import SIZES, TARGETS, each_target, guarded_copy

BEST = next(iter(TARGETS.values()))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint32"])
def test_integers_wrap_and_heed_their_sign(dtype):
    def mixed(a, b):
        return (a * b - (a >> 2) ^ ~b) + (a << 3)

    a, b = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 33)).astype(dtype)
    assert mapped(BEST, mixed, a, b).tolist() == mixed(a, b).tolist()
    assert mapped(BEST, operator.lt, a, b, dtype=bool).tolist() == (a < b).tolist()


def test_integer_division_truncates():
    a, b = np.int32([7, -7, 7, -7] * 4), np.int32([2, 2, -2, -2] * 4)
    assert mapped(BEST, operator.floordiv, a, b)[:4].tolist() == [3, -3, -3, 3]
    assert mapped(BEST, operator.mod, a, b)[:4].tolist() == [1, -1, 1, -1]


@each_target
def test_which_nans_survive(target):
    a, b = np.float32([np.nan, 1, 2]), np.float32([1, np.nan, 3])
    np.testing.assert_array_equal(mapped(target, maximum, a, b), [np.nan, np.nan, 3])
    np.testing.assert_array_equal(mapped(target, at_least, a, b), [np.nan, 1, 3])


@each_target
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_a_tail_touches_only_its_own_elements(target, dtype):
    def every_third(k, out, x, count, stride):
        for chunk in k.chunks(count):
            chunk.store(out, chunk.load(x, stride=stride) + chunk.load(out))

    for size in SIZES:
        x = guarded_copy(np.arange(max(3 * size - 2, 0), dtype=dtype))
        out = guarded_copy(np.ones(size, dtype))
        call(target, every_third, out, x, size, 3)
        assert out.tolist() == (x[::3] + 1).tolist()


@each_target
def test_across_lanes(target):
    def kernel(k, square, totals):
        rows = [(square + i * k.lanes).load(k.lanes) for i in range(k.lanes)]
        totals[0], totals[1] = sum_lanes(rows[0]), fold_lanes(rows[1], maximum)
        for i, column in enumerate(transpose(rows)):
            (square + i * k.lanes).store(column)

    x = np.random.default_rng(0).integers(0, 999, (target.lanes,) * 2).astype(F32)
    square, totals = x.copy(), np.zeros(2, F32)
    call(target, kernel, square, totals)
    assert (square.tolist(), totals.tolist()) == (x.T.tolist(), [x[0].sum(), x[1].max()])


def test_loops_branches_variables_and_calls():
    def collatz(k, out, start):
        n, steps = k.variable(start), k.variable(0)
        with k.when(start == 0):
            k.stop()
        with k.repeat_while(lambda: n.value != 1):
            for odd in k.either(n.value % 2 == 1):
                n.value = 3 * n.value + 1 if odd else n.value // 2
            steps.value += 1
        out[0] = steps.value

    def table(k, out, count):
        for n in k.range(count):
            k.call(collatz, out + n, n)

    out = np.full(8, -1)
    call(BEST, table, out, 8)
    assert out.tolist() == [-1, 0, 1, 7, 2, 5, 8, 16]


def test_cases_end_in_a_default_and_positions_unravel():
    def kernel(k, out, rows, columns):
        for index in k.range(rows * columns):
            row, column = k.unravel(index, [rows, columns])
            for option in k.cases(column, [2, 0, 7]):
                out[k.dot([row, column], [1, rows])] = option + 10 * row

    out = np.zeros((3, 2), np.int64)
    call(BEST, kernel, out, 2, 3)
    assert out.tolist() == [[0, 10], [7, 17], [2, 12]]


def test_python_cannot_branch_on_a_run_time_value():
    with pytest.raises(TypeError, match=r"k\.when"):
        bool(Kernel(BEST).constant(1) > 0)
