"""The forms that ONNX's reference implementation lacks or gets wrong, on the reference backend."""

import numpy as np
import pytest

from bevel import Session
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

UNBOUND = "pieces = SplitToSequence<keepdims=0>(x, one)"
APPENDED = "last = SequenceAt(pieces, one) longer = SequenceInsert(pieces, last, two)"
CONSTANTS = {
    "v": np.float32([1, 2, 0.5, 3]),
    "w": random_floats(4, 2, 3, 2),
    "by": np.float32([1, 1, 1.5, 0.7]),
    "up": np.float32([1, 1, 2, 1.5]),
    "s": np.float32(0.1),
    "boxes": np.float32([[0, 0, 4, 3], [1.5, -3, 9, 4.5], [2, 2, 2.2, 2]]),
    "images": np.array([0, 1, 1]),
    "one": np.array(1),
    "two": np.array(2),
    "three": np.array([3]),
    "pair": np.float32([-1, 1]),
    "places": np.ones((2, 4, 5, 6), np.int64).cumsum(3) % 6,
}


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = BatchNormalization<momentum=0.9>(x, v, v, v, v)", 11),
        ("y = Hardmax(x)", 11),
        ('y = Resize<mode="linear">(x, by)', 10),
        ('y = Upsample<mode="linear">(x, up)', 9),
        ("y = Scatter<axis=3>(x, places, x)", 9),
        ("q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", 13),
        ("y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,2]>(x, w, v)", 17),
        ('y = ConvTranspose<strides=[2,2], dilations=[2,1], auto_pad="SAME_LOWER">(x, w)', 17),
        ("y = ConvTranspose<strides=[3,2], output_shape=[16,10]>(x, w)", 17),
        ("y = AveragePool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,0,1], ceil_mode=1>(x)", 11),
        ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)", 12),
        ("y = MaxPool<kernel_shape=[3,3], pads=[1,0,2,1]>(x)", 12),
        ('y = MaxPool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_LOWER">(x)', 12),
        ('y = Conv<strides=[2,2], group=2, auto_pad="SAME_UPPER">(x, w, v)', 11),
        ("y = LRN<size=3, alpha=0.5>(x)", 13),
        ("y = LpNormalization<axis=1, p=1>(x)", 13),
        ("y = RoiAlign<output_height=2, sampling_ratio=2>(x, boxes, images)", 11),
        ("y = RoiAlign<output_width=3, spatial_scale=0.5>(x, boxes, images)", 16),
        ('y = RoiAlign<output_width=2, mode="max", sampling_ratio=1>(x, boxes, images)', 16),
        ("y = CumSum(x, three)", 14),
        ("y = OneHot(images, three, pair)", 14),
        (f"{UNBOUND} y = SequenceAt(pieces, one)", 14),
        (f"{UNBOUND} {APPENDED} y = ConcatFromSequence<axis=0>(longer)", 14),
        ("pieces = SplitToSequence<axis=2>(x, two) y = SequenceAt(pieces, two)", 14),
        ("y = GlobalMaxPool(x)", 13),
        ("y = GlobalLpPool(x)", 13),
        ("y = LpPool<kernel_shape=[2,2], pads=[1,0,0,1]>(x)", 18),
    ],
)
def test_the_reference_backend_agrees_with_onnxruntime(body, opset):
    model = onnx_bytes(f"g (float[N,4,5,6] x) => (y) {{ {body} }}", opset, **CONSTANTS)
    feeds = {"x": random_floats(2, 4, 5, 6)}
    actual = Session(model, backends=["reference"]).run(feeds)
    assert_close(actual, run_onnxruntime(model, feeds), 1e-5)
