"""ONNX Runtime's GELUs, and the activations that it names in a fused node."""

from collections.abc import Mapping

from bevel.graph import Node, Value
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch

# ONNX's activations, with the attributes that a fused node gives by position.
_PARAMETERS = {
    "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (), "LeakyRelu": ("alpha",),
    "Relu": (), "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (),
    "Tanh": (), "ThresholdedRelu": ("alpha",),
}  # fmt: skip
_SCALED = {"ScaledTanh": "Tanh", "ParametricSoftplus": "Softplus"}


def activated(patch: Patch, x: Value, op: str, given: Mapping[int, float]) -> Value | None:
    """None for an activation that is not known."""
    if op == "Clip":
        return patch.add("Clip", x, given.get(0), given.get(1))
    if op in _SCALED:
        curve = patch.add(_SCALED[op], patch.add("Mul", x, given.get(1, 1.0)))
        return patch.add("Mul", curve, given.get(0, 1.0))
    if op not in _PARAMETERS:
        return None if op else x
    return patch.add(op, x, **{a: given[n] for n, a in enumerate(_PARAMETERS[op]) if n in given})


@lowering("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(patch: Patch, *_: Value | None, node: Node) -> Value:
    x = patch.add("Add", *node.inputs) if node.input(1) else node.input(0)
    return patch.add("Gelu", x, approximate="tanh" if node.op_type == "FastGelu" else "none")


@lowering("com.microsoft.QuickGelu")
def quick_gelu(patch: Patch, *_: Value | None, node: Node, alpha: float = 1.702) -> Value:
    x = node.input(0)
    return patch.add(
        "Mul", x, patch.add("Sigmoid", x if alpha == 1 else patch.add("Mul", x, alpha))
    )
