"""A small network, and what ONNX Runtime's static quantizer makes of it."""

import numpy as np
import onnx

import bevel
from tests.support import onnx_bytes

TEXT = """g (float[1,3,12,12] x) => (float[1,4,3,3] y) {
    [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(x, w1) r1 = Relu(c1)
    pool = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
    [conv2] c2 = Conv<pads = [1, 1, 1, 1]>(pool, w2) r2 = Relu(c2)
    [conv3] c3 = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(r2, w3) r3 = Relu(c3)
    [conv4] y = Conv(r3, w4)
}"""


def convolutions_by_onnxruntime(folder, form):
    from onnxruntime import quantization

    random = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 8, 3, 3), "w4": (4, 8, 1, 1)}
    weights = {name: random.standard_normal(s, np.float32) / 4 for name, s in shapes.items()}
    feeds = {"x": random.standard_normal((1, 3, 12, 12), np.float32)}
    original = onnx_bytes(TEXT, **weights)

    class Reader:
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    kind = quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8
    quantization.quantize_static(
        onnx.load_from_string(original),
        folder / "int8.onnx",
        Reader(),
        quant_format=quantization.QuantFormat[form],
        activation_type=kind,
    )
    return bevel.load(original), bevel.load(folder / "int8.onnx"), feeds
