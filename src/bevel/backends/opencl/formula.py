"""Element-wise operators in OpenCL C, and the chain of them that ends a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bevel.backends.opencl.registry import F32
from bevel.backends.opencl.source import Argument, c_type
from bevel.backends.tensor import Tensor
from bevel.graph import DType, Node, present
from bevel.ops.fused import Step

_ANY = {
    "Max": "LARGER({0}, {1})",
    "Min": "SMALLER({0}, {1})",
    "Clip": "SMALLER(LARGER({0}, {1}), {2})",
    "Relu": "{0} < 0 ? 0 : {0}",
    "Abs": "{0} <= 0 ? 0 - {0} : {0}",
    "Neg": "-{0}",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "PRelu": "{0} < 0 ? {0} * {1} : {0}",
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "Cast": "{0}",
}
_LIBRARY = "Ceil Floor Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
_FLOATS = {
    **_ANY,
    **{op: f"{op.lower()}({{0}})" for op in _LIBRARY.split()},
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Pow": "pow({0}, (float){1})",
    "Round": "rint({0})",
    "Reciprocal": "1 / {0}",
    "Sigmoid": "1 / (1 + exp(-{0}))",
    "Softplus": "LARGER({0}, 0) + log1p(exp(-fabs({0})))",
    "Elu": "{0} < 0 ? {alpha} * expm1({0}) : {0}",
    "LeakyRelu": "{0} < 0 ? {alpha} * {0} : {0}",
    "HardSigmoid": "SMALLER(LARGER({alpha} * {0} + {beta}, 0), 1)",
    "HardSwish": "{0} * clamp({0} / 6 + 0.5f, 0.0f, 1.0f)",
    "Gelu": "0.5f * {0} * (1 + erf({0} * M_SQRT1_2_F))",
    "IsNaN": "{0} != {0}",
    "IsInf": "isinf({0}) && ({0} < 0 ? {detect_negative} : {detect_positive}) != 0",
}
_TANH_GELU = "0.5f * {0} * (1 + tanh(0.7978845608f * ({0} + 0.044715f * {0} * {0} * {0})))"
# ONNX's integers wrap round, and in C only unsigned ones do.
_INTEGERS = {
    **_ANY,
    "Add": "(ulong){0} + (ulong){1}",
    "Sub": "(ulong){0} - (ulong){1}",
    "Mul": "(ulong){0} * (ulong){1}",
    "Not": "!{0}",
    "And": "{0} && {1}",
    "Or": "{0} || {1}",
    "Xor": "!{0} != !{1}",
    "Where": "{0} ? {1} : {2}",
    "BitwiseNot": "~{0}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
}


def unknown_function(node: Node) -> str | None:
    """Why an element-wise node cannot be part of a chain here, if it cannot."""
    values = present((*node.inputs, *node.outputs))
    for value in values:
        if value.dtype.kind == "f" and value.dtype != F32:
            return f"its kernel does not take {value.dtype}"
    dtype = values[0].dtype
    return None if node.op in _functions(dtype) else f"it has no kernel for this on {dtype}"


def _functions(dtype: DType) -> dict[str, str]:
    return _FLOATS if dtype == F32 else _INTEGERS


@dataclass(frozen=True)
class Output:
    """What a kernel does with the `value` that it has worked out for the position `at`.

    It applies `steps` to `operands`, where None stands for the value, and stores the last result.
    """

    tensor: Tensor
    operands: Sequence[Tensor | None] = (None,)
    steps: Sequence[Step] = ()

    @property
    def tensors(self) -> list[Tensor]:
        return [self.tensor, *(x for x in self.operands if x is not None)]

    def viewed(self, view: Callable[[Tensor], Tensor]) -> Output:
        """With the same change of view made to all its tensors."""
        operands = [x and view(x) for x in self.operands]
        return replace(self, tensor=view(self.tensor), operands=operands)

    def spell(self) -> tuple[str, dict[str, Argument]]:
        """A block of C, and the arguments that it reads. Numbers are among the arguments."""
        arguments: dict[str, Argument] = {"out": self.tensor, "shape": self.tensor.shape}
        results: list[tuple[DType, str]] = []
        for index, operand in enumerate(self.operands):
            if operand is None:
                results.append((F32 if self.steps else self.tensor.dtype, "value"))
            else:
                arguments[f"operand{index}"] = operand
                results.append((operand.dtype, f"AT(operand{index}, at)"))
        for step in self.steps:
            first = results[step.args[0]][0] if step.args else step.dtype
            results.append((step.dtype, _expression(step, first, arguments)))
        lines = [f"{c_type(dtype)} t{i} = {text};" for i, (dtype, text) in enumerate(results)]
        return "\n".join(["{", *lines, f"AT(out, at) = t{len(results) - 1};", "}"]), arguments


def _expression(step: Step, first: DType, arguments: dict[str, Argument]) -> str:
    def passed(number: np.generic) -> str:
        name = f"number{len(arguments)}"
        arguments[name] = number.astype(np.uint8) if number.dtype == bool else number
        return name

    attributes = dict(step.attributes)
    if step.op == "Constant":
        return passed(step.dtype.type(attributes["value"]))
    template = _functions(first)[step.op]
    if attributes.pop("approximate", None) == "tanh":
        template = _TANH_GELU
    elif step.op == "Cast" and step.dtype == bool:
        template = "{0} != 0"
    numbers = {name: passed(np.float32(number)) for name, number in attributes.items()}
    return template.format(*(f"t{index}" for index in step.args), **numbers)
