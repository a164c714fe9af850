import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import bevel
from bevel import BevelError
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats


def native(text, **initializers):
    return bevel.Session(onnx_bytes(text, **initializers), backends=["cpu"])


@pytest.mark.parametrize("dtype", [bool, "i1", "f2", ml_dtypes.bfloat16, "f4", "i8", "f8"])
def test_pieces_of_any_type_keep_their_bits(dtype):
    model = onnx_model("g (float[3, N] x) => (a, b) { a, b = Split<axis = 1, num_outputs = 2>(x) }")
    dtype = np.dtype(dtype)
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
    high = 2 if dtype.kind == "b" else 256
    x = np.random.default_rng(0).integers(0, high, (3, 70 * dtype.itemsize), np.uint8).view(dtype)
    pieces = bevel.Session(model.SerializeToString(), backends=["cpu"]).run({"x": x})
    for piece, expected in zip(pieces.values(), np.split(x, 2, axis=1), strict=True):
        assert (piece.dtype, piece.tobytes()) == (dtype, expected.tobytes())


def test_an_uneven_split_leaves_the_last_piece_short():
    session = native(
        "g (float[2, N] x) => (a, b, c) { a, b, c = Split<axis=-1, num_outputs=3>(x) }"
    )
    for length, cuts in [(9, [3, 6]), (7, [3, 6]), (8, [3, 6]), (5, [2, 4])]:
        x = random_floats(2, length)
        assert_close(list(session.run({"x": x}).values()), np.split(x, cuts, axis=1))


@pytest.fixture(scope="module")
def by_sizes():
    return native("""g (float[N, 2] x, int64[3] sizes) => (float[N, 2] y) {
        ["cut"] a, b, c = Split(x, sizes)
        y = Concat<axis = 0>(c, a, b)
    }""")


@pytest.mark.parametrize("sizes", [(1, 2, 3), (0, 6, 0), (4, 0, 2), (0, 0, 0)])
def test_sizes_may_come_at_run_time_and_be_zero(sizes, by_sizes):
    x = random_floats(sum(sizes), 2)
    assert_close(by_sizes.run({"x": x, "sizes": sizes})["y"], np.roll(x, sizes[2], axis=0))


@pytest.mark.parametrize("sizes", [(1, 2, 2), (3, 3, 1), (7, -1, 0), ((1 << 63) - 1,) * 2 + (8,)])
def test_sizes_that_do_not_fit_the_axis_are_refused(sizes, by_sizes):
    with pytest.raises(BevelError, match="'cut'"):
        by_sizes.run({"x": random_floats(6, 2), "sizes": sizes})


@pytest.mark.parametrize("middle", ["b", '""'])
def test_pieces_are_views_and_an_unused_one_costs_nothing(middle):
    session = native(f"""g (float[N, 6, 4] x) => (y) {{
        a, {middle}, c = Split<axis = -2, num_outputs = 3>(x)
        y = Sub(a, c)
    }}""")
    x = random_floats(3, 6, 4)
    assert_close(session.run({"x": x})["y"], x[:, :2] - x[:, 4:])
    assert len(session.profile({"x": x}, runs=1).timings) == 1
    assert session.plan({"x": x}).arena_bytes == 0


def test_a_piece_declared_with_another_type_is_refused():
    with pytest.raises(BevelError, match="'b' is declared int32, but its input is float32"):
        native("g (float[4] x) => (a, int32[2] b) { m = Neg(x)  a, b = Split<num_outputs = 2>(m) }")


def test_float16_is_split_between_nodes_that_compute():
    session = native("""g (float16[4] x) => (float16[2] a, float16[2] y) {
        m = Neg(x)  a, b = Split<num_outputs = 2>(m)  y = Abs(b)
    }""")
    assert [x.tolist() for x in session.run({"x": [1, 2, 3, 4]}).values()] == [[-1, -2], [3, 4]]


def test_a_split_may_have_many_outputs():
    names = ", ".join(f"p{i}" for i in range(200))
    session = native(f"g (float[N] x) => ({names}) {{ {names} = Split<num_outputs = 200>(x) }}")
    x = random_floats(600)
    assert_close(list(session.run({"x": x}).values()), np.split(x, 200))
