"""MatMul and attention."""

import numpy as np

from bevel.backends.opencl.formula import Output
from bevel.backends.opencl.kernels.elementwise import laid_out
from bevel.backends.opencl.kernels.rows import softmax_rows
from bevel.backends.opencl.kernels.tiles import tiled_product
from bevel.backends.opencl.registry import F32, emitter, only_float32
from bevel.backends.opencl.schedule import Call, Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node, present
from bevel.ops.fused import Step

_LOAD_ROW = """
const int row = offset_of(at, a_step, RANK - 1);
FOR(j, 8) loaded[j] = k + j < depth ? a[row + (k + j) * a_step[RANK - 1]] : 0;
"""


def multiply(s: Schedule, name: str, a: Tensor, b: Tensor, output: Output) -> Call:
    """Where all batches share `b`, their rows fill tiles together."""
    shape = output.tensor.shape
    a = a.broadcast_to((*shape[:-1], a.shape[-1]))
    if all(size == 1 for size in b.shape[:-2]):
        b = b.view((1, *b.shape[-2:]), (0, *b.strides[-2:]))
    else:
        b = b.broadcast_to((*shape[:-2], *b.shape[-2:]))
    return tiled_product(s, name, _LOAD_ROW, b, None, output, side_by_side=False, a=a)


def _of_vectors(node: Node) -> str | None:
    return "its kernel takes no vectors" if min(v.rank for v in present(node.inputs)) < 2 else None


@emitter("MatMul", checks=(only_float32, _of_vectors), takes_chain=True)
def matmul(s: Schedule, node: Node, a: Tensor, b: Tensor) -> Tensor:
    output = s.output()
    multiply(s, "matmul", a, b if b.array is None else laid_out(s, b), output)
    return output.tensor


@emitter("bevel.Attention", checks=(only_float32,))
def attention(
    s: Schedule,
    node: Node,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    keep: Tensor | None = None,
) -> Tensor:
    batch, heads, queries, width = q.shape
    shared, keys = k.shape[1:3]

    def grouped(x: Tensor) -> Tensor:
        """With the heads as [heads of K, heads that share one]."""
        each = heads // shared
        shape = (x.shape[0], shared, each, *x.shape[2:])
        return x.view(shape, (x.strides[0], x.strides[1] * each, *x.strides[1:]))

    def spread(x: Tensor) -> Tensor:
        return x.view((*x.shape[:2], 1, *x.shape[2:]), (*x.strides[:2], 0, *x.strides[2:]))

    scores = s.allocate(F32, (batch, heads, queries, keys))
    mask = (mask or Tensor.of(np.zeros((), F32))).broadcast_to(scores.shape)
    keep = (keep or Tensor.of(np.ones((), bool))).broadcast_to(scores.shape)
    steps = (
        Step("Constant", (), F32, (("value", node.attributes["scale"]),)),
        Step("Mul", (0, 3), F32),
        Step("Add", (4, 1), F32),
        Step("Where", (2, 5, 1), F32),
    )
    masked = Output(scores, (None, mask, keep), steps).viewed(grouped)
    call = multiply(s, "attention_scores", grouped(q), spread(k.permute((0, 1, 3, 2))), masked)
    call.info = call.info._replace(flops=2 * scores.size * width)
    softmax_rows(s, scores, Output(scores))
    output = s.output((0, 2, 1, 3))
    multiply(s, "attention_values", grouped(scores), spread(v), output.viewed(grouped))
    return output.tensor
