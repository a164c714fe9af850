"""How much arithmetic an operator does."""

from bevel.dims import Dim, product
from bevel.errors import BevelError
from bevel.graph import Node, UnknownType, present
from bevel.ops.elementwise import ARITHMETIC, COMPARISONS, UNARY
from bevel.ops.inference import MALFORMED
from bevel.ops.linear import einsum_labels
from bevel.ops.reductions import REDUCTIONS

_PER_OUTPUT = {
    **dict.fromkeys([*UNARY, *ARITHMETIC, *COMPARISONS, "Pow", "PRelu", "Where", "Clip"], 1),
    **dict.fromkeys(["BatchNormalization", "QuantizeLinear", "DequantizeLinear"], 2),
    **dict.fromkeys(["Softmax", "LogSoftmax", "RMSNormalization", "RotaryEmbedding"], 4),
    **dict.fromkeys(["LayerNormalization", "InstanceNormalization", "GroupNormalization"], 7),
}
_PER_INPUT = {*REDUCTIONS, "ArgMax", "ArgMin", "CumSum", "GlobalAveragePool", "GlobalMaxPool"}
_WEIGHT_PORTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}


def flops(node: Node) -> Dim:
    """A multiply-add counts as two. Moving data counts as none, as does an unreadable node."""
    try:
        return _flops(node)
    except (UnknownType, BevelError, *MALFORMED):
        return 0


def _flops(node: Node) -> Dim:
    op, operands, outputs = node.op, present(node.operands), present(node.outputs)
    if not operands or not outputs or outputs[0].known is not None:
        return 0
    x, y = operands[0], outputs[0]
    if op in ("MatMul", "MatMulInteger", "QLinearMatMul"):
        return 2 * y.size * x.shape[-1]
    if op == "Gemm":
        return 2 * y.shape[1] * x.size
    if op in _WEIGHT_PORTS:
        return 2 * y.size * product(operands[_WEIGHT_PORTS[op]].shape[1:])
    if op == "ConvTranspose":
        return 2 * x.size * product(operands[1].shape[1:])
    if op in ("MaxPool", "AveragePool", "LpPool"):
        return y.size * product(node.attributes["kernel_shape"])
    if op in ("RNN", "GRU", "LSTM"):
        return 2 * product(x.shape[:2]) * (operands[1].size + operands[2].size)
    if op in ("Attention", "bevel.Attention"):
        past = node.input(4)
        return 2 * (x.size + y.size) * (operands[1].shape[-2] + (past.shape[2] if past else 0))
    if op == "Einsum":
        labels, _ = einsum_labels(node.attributes["equation"], [v.rank for v in operands])
        axes = (
            p
            for v, own in zip(operands, labels, strict=True)
            for p in zip(own, v.shape, strict=True)
        )
        return len(operands) * product({label: dim for label, dim in axes if dim != 1}.values())
    if op == "bevel.Elementwise":
        return y.size * sum(step.op != "Constant" for step in node.attributes["formula"].steps)
    return x.size if op in _PER_INPUT else y.size * _PER_OUTPUT.get(op, 0)
