"""Matrix products."""

import re
from typing import Any

import numpy as np

from bevel.dims import Dim, Facts, product
from bevel.errors import quoted
from bevel.graph import Array, Node, Shape, TensorType, Value, present
from bevel.ops.checks import (
    MOST_AXES,
    broadcast,
    check,
    check_rank,
    check_stretches,
    common_dtype,
)
from bevel.ops.cost import matrix_cost
from bevel.ops.registry import meaning, rule

_MISFIT = "cannot multiply {} of shape {} by {} of shape {}"
_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def product_shape(a: Value, b: Value, facts: Facts) -> Shape:
    """The shape of `a @ b`."""
    check_rank(a, 1, MOST_AXES)
    check_rank(b, 1, MOST_AXES)
    inner = b.shape[-2 if b.rank > 1 else 0]
    facts.same(a.shape[-1], inner, _MISFIT, quoted(a.name), a.shape, quoted(b.name), b.shape)
    columns = b.shape[-1:] if b.rank > 1 else ()
    return (*broadcast(facts, a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


@rule("MatMul", cost=matrix_cost)
def matmul(a: Value, b: Value, *, facts: Facts) -> TensorType:
    return TensorType(common_dtype(a, b), product_shape(a, b, facts))


@meaning("MatMul")
def _matmul(a: Array, b: Array) -> Any:
    if a.dtype.itemsize == 2 and a.dtype.kind not in "iu":
        return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
    return a @ b


@rule("Gemm", cost=lambda node: 2 * node.output.shape[1] * present(node.operands)[0].size)
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    node: Node,
    facts: Facts,
    transA: int = 0,
    transB: int = 0,
) -> TensorType:
    check_rank(a, *((1, MOST_AXES) if node.version >= 29 else (2, None)))
    check_rank(b, 2)
    *rows, left = (*a.shape[:-2], *a.shape[-2:][::-1]) if transA else a.shape
    right, columns = b.shape[::-1] if transB else b.shape
    facts.same(left, right, _MISFIT, quoted(a.name), a.shape, quoted(b.name), b.shape)
    check_stretches(c, (*rows, columns))
    return TensorType(common_dtype(a, b, c), (*rows, columns))


def einsum_labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """The label of each axis of each operand and of the result. An ellipsis becomes digits."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    wrong = f"equation {quoted(equation)} does not suit operands of ranks {ranks}"
    check(len(terms) == len(ranks) and all(re.fullmatch(_TERM, t) for t in (*terms, right)), wrong)
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    check(all(n == 0 or (n > 0 and "..." in t) for n, t in zip(spare, terms, strict=True)), wrong)

    def spelled(term: str, count: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(str(i) for i in range(count)[::-1] if dots), *after]

    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    operands, result = list(map(spelled, terms, spare)), spelled(right, max(spare))
    known = {label for labels in operands for label in labels}
    check(len(set(result)) == len(result) and known >= set(result), wrong)
    return operands, result


def _einsum_cost(node: Node) -> Dim:
    operands = present(node.operands)
    labels, _ = einsum_labels(node.attributes["equation"], [v.rank for v in operands])
    axes = (
        p for v, own in zip(operands, labels, strict=True) for p in zip(own, v.shape, strict=True)
    )
    return len(operands) * product({label: dim for label, dim in axes if dim != 1}.values())


@rule("Einsum", cost=_einsum_cost)
def einsum(*xs: Value, facts: Facts, equation: str) -> TensorType:
    operands, result = einsum_labels(equation, [x.rank for x in xs])
    sizes: dict[str, Dim] = {}
    for x, labels in zip(xs, operands, strict=True):
        own: dict[str, Dim] = {}
        for label, dim in zip(labels, x.shape, strict=True):
            own[label] = facts.same(own.get(label, dim), dim)
        for label, dim in own.items():
            sizes[label] = facts.broadcast(sizes.get(label, 1), dim)
    return TensorType(common_dtype(*xs), tuple(sizes[label] for label in result))
