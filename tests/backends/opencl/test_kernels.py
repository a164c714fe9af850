"""Each kernel against ONNX Runtime. The cases share ranks where they can, and so programs."""

import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime
from tests.support.edges import FILLED_ATTENTION, filled_attention_feeds

TYPES = {"float32": "float", "float64": "double"}


def model_of(body, feeds, outputs="y", **weights):
    """Every dim is left open, so that sizes reach the kernels only at run time."""
    inputs = ", ".join(
        f"{TYPES.get(x.dtype.name, x.dtype.name)}"
        f"[{','.join(f'{name}{axis}' for axis in range(x.ndim))}] {name}"
        for name, x in feeds.items()
    ).replace("[]", "")
    return onnx_bytes(f"g ({inputs}) => ({outputs}) {{ {body} }}", **weights)


def check(body, feeds, outputs="y", **weights):
    model = model_of(body, feeds, outputs, **weights)
    session = bevel.Session(model, backends=["opencl"])
    assert_close(session.run(feeds), run_onnxruntime(model, feeds), 1e-5)
    return [kernel.name for part in session.plan(feeds).partitions for kernel in part.kernels]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 33, 17), (17, 65)),
        ((1, 1, 1), (1, 1)),
        ((3, 70, 48), (3, 48, 130)),
        ((5, 7), (4, 7, 3)),
        ((2, 0, 4), (4, 3)),
        ((2, 3, 0), (0, 5)),
    ],
)
def test_matmul_covers_edges_of_tiles_and_broadcasts(a, b):
    check("y = MatMul(a, b)", {"a": random_floats(*a), "b": random_floats(*b, seed=1)})


def test_the_chain_after_a_product_runs_in_its_kernel():
    body = "p = Gemm<transB=1, alpha=0.5>(x, w, b) q = Relu(p) y = Add(q, x)"
    weights = {"w": random_floats(40, 40), "b": random_floats(40)}
    assert check(body, {"x": random_floats(9, 40)}, **weights) == ["matmul"]


def test_attention_with_a_mask():
    body = """t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) u = Mul(s, scale) m = Add(u, mask)
        p = Softmax<axis=-1>(m) y = MatMul(p, v)"""
    feeds = {name: random_floats(2, 3, 37, 8, seed=i) for i, name in enumerate("qkv")}
    feeds["mask"] = np.where(random_floats(2, 1, 1, 37) > 1, -np.inf, 0).astype("f")
    check(body, feeds, scale=np.float32(0.3))


@pytest.mark.parametrize(
    ("op", "attributes", "w"),
    [
        ("Conv", "pads=[1,1,1,1]", (70, 6, 3, 3)),
        ("Conv", "strides=[2,3], dilations=[2,1], pads=[0,2,1,0]", (5, 6, 2, 4)),
        ("Conv", 'group=2, auto_pad="SAME_LOWER", strides=[2,2]', (4, 3, 4, 3)),
        ("Conv", "group=6, pads=[1,2,0,2], strides=[1,2]", (6, 1, 3, 5)),
        ("Conv", "group=6, dilations=[2,2]", (12, 1, 3, 3)),
        ("ConvTranspose", "strides=[2,3], pads=[1,0,0,1], output_padding=[1,1]", (6, 4, 3, 3)),
        ("ConvTranspose", "group=2, dilations=[2,1]", (6, 2, 2, 2)),
    ],
)
def test_convolutions(op, attributes, w):
    channels = w[0] if op == "Conv" else 4
    weights = {"w": random_floats(*w), "b": random_floats(channels)}
    check(f"y = {op}<{attributes}>(x, w, b)", {"x": random_floats(2, 6, 11, 13)}, **weights)


def test_a_convolution_whose_weights_are_an_input():
    feeds = {"x": random_floats(1, 4, 6, 6), "w": random_floats(3, 4, 2, 3)}
    check("y = Conv(x, w)", feeds)


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
@pytest.mark.parametrize(
    "window", ["pads=[1,1,1,0]", "strides=[2,3], ceil_mode=1, pads=[1,0,1,1]", "dilations=[2,2]"]
)
def test_pools(op, window):
    check(f"y = {op}kernel_shape=[3,2], {window}>(x)", {"x": random_floats(2, 5, 10, 12) - 3})


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_on_any_axis_without_overflow(op, axis):
    check(f"y = {op}<axis={axis}>(x)", {"x": random_floats(3, 5, 150) * 30 + 500})


def test_normalization_keeps_its_accuracy_at_a_large_mean():
    x, gain = random_floats(2, 3, 130) + 1000, random_floats(130)
    model = model_of("y = LayerNormalization(x, gain, gain)", {"x": x}, gain=gain)
    centred = x.astype("d") - x.mean(-1, "d", keepdims=True)
    expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * gain + gain
    assert_close(bevel.Session(model, backends="opencl").run({"x": x})["y"], expected.astype("f"))


@pytest.mark.parametrize(
    ("op", "axes", "keep"),
    [("Mean", [0, 2], 1), ("Sum", [0, 1, 2], 0), ("Max", [0, 2], 0), ("Prod", [1], 1)],
)
def test_reductions(op, axes, keep):
    body = f"y = Reduce{op}<keepdims={keep}>(x, axes)"
    check(body, {"x": random_floats(3, 4, 70) + 0.5}, axes=np.array(axes))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_adds_and_crops(mode):
    x = random_floats(4, 6)
    model = model_of(f'y = Pad<mode="{mode}">(x, p)', {"x": x}, p=np.array([2, -1, 3, 2]))
    expected = np.pad(x[:, 1:], [(2, 3), (0, 2)], mode)
    assert_close(bevel.Session(model, backends="opencl").run({"x": x})["y"], expected, 0)


@pytest.mark.parametrize(
    "how",
    [
        'mode="linear"',
        'mode="nearest"',
        'coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
    ],
)
def test_resize_by_scales_and_to_sizes(how):
    body = f"y = Resize<{how}>(x, , scales) z = Resize<{how}>(x, , , sizes)"
    ends = {"scales": np.array([1, 1, 2, 0.6], "f"), "sizes": np.array([1, 3, 4, 20])}
    check(body, {"x": random_floats(1, 3, 6, 7)}, "y, z", **ends)


def test_strided_views_are_joined():
    body = """t = Transpose(x) s = Slice(t, starts, ends, axes, steps)
        a, b = Split<num_outputs=2, axis=1>(s) y = Concat<axis=0>(b, a)"""
    ranges = {"starts": [-2], "ends": [0], "axes": [0], "steps": [-2]}
    assert set(check(body, {"x": random_floats(6, 9)}, **ranges)) == {"copy"}


def test_gathers_take_negative_indices():
    feeds = {"x": random_floats(4, 5), "i": np.array([[0, -1, 2], [-4, 3, 3]])}
    check("y = Gather<axis=1>(x, i) z = GatherElements(x, i)", feeds, "y, z")


def test_an_index_out_of_range_is_an_error_and_the_next_run_is_sound():
    x, good = random_floats(4, 5), np.array([[0, 1, 2], [2, 1, 0]])
    model = model_of("[pick] y = Gather<axis=1>(x, i)", {"x": x, "i": good})
    session = bevel.Session(model, backends="opencl")
    with pytest.raises(bevel.BevelError, match=r"'pick'.*index 5 is out of range"):
        session.run({"x": x, "i": good + 3})
    assert_close(session.run({"x": x, "i": good})["y"], x[:, good], 0)


def test_shape_values_reach_a_kernel_without_a_copy():
    feeds = {"x": random_floats(3, 2)}
    assert check("s = Shape(x) f = Cast<to=1>(s) y = Mul(x, f)", feeds) == ["elementwise"]


def each_in_its_row(calls, feeds, **weights):
    """One chain, and so one program, whose row `i` is the result of `calls[i]`."""
    lines = [f"y0 = {calls[0]}"]
    for i, call in enumerate(calls[1:], 1):
        lines += [
            f"f{i} = {call}",
            f"c{i} = Equal(row, n{i})",
            f"y{i} = Where(c{i}, f{i}, y{i - 1})",
        ]
        weights[f"n{i}"] = np.int32(i)
    feeds = {name: np.tile(x, (len(calls), 1)) for name, x in feeds.items()}
    feeds["row"] = np.indices(feeds["x"].shape, np.int32)[0]
    model = model_of(" ".join(lines), feeds, f"y{len(calls) - 1}", **weights)
    (ours,) = bevel.Session(model, backends="opencl").run(feeds).values()
    (theirs,) = run_onnxruntime(model, feeds).values()
    for call, row, expected in zip(calls, ours, theirs, strict=True):
        np.testing.assert_allclose(row, expected, rtol=1e-5, atol=1e-6, err_msg=call)


@pytest.mark.parametrize(
    "calls",
    [
        "Abs Neg Sign Ceil Floor Round Sqrt Reciprocal Exp Log Erf Sigmoid Softplus",
        'Relu HardSwish HardSigmoid Elu<alpha=2.0> LeakyRelu Gelu Gelu<approximate="tanh">',
        "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh",
    ],
    ids=["plain", "activations", "angles"],
)
def test_functions_of_floats(calls):
    x = np.array([-20, -2.5, -1.5, -0.3, 0, 0.5, 0.9, 1.5, 7, 30], "f")
    each_in_its_row([f"{call}(x)" for call in calls.split()], {"x": x})


def test_arithmetic_passes_nan_on():
    x, z = np.array([[-2, 0.5, 3, np.nan, 1], [2, -1, 0.25, 1, np.nan]], "f")
    calls = [f"{op}(x, z)" for op in ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu")]
    each_in_its_row([*calls, "Relu(x)"], {"x": x, "z": z})


def test_integers_wrap_round():
    x, z = np.array([[2**31 - 1, -(2**31), -7, 0], [2, -1, 5, 9]], np.int32)
    ops = ("Add", "Sub", "Mul", "Max", "Min", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    each_in_its_row([f"{op}(x, z)" for op in ops] + ["BitwiseNot(x)", "Abs(z)"], {"x": x, "z": z})


def test_comparisons_and_casts():
    body = """b = Cast<to=9>(x) i = Cast<to=7>(x) p = Less(i, zero) q = IsInf<detect_negative=0>(z)
        r = Xor(b, p) s = Not(q) t = And(r, s) n = IsNaN(z) y = Or(t, n)"""
    x, z = np.array([[0.5, -0.5, -3, 0, 2, 2, 0], [0, 0, 0, 0, np.inf, -np.inf, np.nan]], "f")
    check(body, {"x": x, "z": z}, zero=np.int64(0))


def test_where_in_attention_puts_its_fill_in_the_place_of_any_score():
    session = bevel.Session(FILLED_ATTENTION.SerializeToString(), backends=["opencl"])
    for feeds in filled_attention_feeds():
        assert_close(session.run(feeds), run_onnxruntime(FILLED_ATTENTION, feeds), 1e-5)


def test_a_constant_row_normalizes_to_zero():
    rows = np.repeat(random_floats(20, 1) * 100, 771, axis=1)
    model = model_of("y = LayerNormalization<epsilon=1e-12>(x, g)", {"x": rows}, g=rows[0])
    assert not bevel.Session(model, backends=["opencl"]).run({"x": rows})["y"].any()
