"""Softmax, the normalizations and the reductions: one work-group for each row."""

import numpy as np

from bevel.backends.opencl.formula import Output
from bevel.backends.opencl.kernels.elementwise import simplified
from bevel.backends.opencl.registry import F32, emitter, one_output, only_float32
from bevel.backends.opencl.schedule import Schedule
from bevel.backends.opencl.source import Argument
from bevel.backends.tensor import Tensor
from bevel.dims import maximum, minimum, product
from bevel.graph import Node, present
from bevel.ops.reductions import reduced_axes

# REDUCE: each work-item combines a share of the row's terms, and then all combine the shares.
_ROW = """
#define ALONG_ROW for (int i = get_local_id(0); i < count; i += GROUP)
#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define REDUCE(result, COMBINE, start, term) \\
    float result = start; \\
    ALONG_ROW { const float next = term; result = COMBINE(result, next); } \\
    shares[get_local_id(0)] = result; \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    if (get_local_id(0) < 8) { \\
        FOR(j, GROUP / 8 - 1) result = COMBINE(result, shares[get_local_id(0) + 8 * j + 8]); \\
        eighths[get_local_id(0)] = result; \\
    } \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    result = eighths[0]; \\
    FOR(j, 7) result = COMBINE(result, eighths[j + 1]);
__local float shares[GROUP], eighths[8];
int at[RANK];
"""
_LAST_AXIS = f"""{_ROW}
#define X x[i * x_step[RANK - 1]]
unravel(get_group_id(0), shape, RANK - 1, at);
x += offset_of(at, x_step, RANK - 1);
"""
_SOFTMAX = """
REDUCE(top, LARGER, -INFINITY, X)
REDUCE(total, SUM, 0, exp(X - top))
ALONG_ROW {
    at[RANK - 1] = i;
    const float value = logarithm ? X - top - log(total) : exp(X - top) / total;
    $store
}
"""
# The mean comes before the variance, so that a large mean costs no accuracy. Correcting it by the
# mean of what is left takes a constant row exactly to zero.
_NORMALIZE = """
REDUCE(total, SUM, 0, X)
const float guess = total / count;
REDUCE(rest, SUM, 0, X - guess)
const float mean = centred ? guess + rest / count : 0;
REDUCE(squares, SUM, 0, (X - mean) * (X - mean))
const float factor = 1 / sqrt(squares / count + epsilon);
ALONG_ROW {
    at[RANK - 1] = i;
    const float value = (X - mean) * factor * scale[i * scale_step[0]] + bias[i * bias_step[0]];
    $store
}
"""
_REDUCE = """
#define X (unravel(i, sizes, COUNT(sizes), inner), x[offset_of(inner, steps, COUNT(sizes))])
int inner[COUNT(sizes)];
unravel(get_group_id(0), shape, RANK, at);
x += offset_of(at, x_step, RANK);
REDUCE(total, COMBINING, X)
const float value = total / divisor;
if (get_local_id(0) == 0) $store
"""
_COMBINING = {
    "ReduceSum": "SUM, 0",
    "ReduceMean": "SUM, 0",
    "ReduceProd": "PRODUCT, 1",
    "ReduceMax": "LARGER, -INFINITY",
    "ReduceMin": "SMALLER, INFINITY",
}


def _by_rows(
    s: Schedule, name: str, body: str, x: Tensor, output: Output, axis: int, **arguments: Argument
) -> None:
    order = [*(other for other in range(x.rank) if other != axis % x.rank), axis % x.rank]
    shape = (1,) * (x.rank == 1) + x.permute(order).shape

    def view(tensor: Tensor) -> Tensor:
        return tensor.permute(order).broadcast_to(shape)

    rows, count = product(shape[:-1]) * minimum(shape[-1], 1), shape[-1]
    s.launch(
        name, _LAST_AXIS + body, output.viewed(view), rows, x=view(x), count=count, **arguments
    )


def softmax_rows(
    s: Schedule, x: Tensor, output: Output, axis: int = -1, logarithm: bool = False
) -> None:
    """`output` may write over `x`."""
    _by_rows(s, "softmax", _SOFTMAX, x, output, axis, logarithm=int(logarithm))


@emitter("Softmax", "LogSoftmax", checks=(only_float32,), takes_chain=True)
def softmax(s: Schedule, node: Node, x: Tensor) -> Tensor:
    output = s.output(x.order)
    softmax_rows(s, x, output, node.attributes.get("axis", -1), node.op == "LogSoftmax")
    return output.tensor


def _beyond_last_axis(node: Node) -> str | None:
    x, *others = present(node.inputs)
    is_last = node.attributes.get("axis", -1) in (-1, x.rank - 1)
    fitting = all(value.shape == x.shape[-1:] and value.dtype == F32 for value in others)
    return None if is_last and fitting else "its kernel normalizes only the last axis"


@emitter(
    "LayerNormalization",
    "RMSNormalization",
    checks=(only_float32, one_output, _beyond_last_axis),
    takes_chain=True,
)
def normalization(
    s: Schedule, node: Node, x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    output = s.output(x.order)
    _by_rows(
        s,
        "normalization",
        _NORMALIZE,
        x,
        output,
        -1,
        scale=scale or Tensor.of(np.ones((), F32)),
        bias=bias or Tensor.of(np.zeros((), F32)),
        epsilon=np.float32(node.attributes.get("epsilon", 1e-5)),
        centred=int(node.op == "LayerNormalization"),
    )
    return output.tensor


@emitter(*_COMBINING, checks=(only_float32,), takes_chain=True)
def reduction(s: Schedule, node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    axes, output = reduced_axes(node), s.output()
    kept = [axis for axis in range(x.rank) if axis not in axes]
    keeps_all = output.tensor.rank == x.rank
    rows = output.viewed(lambda tensor: tensor.permute(kept)) if keeps_all else output
    shape = rows.tensor.shape or (1,)
    (inner,) = simplified([x.permute(axes)])
    s.launch(
        "reduction",
        _ROW + _REDUCE.replace("COMBINING", _COMBINING[node.op]),
        rows.viewed(lambda tensor: tensor.broadcast_to(shape)),
        product(shape),
        x=x.permute(kept).broadcast_to(shape),
        sizes=inner.shape,
        steps=inner.strides,
        count=inner.size,
        divisor=maximum(inner.size, 1) if node.op == "ReduceMean" else 1,
    )
    return output.tensor
