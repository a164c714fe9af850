import numpy as np
import pytest

import bevel
from tests.passes.optimize.optimizing import floats, i64, operators, optimized, weights
from tests.support import onnx_bytes

DIMS = """
    s = Shape(x)
    a0 = Gather(s, zero)
    b0 = Gather(s, one)
    a = Unsqueeze(a0, axes)
    b = Unsqueeze(b0, axes)
"""
INDICES = {"zero": np.array(0), "one": np.array(1), "axes": i64(0)}
SIZES = [{"x": (2, 3, 8)}, {"x": (1, 5, 8)}, {"x": (0, 4, 8)}]


def test_a_target_made_of_the_inputs_own_sizes_becomes_a_constant():
    result = optimized(
        f"""g (float[A, B, 8] x) => (float[A, B, 2, 4] y) {{ {DIMS}
            t = Concat<axis=0>(a, b, heads)
            y = Reshape(x, t) }}""",
        *SIZES,
        heads=i64(2, 4),
        **INDICES,
    )
    assert operators(result) == "Reshape"
    assert weights(result)[0].tolist() == [0, 0, 2, 4]
    assert [dim.dim_param for dim in result.graph.input[0].type.tensor_type.shape.dim] == [
        "A",
        "B",
        "",
    ]


def test_minus_one_stands_for_a_product_only_where_no_other_size_can_be_zero():
    model = """g (float[A, B, 8] x) => (float[?, ?] y) {{ {}
        n = Mul({}) t = Concat<axis=0>({}) y = Reshape(x, t) }}"""
    constants = {"eight": i64(8), **INDICES}
    rows = optimized(model.format(DIMS, "a, b", "n, eight"), *SIZES, **constants)
    assert operators(rows) == "Reshape"
    columns = optimized(model.format(DIMS, "b, eight", "a, n"), *SIZES, **constants)
    assert not any(-1 in array for array in weights(columns))


def test_shapes_kept_in_int32_as_tensorflow_does_are_seen_through():
    result = optimized(
        """g (float[A, 8] x, float[A, 8] z) => (float[A, 2, 4] y) {
            sum = Add(x, z) s = Shape<end=1>(sum) narrow = Cast<to=6>(s)
            joined = Concat<axis=0>(narrow, heads) t = Cast<to=7>(joined) y = Reshape(sum, t) }""",
        {"x": (3, 8), "z": (3, 8)},
        heads=np.array([2, 4], np.int32),
    )
    assert operators(result) == "Add Reshape"


def test_a_computed_zero_keeps_its_meaning_under_allowzero():
    optimized(
        f"""g (float[A, B, 8] x) => (float[?, ?, 8] y) {{ {DIMS}
            t = Concat<axis=0>(b, a, eight)
            y = Reshape<allowzero=1>(x, t) }}""",
        *SIZES,
        {"x": (3, 0, 8)},
        eight=i64(8),
        **INDICES,
    )


def test_chained_reshapes_do_not_copy_a_size_from_the_wrong_tensor():
    result = optimized(
        """g (float[A, 4, 6] x) => (float[?, ?, ?] y) {
            flat = Reshape(x, first) y = Reshape(flat, second) }""",
        {"x": (2, 4, 6)},
        {"x": (5, 4, 6)},
        first=i64(-1, 12),
        second=i64(0, 3, 4),
    )
    assert operators(result) == "Reshape"


def test_dims_that_share_a_name_are_not_taken_to_be_equal():
    text = """g (float[N] x, float[N] z) => (int64[1] y) {
        a = Shape(x) b = Shape(z) y = Sub(a, b) }"""
    feeds = {"x": floats(5), "z": floats(2)}
    result = bevel.optimize(bevel.load(onnx_bytes(text)))
    assert bevel.Session(result, backends=["reference"]).run(feeds)["y"].tolist() == [3]


def test_declared_types_of_inner_values_are_not_trusted():
    result = bevel.optimize(
        bevel.load(
            onnx_bytes(
                """g (float[N] x) => (int64[1] y) <float[1] kept, int64[1, 1] at> {
                at = NonZero(x) kept = Compress(x, mask) y = Shape(kept) }""",
                mask=np.ones(3, bool),
            )
        )
    )
    assert bevel.Session(result, backends=["reference"]).run({"x": floats(3)})["y"].tolist() == [3]


@pytest.mark.parametrize(("opset", "expected"), [(13, "Shape Gather Sub"), (15, "Shape Sub")])
def test_arithmetic_is_spelled_anew_in_the_models_opset(opset, expected):
    result = optimized(
        f"""g (float[A, B, 8] x) => (float[?] y) {{ {DIMS}
            twice = Add(b, b) less = Sub(twice, b) n = Sub(less, step)
            y = ConstantOfShape(n) }}""",
        *SIZES,
        opset=opset,
        step=i64(1),
        **INDICES,
    )
    assert operators(result) == f"{expected} ConstantOfShape"


@pytest.mark.parametrize(
    "chain",
    [
        "half = Div(b, two) n = Mul(half, two)",
        "below = Sub(a, b) half = Div(below, two) n = Mul(half, half)",
        "f = Cast<to=1>(b) g = Mul(f, scale) h = Ceil(g) n = Cast<to=7>(h)",
        "big = Mul(b, huge) back = Div(big, huge) n = Abs(back)",
    ],
)
def test_rounding_and_wrapping_survive(chain):
    optimized(
        f"g (float[A, B, 8] x) => (float[?] y) {{ {DIMS} {chain} y = ConstantOfShape(n) }}",
        *SIZES,
        {"x": (1, 10, 8)},
        two=i64(2),
        huge=i64(1 << 61),
        scale=np.float32(0.7),
        **INDICES,
    )


def test_shape_values_that_are_outputs_survive_with_their_ranks():
    feeds = [{"x": (2, 3, 8)}, {"x": (1, 1, 8)}]
    text = f"""g (float[A, B, 8] x) => (int64[3] s, int64 b0, int64[1] b, int64[1] c) {{
        {DIMS} c = Gather(s, last) }}"""
    optimized(text, *feeds, last=i64(-1), **INDICES)


def test_a_tensor_that_is_computed_only_for_its_shape_goes():
    result = optimized(
        """g (float[A, B] x) => (float[?, ?] y) {
            e = Exp(x) t = Transpose(e) s = Shape(t) y = ConstantOfShape(s) }""",
        {"x": (2, 3)},
    )
    assert operators(result) == "Shape Gather ConstantOfShape"


def test_a_size_that_depends_on_data_is_read_from_the_tensor_that_has_it():
    result = optimized(
        """g (float[N] x) => (float[?] y, float[?] z) {
            r = Relu(x) at = NonZero(r) again = NonZero(r)
            s = Shape(at) n0 = Gather(s, one) n = Unsqueeze(n0, axes) y = ConstantOfShape(n)
            m = Shape<start=1>(again) z = Expand(half, m) }""",
        {"x": (9,)},
        {"x": np.zeros(4, np.float32)},
        half=np.float32(0.5),
        **INDICES,
    )
    assert operators(result) == "Relu NonZero Shape ConstantOfShape Expand"


def test_freezing_one_input_freezes_the_dims_named_alike_and_folds_their_arithmetic():
    text = f"""g (float[A, B, 8] x, float[A, C] z) => (float[?, 8] y, float[A, C] w) {{ {DIMS}
        n = Mul(a, b) t = Concat<axis=0>(n, eight) y = Reshape(x, t) w = Relu(z) }}"""
    feed = {"x": (2, 3, 8), "z": (2, 7)}
    result = optimized(text, feed, shapes={"x": (2, 3, 8)}, eight=i64(8), **INDICES)
    ports = [*result.graph.input, *result.graph.output]
    shapes = [[d.dim_param or d.dim_value for d in p.type.tensor_type.shape.dim] for p in ports]
    assert shapes == [[2, 3, 8], [2, "C"], [6, 8], [2, "C"]]
    assert operators(result) == "Reshape Relu"


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({"xx": (1, 4)}, "no input 'xx'; did you mean 'x'"),
        ({"x": (1, 5)}, r"'x' is float32\[N, 4\], and cannot be \(1, 5\)"),
        ({"x": (4,)}, "cannot be"),
        ({"x": (-1, 4)}, "cannot be"),
        ({"x": (3, 4)}, "cannot reshape"),
    ],
)
def test_a_shape_that_does_not_suit_the_model_is_refused(shapes, complaint):
    text = "g (float[N, 4] x) => (float[?, 8] y) { y = Reshape(x, t) }"
    with pytest.raises(bevel.BevelError, match=complaint):
        bevel.optimize(bevel.load(onnx_bytes(text, t=i64(-1, 8))), shapes)
