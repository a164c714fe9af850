"""ResNet-50 with seeded weights, so that tests need no PyTorch. Its BatchNorms are not folded."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]  # width, blocks, stride


class Builder:
    def __init__(self):
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)

    def node(self, op, *inputs, **attributes):
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(self, shape, spread, centre=0.0):
        array = centre + spread * (2 * self.random.random(shape, dtype=np.float32) - 1)
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def convolution(self, x, inputs, outputs, size, stride=1, gain=1.0):
        kernel = self.weight((outputs, inputs, size, size), (6 / (inputs * size * size)) ** 0.5)
        x = self.node("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)
        scale, variance = self.weight(outputs, gain / 4, gain), self.weight(outputs, 0.25, 1)
        bias, mean = self.weight(outputs, 0.1), self.weight(outputs, 0.1)
        return self.node("BatchNormalization", x, scale, bias, mean, variance)

    def bottleneck(self, x, channels, width, stride):
        y = self.node("Relu", self.convolution(x, channels, width, 1))
        y = self.node("Relu", self.convolution(y, width, width, 3, stride))
        y = self.convolution(y, width, 4 * width, 1, gain=0.3)
        if channels != 4 * width:
            x = self.convolution(x, channels, 4 * width, 1, stride, gain=0.7)
        return self.node("Relu", self.node("Add", y, x))


def build_resnet50():
    net, channels = Builder(), 64
    x = net.node("Relu", net.convolution("pixel_values", 3, channels, 7, stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks, stride in STAGES:
        for block in range(blocks):
            x = net.bottleneck(x, channels, width, 1 if block else stride)
            channels = 4 * width
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    net.node("Gemm", x, net.weight((1000, channels), 0.03), net.weight(1000, 0.1), transB=1)
    net.nodes[-1].output[0] = "logits"
    image = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(net.nodes, "resnet50", [image], [logits], net.weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
