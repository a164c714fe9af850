"""MatMulInteger and ConvInteger are exact, in every layout that a processor may call for."""

from dataclasses import replace

import numpy as np
import pytest

from bevel.jit.target import host_target
from tests.support import assert_close, onnx_bytes, run_onnxruntime
from tests.support.guarded import TARGETS, guarded_session

U8, I8 = np.uint8, np.int8


# An emulated target packs words as VNNI or SDOT would, and multiplies them lane by lane.
VNNI = replace(host_target(), name="vnni-emulated", lanes=16, registers=32)
each_layout = pytest.mark.parametrize("target", [*TARGETS.values(), VNNI], ids=[*TARGETS, "vnni"])


def random_bytes(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


def typed(x, free=()):
    dims = ", ".join(f"d{axis}" if axis in free else str(n) for axis, n in enumerate(x.shape))
    return f"{x.dtype.name.replace('float32', 'float')}[{dims}]"


def run(model, feeds, target=None, threads=1):
    return guarded_session(model, target, threads).run(feeds)["y"]


def convolved(x, w, group=1, strides=None, dilations=None, pads=None):
    """ONNX's definition, on int64."""
    rank = x.ndim - 2
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    extents = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, extents, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    image = windows.shape[2 : x.ndim]
    windows = windows.reshape(len(x), group, w.shape[1], np.prod(image), -1)
    filters = w.reshape(group, len(w) // group, w.shape[1], -1)
    return np.einsum("ngcpk,gfck->ngfp", windows, filters).reshape(len(x), len(w), *image)


def check_convolution(
    target, shape, filters, dtypes=(I8, I8), w_zero=0, free=(0,), threads=1, **given
):
    x, w = random_bytes(shape, dtypes[0]), random_bytes(filters, dtypes[1], 1)
    x_zero, w_zero = dtypes[0](77), np.array(w_zero, dtypes[1])
    attributes = ", ".join(f"{name} = {value}" for name, value in {"group": 1, **given}.items())
    model = onnx_bytes(
        f"""g ({typed(x, free)} x) => (int32[{", ".join("?" * x.ndim)}] y)
        {{ y = ConvInteger<{attributes}>(x, w, x_zero, w_zero) }}""",
        w=w,
        x_zero=x_zero,
        w_zero=w_zero,
    )
    centred = w.astype(np.int64) - w_zero.reshape(-1, *[1] * (w.ndim - 1))
    expected = convolved(x.astype(np.int64) - x_zero, centred, **given)
    assert_close(run(model, {"x": x}, target, threads), expected.astype(np.int32))


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 3, 8, 12), (4, 3, 3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ((1, 10, 5, 7), (42, 5, 2, 3), {"group": 2, "dilations": [2, 1], "dtypes": (U8, I8)}),
        ((2, 19, 7, 6), (19, 1, 5, 3), {"group": 19, "strides": [1, 2], "pads": [2, 1, 3, 4]}),
    ],
    ids=["narrow", "grouped", "depthwise"],
)
@each_layout
def test_convolutions_are_exact_on_every_target(target, shape, filters, options):
    check_convolution(target, shape, filters, **options)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((1, 8, 4, 6), (8, 1, 3, 3), {"group": 8, "pads": [1, 1, 1, 1]}),
        ((2, 3, 5, 4), (6, 1, 2, 2), {"group": 3, "dilations": [2, 2], "free": (0, 2, 3)}),
        ((1, 2, 900), (2, 1, 7), {"group": 2, "pads": [6, 0], "dtypes": (U8, U8), "w_zero": 9}),
        ((1, 300, 3, 50), (300, 1, 3, 3), {"group": 300, "pads": [1] * 4, "threads": 3}),
        ((1, 4, 3, 8), (8, 2, 1, 1), {"group": 2}),
        ((1, 8, 23, 9), (8, 1, 5, 3), {"group": 8, "strides": [2, 1], "pads": [2, 1, 2, 1]}),
        ((2, 5, 23), (1, 5, 3), {"dilations": [3], "pads": [1, 2], "free": (0, 2)}),
        ((2, 2, 3, 4, 5), (3, 2, 2, 2, 2), {"pads": [1, 0, 1, 0, 1, 0], "strides": [2, 1, 1]}),
        (
            (1, 8, 5, 5),
            (3, 8, 1, 1),
            {"strides": [2, 2], "dtypes": (U8, U8), "w_zero": [0, 9, 255]},
        ),
        ((2, 7, 30, 31), (70, 7, 3, 3), {"pads": [1] * 4, "free": (0, 2, 3), "threads": 3}),
    ],
)
def test_convolutions_of_any_geometry_are_exact(shape, filters, options):
    check_convolution(None, shape, filters, **options)


def test_weights_with_a_zero_point_stay_bytes_with_vnni():
    check_convolution(VNNI, (1, 2, 3, 2), (70, 2, 2, 1), w_zero=-99, free=(1,), pads=[1] * 4)


@pytest.mark.parametrize("largest", [64, 65])
@each_layout
def test_the_largest_products_do_not_saturate(target, largest):
    x = np.repeat(np.array([[255], [0], [254]], U8), 1030, axis=1)
    w = np.tile(np.array([largest, -largest, 1], I8), (1030, 7))
    model = onnx_bytes(f"g ({typed(x)} x) => (int32[3, 21] y) {{ y = MatMulInteger(x, w) }}", w=w)
    assert_close(run(model, {"x": x}, target), x.astype(np.int32) @ w.astype(np.int32))


@each_layout
def test_seven_bit_weights_are_paired_only_where_they_cannot_overflow(target):
    """Each row of `x` is the worst that there is for one column."""
    w = np.random.default_rng(0).normal(0, 18, (259, 40)).clip(-64, 64).astype(I8)
    w[:8, 0], w[8:12, 1] = 64, -64
    x = np.concatenate([w.T > 0, w.T < 0]).astype(U8) * U8(255)
    model = onnx_bytes(f"g ({typed(x)} x) => (int32[80, 40] y) {{ y = MatMulInteger(x, w) }}", w=w)
    assert_close(run(model, {"x": x}, target), x.astype(np.int32) @ w.astype(np.int32))


@pytest.mark.parametrize("w_zero", [128, 0, 255])
def test_the_few_large_weights_of_a_trained_filter_are_cut_up(w_zero):
    rng = np.random.default_rng(w_zero)
    w = (w_zero + rng.normal(0, 22, (201, 20))).clip(0, 255).astype(U8)
    w[:4, 0], w[8:12, 1], w[199:, 19] = 0, 255, 255 - w_zero
    x = np.concatenate([w_zero < w.T, w_zero > w.T]).astype(U8) * U8(255)
    model = onnx_bytes(
        f"g ({typed(x)} x) => (int32[40, 20] y) {{ y = MatMulInteger(x, w, , w_zero) }}",
        w=w,
        w_zero=U8(w_zero),
    )
    assert_close(run(model, {"x": x}), x.astype(np.int32) @ (w.astype(np.int32) - w_zero))


def test_pruned_and_narrow_filters_are_exact_in_windows_with_margins():
    x = random_bytes((2, 6, 7, 5), U8) | U8(0xE0)
    w = np.random.default_rng(0).normal(0, 25, (18, 3, 3, 2)).clip(-128, 127).astype(I8)
    w[:, :, 1], w[3, :, 0] = 0, 127
    model = onnx_bytes(
        f"""g ({typed(x, (2, 3))} x) => (int32[?, ?, ?, ?] y)
        {{ y = ConvInteger<group = 2, pads = [1, 1, 1, 0]>(x, w) }}""",
        w=w,
    )
    expected = convolved(x.astype(np.int64), w.astype(np.int64), 2, pads=[1, 1, 1, 0])
    assert_close(run(model, {"x": x}), expected.astype(np.int32))


@pytest.mark.parametrize("target", [None, VNNI], ids=["host", "vnni"])
def test_one_compiled_product_takes_any_rows_and_a_zero_point_from_the_feed(target):
    w, w_zero = random_bytes((33, 100), U8), random_bytes(100, U8, 1)
    model = onnx_bytes(
        """g (uint8[B, M, K] x, uint8 zero) => (int32[B, M, 100] y)
        { y = MatMulInteger(x, w, zero, w_zero) }""",
        w=w,
        w_zero=w_zero,
    )
    session = guarded_session(model, target, threads=2)
    for rows, zero in [(1, 0), (0, 1), (13, 255), (150, 31)]:
        x = random_bytes((2, rows, 33), U8)
        expected = (x.astype(np.int32) - zero) @ (w.astype(np.int32) - w_zero)
        assert_close(session.run({"x": x, "zero": np.array(zero, U8)})["y"], expected)


@pytest.mark.parametrize("columns", [2, 40])
def test_the_chain_after_a_product_reads_operands_of_every_broadcast(columns):
    model = onnx_bytes(
        f"""g (int8[6, 5] x, int32[6, 1] row, int32[{columns}, 6] turned) => (int32[6, {columns}] y)
        {{
            sums = MatMulInteger(x, w)
            biased = Add(bias, sums)
            divided = Div(biased, row)
            whole = Transpose(turned)
            y = Sub(divided, whole)
        }}""",
        w=random_bytes((5, columns), I8),
        bias=np.arange(columns, dtype=np.int32) * 1000,
    )
    feeds = {
        "x": random_bytes((6, 5), I8),
        "row": np.arange(1, 7, dtype=np.int32)[:, None],
        "turned": random_bytes((columns, 6), np.int32),
    }
    assert_close(run(model, feeds), run_onnxruntime(model, feeds)["y"])
