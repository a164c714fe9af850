"""Bevel's own operators, which passes make for backends and which never reach a file."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bevel.dims import Dim, Facts
from bevel.graph import Array, DType, Graph, Node, Shape, TensorType, Value
from bevel.ops.cost import attention_cost
from bevel.ops.registry import Known, meaning, rule

_STEP_OPSET = 28


class Step(NamedTuple):
    """One element-wise ONNX operator. `args` index the formula's operands, then its steps.

    The operator "Constant" has no arguments, and its number in the attribute "value". Cast
    converts to the step's dtype. Max and Min take two arguments, and Clip always three.
    """

    op: str
    args: tuple[int, ...]
    dtype: DType
    attributes: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Formula:
    """Straight-line element-wise arithmetic. The last step is the result."""

    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return "+".join(step.op for step in self.steps if step.op != "Constant")


def _broadcast(facts: Facts, shapes: list[Shape]) -> list[Dim]:
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            result[axis] = facts.broadcast(result[axis], shape[axis])
    return result


def _formula_cost(node: Node) -> Dim:
    steps = node.attributes["formula"].steps
    return node.output.size * sum(step.op != "Constant" for step in steps)


@rule("bevel.Elementwise", cost=_formula_cost)
def elementwise(*operands: Value, formula: Formula, facts: Facts) -> TensorType:
    shape = _broadcast(facts, [operand.shape for operand in operands])
    return TensorType(formula.steps[-1].dtype, tuple(shape))


@meaning("bevel.Elementwise")
def elementwise_meaning(*operands: Array, formula: Formula) -> Array:
    from bevel.ops.evaluate import evaluate  # It looks up this module's meanings.

    results = list(operands)
    for op, args, dtype, attributes in formula.steps:
        arrays, named = [results[index] for index in args], dict(attributes)
        if op == "Constant":
            arrays = [np.array(named["value"], dtype)]
        elif op != "Cast":
            arrays = evaluate(Graph(opsets={"": _STEP_OPSET}).add(op, *arrays, **named), arrays)
        results.append(np.asarray(arrays[0]).astype(dtype, copy=False))
    return results[-1]


@rule("bevel.ShapeFusion")
def shape_fusion(*, results: tuple[Known, ...]) -> list[Known]:
    """All of a graph's shape arithmetic. It reads symbols, not tensors, and is run at reshape."""
    return list(results)


@rule("bevel.Attention", cost=attention_cost)
def attention(q: Value, k: Value, v: Value, *_: Value | None) -> list[TensorType]:
    """The second output, which a node need not have, is the softmax's weights."""
    return [q.type.with_shape((*q.shape[:3], last)) for last in (v.shape[3], k.shape[2])]


@meaning("bevel.Attention")
def attention_meaning(
    q: Array, k: Array, v: Array, mask: Any = 0, keep: Any = True, *, scale: float
) -> list[Array]:
    """`softmax(where(keep, scale * q @ k.T, 0) + mask) @ v`, on [batch, heads, length, width].

    `k` and `v` may have a batch of 1, and fewer heads, each serving consecutive heads of `q`.
    `mask` is float and `keep` bool; both have rank 4 and broadcast to the scores. Where a score
    is not kept the mask takes its place, so there is no `keep` without a mask.
    """
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = np.where(keep, q @ k.swapaxes(2, 3) * q.dtype.type(scale), 0) + mask
    weights = np.exp(scores - scores.max(axis=3, keepdims=True, initial=-np.inf))
    weights /= weights.sum(axis=3, keepdims=True)
    return [weights @ v, weights]
