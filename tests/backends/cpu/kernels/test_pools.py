import numpy as np
import pytest

from tests.backends.cpu.kernels.support import by_onnxruntime, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


@each_target
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools(target, op):
    body = f"y = {op}<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)"
    for size in (*SIZES, 131):
        x = sample((2, size, 5, size or 1))
        wide = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
        windows = np.lib.stride_tricks.sliding_window_view(wide, (3, 3), (2, 3))[:, :, ::2, ::2]
        expected = (np.nanmax if op == "MaxPool" else np.nanmean)(windows, (4, 5))
        assert_close(run(target, body, layout="channels-last", x=x), expected, 1e-6)


WINDOWS = [
    ((31,), "kernel_shape=[12], strides=[2], ceil_mode=1"),
    ((8, 9), "kernel_shape=[3, 2], strides=[3, 2], pads=[1, 1, 1, 0], ceil_mode=1"),
    ((8, 9), "kernel_shape=[2, 3], dilations=[3, 2], pads=[1, 2, 1, 1]"),
    ((8, 9), 'kernel_shape=[3, 4], strides=[2, 2], auto_pad="SAME_LOWER"'),
    ((4, 5, 6), "kernel_shape=[2, 2, 3], strides=[1, 2, 2], pads=[0, 1, 1, 1, 0, 1]"),
]


@pytest.mark.parametrize(
    ("layout", "channels"), [("row-major", 1), ("channels-last", 2), ("row-major", 5)]
)
@pytest.mark.parametrize(("image", "window"), WINDOWS)
@pytest.mark.parametrize(
    ("call", "outputs"),
    [
        ("AveragePool<count_include_pad=0", "y"),
        ("AveragePool<count_include_pad=1", "y"),
        ("MaxPool<storage_order=0", "y"),
        ("MaxPool<storage_order=0", "y, i"),
        ("MaxPool<storage_order=1", "y, i"),
    ],
)
def test_windows(layout, channels, image, window, call, outputs):
    body, x = f"{outputs} = {call}, {window}>(x)", sample((2, channels, *image))
    expected = by_onnxruntime(body, outputs=outputs, x=x)
    assert_close(run(None, body, outputs=outputs, layout=layout, fixed=True, x=x), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_max_pool_of_bytes(dtype):
    body, x = "y = MaxPool<kernel_shape=[2, 2], pads=[1, 1, 1, 1]>(x)", sample((1, 17, 4, 4), dtype)
    assert_close(run(None, body, x=x), by_onnxruntime(body, x=x))


@each_target
@pytest.mark.parametrize(("image", "window"), WINDOWS)
@pytest.mark.parametrize("call", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
def test_wide_planes(target, image, window, call):
    body, x = f"y = {call}{window}>(x)", sample((2, 19, *image[:-1], image[-1] + 70))
    tolerance = 0 if call.startswith("Max") else 1e-6
    assert_close(run(target, body, fixed=True, x=x), by_onnxruntime(body, x=x), tolerance)
