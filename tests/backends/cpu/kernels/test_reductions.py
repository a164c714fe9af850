import itertools
from fractions import Fraction

import numpy as np
import pytest

import bevel
from tests.backends.cpu.kernels.support import LAYOUTS, ints, model_of, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target

REDUCERS = {
    "Sum": np.sum,
    "Mean": lambda x, axes: x.sum(axes) / max(1, np.prod([x.shape[a] for a in axes], dtype="f")),
    "Prod": np.prod,
    "Max": lambda x, axes: x.max(axes, initial=-np.inf),
    "Min": lambda x, axes: x.min(axes, initial=np.inf),
}


def reduction(name, axes, keepdims=0):
    return ints("a", axes) + f"y = Reduce{name}<keepdims={keepdims}>(x, a)"


@each_target
@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_along_and_across_rows(target, name, axis):
    for shape in itertools.product((*SIZES, 300), repeat=2):
        x = sample(shape) / 10 + 1
        assert_close(run(target, reduction(name, [axis]), x=x), REDUCERS[name](x, (axis,)), 1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 17, 3, 5), (1, 1, 33, 1), (3, 5, 1, 600)])
def test_every_set_of_axes(layout, shape):
    x = sample(shape) + 1
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            actual = run(None, reduction("Mean", axes, 1), layout=layout, fixed=True, x=x)
            assert_close(actual, x.mean(axes, keepdims=True), 1e-5)


@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.parametrize("shape", [(2, 3000, 3), (3, 33, 2), (1, 97, 4)])
def test_many_narrow_rows(name, shape):
    x = sample(shape) / 100 + 1
    actual = run(None, reduction(name, [1]), fixed=True, x=x)
    assert_close(actual, REDUCERS[name](x.astype("d"), (1,)).astype("f"), 1e-5)


def test_a_strided_or_spread_input():
    x = sample((6, 34))
    cut = ints("s", [-1]) + ints("e", [0]) + ints("k", [-2]) + "x = Slice(z, s, e, s, k) "
    for axis in (0, 1):
        assert_close(run(None, cut + reduction("Sum", [axis]), z=x), x[:, :0:-2].sum(axis), 1e-5)
        spread = ints("s", [6, 5]) + "x = Expand(z, s) " + reduction("Sum", [axis])
        assert_close(run(None, spread, z=x[:, :1].copy()), x[:, [0] * 5].sum(axis), 1e-5)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((2, 1_000_000), 1), ((100_000, 20), 0)])
def test_a_long_sum_does_not_drift(shape, axis, fixed):
    x = np.full(shape, 0.1, np.float32)
    actual = run(None, reduction("Mean", [axis]), fixed=fixed, x=x)
    np.testing.assert_allclose(actual, 0.1, rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_other_types_and_nan(axis):
    for name, dtype in [("Sum", "int64"), ("Min", "int8"), ("Max", "bool"), ("Sum", "float64")]:
        x = sample((17, 70), dtype)
        actual = run(None, reduction(name, [axis]), x=x)
        assert_close(actual, getattr(x, name.lower())(axis), 1e-12)
    x = sample((17, 70), "int32")
    assert_close(run(None, reduction("Mean", [axis]), x=x), x.mean(axis).astype("int32"))
    x = sample((17, 70))
    x[3, 5] = np.nan
    assert_close(run(None, reduction("Max", [axis]), x=x), x.max(axis), 0)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_an_integer_mean_is_exact_however_large_the_sum(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.random.default_rng(0).integers(low, high, (30, 7), dtype, endpoint=True)
    x[0], x[1] = low, high
    model = model_of(reduction("Mean", [1]), [("x", x.dtype, ["M", "N"])])
    y = bevel.Session(model.SerializeToString(), backends=[backend]).run({"x": x})["y"]
    assert y.dtype == dtype
    assert y.tolist() == [int(Fraction(sum(row), len(row))) for row in x.tolist()]


@each_target
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axes", [(1,), (3,), (2, 3), (0, 2)])
def test_a_formula_is_reduced_without_being_stored(target, layout, axes):
    x, centre = sample((2, 19, 5, 37)), sample((19, 1, 1), seed=1)
    body = ints("a", axes) + "d = Sub(x, c) e = Mul(d, d) y = ReduceMean(e, a)"
    actual = run(target, body, layout=layout, fixed=True, x=x, c=centre)
    assert_close(actual, np.square(x - centre).mean(axes, keepdims=True), 1e-5)


def test_distances_between_all_pairs_need_no_room_for_their_differences():
    a, b = sample((300, 1, 64)), sample((1, 200, 64), seed=1)
    body = ints("axes", [2]) + "d = Sub(a, b) y = ReduceL2<keepdims=0>(d, axes)"
    model = model_of(body, [("a", a.dtype, a.shape), ("b", b.dtype, b.shape)]).SerializeToString()
    session = bevel.Session(model, backends=["cpu"])
    assert_close(session.run({"a": a, "b": b})["y"], np.linalg.norm(a - b, axis=2), 1e-5)
    assert session.plan({"a": a, "b": b}).arena_bytes < 2 * 4 * 300 * 200


def test_a_reduced_formula_still_refuses_to_divide_by_zero():
    a = sample((9, 21), "int32") | 1
    body = ints("axes", [1]) + "q = Div(a, b) y = ReduceSum<keepdims=0>(q, axes)"
    assert_close(run(None, body, a=a, b=a), np.full(9, 21, np.int32))
    with pytest.raises(bevel.BevelError, match="by zero"):
        run(None, body, a=a, b=np.where(a == a[4, 20], 0, a))


@each_target
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_short_rows_several_at_a_time(target, dtype):
    for shape in [(4, 1), (7, 16), (301, 49)]:
        x = sample(shape, dtype)
        if x.dtype.kind == "f":
            x[2, -1] = np.nan
        assert_close(run(target, reduction("Max", [1]), fixed=True, x=x), x.max(1), 0)
        assert_close(run(target, reduction("Sum", [1]), fixed=True, x=x), x.sum(1, dtype), 1e-5)
