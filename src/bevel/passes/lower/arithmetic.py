"""Element-wise operators in their old, variadic or composite forms."""

from functools import reduce

import numpy as np

from bevel.graph import Node, Value, present
from bevel.ops import protos
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch, Replacement, scalar

_FLOAT_MAX = float(np.finfo(np.float32).max)


@lowering("Sum", "Mean", "Max", "Min")
def variadic(patch: Patch, *terms: Value, node: Node) -> Value | None:
    op = node.op if node.op in ("Max", "Min") else "Add"
    if op == node.op and len(terms) == 2:
        return None
    total = reduce(lambda a, b: patch.add(op, a, b), terms)
    return patch.add("Div", total, len(terms)) if node.op == "Mean" else total


@lowering("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")
def aligned_at_axis(
    patch: Patch, a: Value, b: Value, *, node: Node, axis: int | None = None
) -> Value | None:
    """Before opset 7, an attribute said where the second operand's axes began."""
    if axis is None:
        return None
    return patch.add(
        node.op, a, patch.reshape(b, b.shape + (1,) * (a.rank - axis % a.rank - b.rank))
    )


@lowering("Clip")
def clip(patch: Patch, x: Value, *_: Value | None, node: Node) -> Value | None:
    if node.version >= 11:
        return None
    low, high = node.attributes.get("min", -_FLOAT_MAX), node.attributes.get("max", _FLOAT_MAX)
    return patch.add("Clip", x, low, high)


@lowering("CastLike")
def cast_like(patch: Patch, x: Value, like: Value, *, node: Node) -> Value:
    code = protos.dtype_to_code(like.dtype)
    return patch.add("Cast", x, to=code, version=node.version, **node.attributes)


@lowering("Dropout")
def dropout(
    patch: Patch, x: Value, ratio: Value | None = None, training: Value | None = None, *, node: Node
) -> Replacement:
    if training is not None and scalar(training) != 0 and scalar(ratio) != 0:
        return None
    if not present(node.outputs[1:]):
        return x
    return [x, patch.add("Expand", np.ones((), x.dtype if node.version < 10 else bool), x.shape)]


def _near_zero(patch: Patch, x: Value, near: Value, far: Value) -> Value:
    return patch.add("Where", patch.add("Less", patch.add("Abs", x), 0.5), near, far)


@lowering("Expm1")
def expm1(patch: Patch, x: Value) -> Value:
    """Near zero, `exp(x) - 1` would cancel, and `tanh(x / 2) * (exp(x) + 1)` does not."""
    power = patch.add("Exp", x)
    near = patch.add("Mul", patch.add("Tanh", patch.add("Mul", x, 0.5)), patch.add("Add", power, 1))
    return _near_zero(patch, x, near, patch.add("Sub", power, 1))


@lowering("Log1p")
def log_of_one_plus(patch: Patch, x: Value) -> Value:
    """Near zero, adds back what rounding `1 + x` lost."""
    rounded = patch.add("Add", x, 1)
    lost = patch.add("Sub", x, patch.add("Sub", rounded, 1))
    log = patch.add("Log", rounded)
    return _near_zero(patch, x, patch.add("Add", log, patch.add("Div", lost, rounded)), log)


@lowering("Celu")
def celu(patch: Patch, x: Value, *, alpha: float = 1.0) -> Value:
    """The body that ONNX defines is the first form, which holds only for a positive `alpha`."""
    scaled = patch.add("Div", x, alpha)
    if alpha > 0:
        return patch.add("Mul", patch.add("Elu", scaled), alpha)
    below = patch.add("Mul", expm1(patch, scaled), alpha)
    return patch.add("Where", patch.add("Less", x, 0), below, x)


@lowering("Shrink")
def shrink(patch: Patch, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """`bias` and `lambd` keep their fractions beside integers, and only the result is cut."""
    real = x if x.dtype.kind == "f" else patch.cast(x, np.result_type(x.dtype, np.float32))
    above = patch.add("Where", patch.add("Greater", real, lambd), patch.add("Sub", real, bias), 0)
    y = patch.add("Where", patch.add("Less", real, -lambd), patch.add("Add", real, bias), above)
    return patch.cast(y, x.dtype)
