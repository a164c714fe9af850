import numpy as np
import pytest

from bevel import BevelError
from tests.backends.cpu.kernels.support import LAYOUTS, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


def indices_into(size, *shape, dtype="int64"):
    return np.random.default_rng(size).integers(-size, size, shape).astype(dtype)


@each_target
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
@pytest.mark.parametrize("axis", [0, -1])
def test_gather(target, dtype, axis):
    for size in SIZES:
        x = sample((5, size) if axis == 0 else (size, 5), dtype)
        for count in (0, 17):
            i = indices_into(5, 2, count, dtype="int32")
            assert_close(
                run(target, f"y = Gather<axis={axis}>(x, i)", x=x, i=i), x.take(i, axis), 0
            )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", range(3))
def test_gather_by_a_scalar(layout, axis):
    x, i = sample((3, 17, 4)), np.array(-2)
    gather = f"y = Gather<axis={axis}>(x, i)"
    assert_close(run(None, gather, layout=layout, x=x, i=i), x.take(i, axis), 0)
    constant = f"i = Constant<value_int=-2>() {gather}"
    assert_close(run(None, constant, layout=layout, x=x), x.take(i, axis), 0)


@each_target
def test_gather_elements_and_tuples(target):
    for size in SIZES:
        x, i = sample((3, 7, size)), indices_into(7, 2, 4, size)
        actual = run(target, "y = GatherElements<axis=1>(x, i)", x=x, i=i)
        assert_close(actual, np.take_along_axis(x[:2], i, 1), 0)
        i = indices_into(3, 17, 2)
        assert_close(run(target, "y = GatherND(x, i)", x=x, i=i), x[i[:, 0], i[:, 1]], 0)
        i = indices_into(7, 3, 1)
        actual = run(target, "y = GatherND<batch_dims=1>(x, i)", x=x, i=i)
        assert_close(actual, x[range(3), i[:, 0]], 0)


@each_target
@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatters_apply_repeated_updates_in_order(target, reduction):
    def expected(x, places, updates):
        result = x.copy()
        if reduction == "none":
            result[places] = updates
        else:
            (np.add if reduction == "add" else np.maximum).at(result, places, updates)
        return result

    for size in SIZES:
        x, u = sample((5, size)), sample((9, size))
        i = indices_into(5, 9, 1)
        actual = run(target, f'y = ScatterND<reduction="{reduction}">(x, i, u)', x=x, i=i, u=u)
        assert_close(actual, expected(x, i[:, 0], u), 0)
        i = indices_into(5, 9, size)
        actual = run(
            target, f'y = ScatterElements<reduction="{reduction}">(x, i, u)', x=x, i=i, u=u
        )
        assert_close(actual, expected(x, (i, np.arange(size)), u), 0)


@pytest.mark.parametrize("index", [5, -6, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "call", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, u)"]
)
def test_an_index_out_of_range_names_the_node(call, index):
    feeds = {"x": sample((5, 1)), "i": np.array([[0], [index]]), "u": sample((2, 1))}
    with pytest.raises(BevelError, match=rf"node 0.*index {index} is out of range"):
        run(None, f"y = {call}", **feeds)
    feeds["i"][1] = 4
    assert np.isfinite(run(None, f"y = {call}", **feeds)).all()
