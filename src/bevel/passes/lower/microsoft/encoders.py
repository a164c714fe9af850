"""The sums that ONNX Runtime's transformer optimizer joins with a layer normalization."""

import numpy as np

from bevel.graph import Node, Value, present
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch, Replacement


@lowering("com.microsoft.SkipLayerNormalization")
def skip(patch: Patch, *_: Value | None, node: Node, epsilon: float = 1e-12) -> Replacement:
    """The bias comes first, to join the product that makes `x`."""
    x, residual, scale, shift, bias = map(node.input, range(5))
    total = patch.add("Add", patch.add("Add", x, bias) if bias else x, residual)
    wanted = 3 if present(node.outputs[1:3]) else 1
    made = patch.add_node(
        "LayerNormalization", total, scale, shift, axis=-1, epsilon=epsilon, outputs=wanted
    )
    return [*made.outputs, *[None] * (3 - wanted), total]


@lowering("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization")
def embed(patch: Patch, *_: Value | None, node: Node, epsilon: float = 1e-12) -> Replacement:
    is_quantized = node.op_type.startswith("Q")
    ids, mask = present(node.inputs)[0], node.input(7)
    batch, length = ids.shape

    def real(x: Value | None, port: int) -> Value | None:
        """The five quantized inputs have their scales from port 8, and zero points from 13."""
        if not is_quantized:
            return x
        return patch.add("DequantizeLinear", x, node.input(port + 6), node.input(port + 11))

    def looked_up(port: int, indices: Value | None) -> Value | None:
        if indices is None:
            return real(patch.add("Slice", node.input(port), [0], [length], [0]), port)
        return real(patch.add("Gather", node.input(port), indices, axis=0), port)

    positions = looked_up(3, None if is_quantized else node.input(8))
    total = patch.add("Add", looked_up(2, ids), positions)
    if segment_ids := node.input(1):
        total = patch.add("Add", total, looked_up(4, segment_ids))
    scale, shift = (real(node.input(port), port) for port in (5, 6))
    y = patch.add("LayerNormalization", total, scale, shift, axis=-1, epsilon=epsilon)
    if mask is None:
        return [y, patch.add("Expand", np.int32(0), [batch]), total]
    ones = patch.cast(patch.add("Equal", mask, 1), np.int32)
    return [y, patch.add("ReduceSum", ones, [1], keepdims=0), total]
