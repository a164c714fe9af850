"""Operators that only move elements. Most need no kernel: their results are strided views."""

from collections.abc import Iterator

import numpy as np

from bevel.backends.opencl.formula import Output
from bevel.backends.opencl.kernels.elementwise import copy, for_each_element, reshaped, simplified
from bevel.backends.opencl.registry import emitter
from bevel.backends.opencl.schedule import Schedule
from bevel.backends.opencl.source import c_type
from bevel.backends.tensor import Storage, Tensor
from bevel.dims import Dim, maximum
from bevel.graph import Node
from bevel.ops import movement
from bevel.ops.blocks import Blocked

_GATHER = """
long index = AT(indices, at);
if (index < -length || index >= length) {
    status[0] = 1;
    status[1] = index;
    return;
}
ELEMENT value = (&AT(x, at))[(index < 0 ? index + length : index) * jump];
"""
_PAD = """
int from[RANK], inside = 1;
FOR(axis, RANK) {
    int i = at[axis] - before[axis], n = sizes[axis], period = max(2 * n - 2, 1);
    from[axis] = FROM;
    inside &= from[axis] >= 0 && from[axis] < n;
}
ELEMENT value = inside ? AT(x, from) : fill[0];
"""
_PADDED_FROM = {
    "constant": "i",
    "edge": "clamp(i, 0, n - 1)",
    "wrap": "(i % n + n) % n",
    "reflect": "min((int)abs(i) % period, period - (int)abs(i) % period)",
}


@emitter("bevel.BlockMatrix")
def block_matrix(s: Schedule, node: Node, *_: Tensor) -> Tensor:
    return Tensor.of(Blocked.of(node).dequantized())


@emitter("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def reshape(s: Schedule, node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    return reshaped(s, x, node.output.shape)


@emitter("Transpose")
def transpose(s: Schedule, node: Node, x: Tensor) -> Tensor:
    return x.permute(movement.permutation(node))


@emitter("Expand")
def expand(s: Schedule, node: Node, x: Tensor, *_: Tensor) -> Tensor:
    return x.broadcast_to(node.output.shape)


@emitter("ConstantOfShape")
def constant_of_shape(s: Schedule, node: Node, *_: Tensor) -> Tensor:
    element = np.reshape(node.attributes.get("value", np.float32(0)), ())
    return Tensor.of(element).broadcast_to(node.output.shape)


@emitter("Slice")
def slice_(s: Schedule, node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    for axis, (start, step, _length) in enumerate(movement.slice_ranges(node)):
        x = x.slice(axis, start, node.output.shape[axis], step)
    return x


@emitter("Split")
def split(s: Schedule, node: Node, x: Tensor, *_: Tensor | None) -> Iterator[Tensor]:
    axis = node.attributes.get("axis", 0)
    start: Dim = 0
    for piece, size in zip(node.outputs, movement.split_sizes(node), strict=True):
        yield x.slice(axis, start, size if piece is None else piece.shape[axis])
        start += size


@emitter("Concat")
def concat(s: Schedule, node: Node, *pieces: Tensor) -> Tensor:
    result, axis = s.output(pieces[0].order).tensor, node.attributes["axis"]
    start: Dim = 0
    for piece in pieces:
        target = result.slice(axis, start, piece.shape[axis])
        copy(s, piece.view(target.shape, piece.strides), target)
        start += piece.shape[axis]
    return result


@emitter("Gather", "GatherElements")
def gather(s: Schedule, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.attributes.get("axis", 0) % x.rank
    length, outer, inner = x.shape[axis], x.strides[:axis], x.strides[axis + 1 :]
    if node.op == "Gather" and indices.rank == 0 and indices.array is not None:
        index = int(indices.array)
        return x.pick(axis, index + length if index < 0 else index)
    result = s.output().tensor
    if node.op == "Gather":
        start = x.view(result.shape, (*outer, *[0] * indices.rank, *inner))
        indices = indices.view(result.shape, (*[0] * axis, *indices.strides, *[0] * len(inner)))
    else:
        start = x.view(result.shape, (*outer, 0, *inner))
    target, start, indices = simplified([result.as_bits(), start.as_bits(), indices])
    status = Tensor(Storage("", 16, steady=True), np.dtype(np.int64), (), ())
    call = for_each_element(
        s,
        "gather",
        _GATHER.replace("ELEMENT", c_type(target.dtype)),
        Output(target),
        x=start,
        indices=indices,
        length=length,
        jump=x.strides[axis],
        status=status,
    )
    call.status = status.storage
    call.complaint = str(node), "index {} is out of range for its axis"
    return result


@emitter("Pad")
def pad(s: Schedule, node: Node, x: Tensor, *given: Tensor | None) -> Tensor:
    if x.rank == 0:
        return x
    mode, (before, after) = node.attributes.get("mode", "constant"), movement.pad_amounts(node)
    if mode != "constant":
        for axis, (low, high) in enumerate(zip(before, after, strict=True)):
            cut = maximum(-low, 0)
            x = x.slice(axis, cut, x.shape[axis] - cut - maximum(-high, 0))
        before = tuple(maximum(low, 0) for low in before)
    fill = given[1] if len(given) > 1 and mode == "constant" else None
    fill = fill or Tensor.of(np.array(node.attributes.get("value", 0), x.dtype))
    order = x.order
    result, x = s.output(order).tensor, x.permute(order).as_bits()
    for_each_element(
        s,
        "pad",
        _PAD.replace("ELEMENT", c_type(x.dtype)).replace("FROM", _PADDED_FROM[mode]),
        Output(result.permute(order).as_bits()),
        x=x,
        sizes=x.shape,
        before=tuple(before[axis] for axis in order),
        fill=fill.view((), ()).as_bits(),
    )
    return result
