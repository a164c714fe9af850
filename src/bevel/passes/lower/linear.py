"""Gemm, MatMul of vectors and the plain RNN."""

from collections.abc import Sequence

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch, Replacement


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


@lowering("RNN")
def rnn(
    patch: Patch,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    *rest: Value | None,
    node: Node,
    activations: Sequence[str] = ("Tanh", "Tanh"),
) -> Replacement:
    """A GRU whose update gate is held at 0 and whose reset gate is held at 1."""
    directions, hidden, _ = w.shape
    if "clip" in node.attributes or x.dtype != np.float32:
        return None
    if not isinstance(hidden, int) or not isinstance(directions, int):
        return None
    w, r = (patch.add("Pad", weights, [0, 2 * hidden, 0, 0, 0, 0]) for weights in (w, r))
    held = np.repeat(np.array([-1e4, 1e4, 0, 0, 0, 0], x.dtype), hidden)
    gates = patch.constant(np.tile(held, (directions, 1)))
    if bias is not None:
        halves = patch.reshape(bias, (directions, 2, hidden))
        padded = patch.add("Pad", halves, [0, 0, 2 * hidden, 0, 0, 0])
        gates = patch.add("Add", gates, patch.reshape(padded, gates.shape))
    pairs = tuple(name for own in activations[:directions] for name in ("Sigmoid", own))
    attributes = {**node.attributes, "activations": pairs}
    return patch.add_node("GRU", x, w, r, gates, *rest, outputs=2, **attributes).outputs
