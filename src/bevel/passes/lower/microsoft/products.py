"""Products and convolutions that ONNX Runtime's optimizer has joined with their neighbours."""

from collections.abc import Sequence

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.lower.microsoft.activations import activated
from bevel.passes.lower.registry import lowering
from bevel.passes.quantized.scaling import arithmetic, as_float
from bevel.passes.rewrite import Patch


def _without_activation(node: Node) -> dict[str, object]:
    return {name: a for name, a in node.attributes.items() if not name.startswith("activation")}


@lowering("com.microsoft.FusedConv")
def conv(
    patch: Patch,
    *inputs: Value | None,
    node: Node,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value | None:
    y = patch.add("Conv", *inputs[:3], **_without_activation(node))
    if residual := node.input(3):
        y = patch.add("Add", y, residual)
    return activated(patch, y, activation, dict(enumerate(activation_params)))


@lowering("com.microsoft.FusedGemm")
def gemm(patch: Patch, *inputs: Value | None, node: Node, activation: str = "") -> Value | None:
    names = ("alpha", "gamma" if activation == "Selu" else "beta")
    given = {index: node.attributes.get(f"activation_{name}") for index, name in enumerate(names)}
    y = patch.add("Gemm", *inputs, **_without_activation(node))
    return activated(patch, y, activation, {n: a for n, a in given.items() if a is not None})


@lowering("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def matmul(patch: Patch, *inputs: Value | None, node: Node, alpha: float = 1.0) -> Value | None:
    """`transBatch` makes the first axis that of the rows. A vector is never transposed."""
    factors = []
    for side, x in zip("AB", inputs, strict=False):
        if x is None:
            return None
        order = list(range(x.rank))
        if node.attributes.get(f"transBatch{side}") and x.rank > 2:
            order.insert(-1, order.pop(0))
        if node.attributes.get(f"trans{side}"):
            order[-2:] = order[:-3:-1]
        factors.append(patch.transpose(x, order))
    y = patch.add("MatMul", *factors)
    return y if alpha == 1 else patch.add("Mul", y, alpha)


def scaled_integer_product(patch: Patch, *operands: Value | None) -> Value:
    """Of two factors, their scales and their zero points. A vector of `a`'s lies along its rows."""
    a, b, a_scale, b_scale, a_zero, b_zero = operands
    assert a_scale is not None and b_scale is not None
    sums = patch.add("MatMulInteger", a, b, a_zero, b_zero)
    if a_scale.rank == 1:
        a_scale = patch.reshape(a_scale, () if a_scale.size == 1 else (a_scale.size, 1))
    scale = arithmetic(patch, "Mul", as_float(patch, a_scale), as_float(patch, b_scale))
    return patch.add("Mul", patch.cast(sums, np.float32), scale)


@lowering("com.microsoft.MatMulIntegerToFloat")
def integer_to_float(patch: Patch, *_: Value | None, node: Node) -> Value | None:
    if None in map(node.input, range(4)):
        return None
    y = scaled_integer_product(patch, *map(node.input, range(6)))
    return patch.add("Add", y, node.input(6)) if node.input(6) else y


@lowering("com.microsoft.DynamicQuantizeMatMul")
def quantize_and_multiply(patch: Patch, *_: Value | None, node: Node) -> Value | None:
    x, b, b_scale, b_zero, bias = map(node.input, range(5))
    if None in (x, b, b_scale):
        return None
    a, a_scale, a_zero = patch.add_node("DynamicQuantizeLinear", x, outputs=3).outputs
    y = scaled_integer_product(patch, a, b, a_scale, b_scale, a_zero, b_zero)
    return patch.add("Add", y, bias) if bias else y
