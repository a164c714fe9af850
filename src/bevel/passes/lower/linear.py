"""Gemm, MatMul of vectors and the plain RNN."""

from bevel.graph import Node, Value
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@lowering("Gemm")
def gemm(patch: Patch, a: Value, b: Value, c: Value | None = None, *, node: Node) -> Value | None:
    alpha, beta = node.attributes.get("alpha", 1.0), node.attributes.get("beta", 1.0)
    if a.dtype.kind != "f" and (alpha, beta) != (1, 1):
        return None
    if node.attributes.get("transA") and a.rank > 1:
        a = patch.transpose(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))
    b = patch.transpose(b, (1, 0)) if node.attributes.get("transB") else b
    y = patch.add("MatMul", a, b)
    y = y if alpha == 1 else patch.add("Mul", y, alpha)
    if c is None or beta == 0:
        return y
    return patch.add("Add", y, c if beta == 1 else patch.add("Mul", c, beta))


@lowering("MatMul")
def matmul_of_vector(patch: Patch, a: Value, b: Value, *, node: Node) -> Value | None:
    if a.rank > 1 and b.rank > 1:
        return None
    a = patch.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = patch.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    return patch.reshape(patch.add("MatMul", a, b), node.output.shape)
