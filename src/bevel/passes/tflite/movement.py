"""Shapes, and operators that move elements without indexing them."""

import math
from collections.abc import Sequence

import numpy as np

from bevel.dims import INT64_MAX, INT64_MIN, symbols_of
from bevel.errors import BevelError, quoted
from bevel.graph import Node, Value, present
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.tensors import quantization_of, usual_shape


@lowers("SHAPE")
def shape_of(b: Builder, x: Value, *, node: Node) -> Value:
    return b.cast(b.add("Shape", x), node.output.dtype)


@lowers("RANK")
def rank_of(b: Builder, x: Value) -> Value:
    return b.constant(x.rank, np.int32)


@lowers("RESHAPE")
def reshape(
    b: Builder, x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()
) -> Value:
    if shape is None or shape.rank != 1:
        # Early converters wrote a scalar's shape as [0].
        return checked_reshape(b, x, [] if list(new_shape) == [0] else list(new_shape))
    if shape.data is None:
        return b.add("Reshape", x, b.vector(shape), allowzero=1)
    return checked_reshape(b, x, b.integers(shape))


def checked_reshape(b: Builder, x: Value, target: list[int]) -> Value:
    """A fixed shape fits many inputs, and mixes up the elements of most of them.

    So where a caller has freed an axis that the file fixes, the axes that the fixed sizes stood for
    must keep their size. For each, a Reshape that copies the other axes fails unless it does.
    """
    usual = usual_shape(b.sources[x]) if b.forced and x in b.sources else (0,)
    if 0 in (*target, *usual) or len(usual) != x.rank:
        return b.add("Reshape", x, target, allowzero=int(0 in target))
    held: list[int] = []
    if target.count(-1) == 1:
        free_size = math.prod(usual) // -math.prod(target)
        row = math.prod(target[target.index(-1) + 1 :])
        start = next((a for a in range(x.rank, 0, -1) if math.prod(usual[a:]) == row), x.rank)
        has_fixed_batch = x.rank > 1 and usual[0] == target[0] and free_size > 1
        held = [*[0] * has_fixed_batch, *range(start, x.rank)]
    elif math.prod(usual) == math.prod(target):
        held = list(range(x.rank))
    for axis in [axis for axis in held if b.forced & symbols_of([x.shape[axis]])]:
        sizes = b.add("Where", np.arange(x.rank) == axis, usual[axis], b.add("Shape", x))
        x = b.add("Reshape", x, sizes, allowzero=1)
    return b.add("Reshape", x, target)


@lowers("SQUEEZE")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return b.add("Squeeze", x, list(squeeze_dims) or None)


@lowers("EXPAND_DIMS")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.add("Unsqueeze", x, b.vector(axis))


@lowers("TRANSPOSE")
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transposed(x, [range(x.rank)[axis] for axis in b.integers(perm)])


@lowers("CONCATENATION")
def concatenate(b: Builder, *parts: Value, node: Node, axis: int = 0) -> Value:
    y = b.add("Concat", *(b.requantized(part, node.output) for part in parts), axis=axis)
    if node.attributes.get("fused_activation_function", "NONE") == "NONE":
        return y
    quantization = quantization_of(node.output)
    return b.result(b.dequantized(y, quantization) if quantization else y)


@lowers("PACK")
def pack(b: Builder, *parts: Value, axis: int = 0) -> Value:
    return b.add("Concat", *(b.add("Unsqueeze", part, [axis]) for part in parts), axis=axis)


@lowers("UNPACK")
def unpack(b: Builder, x: Value, *, node: Node, axis: int = 0) -> list[Value]:
    pieces = _pieces(b, x, [1] * len(node.outputs), axis)
    return [b.add("Squeeze", piece, [axis]) for piece in pieces]


@lowers("SPLIT")
def split(b: Builder, axis: Value, x: Value, *, node: Node) -> list[Value]:
    """With sizes given, since ONNX's Split would let the last piece be shorter."""
    index, count = b.integers(axis)[0], len(node.outputs)
    size = b.add("Div", b.length(x, index), count)
    return _pieces(b, x, b.add("Concat", *[size] * count, axis=0), index)


@lowers("SPLIT_V")
def split_by_sizes(b: Builder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    """A size of -1 takes the rest."""
    index, sizes = b.integers(axis)[0], b.vector(sizes)
    if sizes.constant is None or -1 in sizes.constant:
        given = b.add("ReduceSum", b.add("Max", sizes, 0))
        rest = b.add("Sub", b.length(x, index), given)
        sizes = b.add("Where", b.add("Equal", sizes, -1), rest, sizes)
    return _pieces(b, x, sizes, index)


def _pieces(b: Builder, x: Value, sizes: Value | list[int], axis: int) -> list[Value]:
    whole = b.quantizations.get(x)
    for piece in present(b.node.outputs):
        if quantization_of(piece) != whole and (whole is None or whole.axis is None):
            raise BevelError(f"the quantization of {quoted(piece.name)} differs from its input's")
    return b.add_many("Split", len(b.node.outputs), x, sizes, axis=axis)


def zero_of(b: Builder, x: Value) -> Value:
    quantization = b.quantizations.get(x)
    return b.like(x, quantization.zero_points[0] if quantization else 0)


def _pads(b: Builder, paddings: Value) -> Value:
    return b.vector(b.transposed(paddings, (1, 0)))


@lowers("PAD", "PADV2")
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    fill = zero_of(b, x) if fill is None else b.add("Reshape", fill, [])
    return b.add("Pad", x, _pads(b, paddings), fill)


@lowers("MIRROR_PAD")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str = "REFLECT") -> Value:
    if mode == "REFLECT":
        return b.add("Pad", x, _pads(b, paddings), mode="reflect")
    pads = _pads(b, paddings)
    for axis in range(x.rank):
        before, after = (b.add("Gather", pads, [index]) for index in (axis, x.rank + axis))
        if all(n.constant is not None and not n.constant.any() for n in (before, after)):
            continue
        size = b.length(x, axis)
        head = b.add("Slice", x, [0], before, [axis])
        tail = b.add("Slice", x, b.add("Sub", size, after), size, [axis])
        y = b.add("Concat", backwards(b, head, [axis]), x, backwards(b, tail, [axis]), axis=axis)
        # A Slice is content with less than it was asked for.
        growth = b.add("Where", np.arange(x.rank) == axis, b.add("Add", before, after), 0)
        x = b.add("Reshape", y, b.add("Add", b.add("Shape", x), growth), allowzero=1)
    return x


@lowers("REVERSE_V2")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    return backwards(b, x, b.integers(axes))


@lowers("REVERSE_SEQUENCE")
def reverse_prefixes(
    b: Builder, x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0
) -> Value:
    order = [batch_dim, seq_dim, *(a for a in range(x.rank) if a not in (batch_dim, seq_dim))]
    y = b.add(
        "ReverseSequence", b.transposed(x, order), b.vector(lengths), batch_axis=0, time_axis=1
    )
    return b.transposed(y, np.argsort(order).tolist())


def backwards(b: Builder, x: Value, axes: list[int]) -> Value:
    count = len(axes)
    return b.add("Slice", x, [INT64_MAX] * count, [INT64_MIN] * count, axes, [-1] * count)


@lowers("TILE")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.add("Tile", x, b.vector(repeats))


@lowers("BROADCAST_TO")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.add("Expand", x, b.vector(shape))


@lowers("BROADCAST_ARGS")
def broadcast_shapes(b: Builder, first: Value, second: Value) -> Value:
    lengths = [b.size(shape, 0) for shape in (first, second)]
    x, y = (
        b.add("Concat", np.ones(max(lengths) - length, shape.dtype), shape, axis=0)
        for shape, length in zip((first, second), lengths, strict=True)
    )
    return b.add("Where", b.add("Equal", x, b.like(first, 1)), y, x)


def _spatial_sizes(b: Builder, x: Value, count: int) -> list[Value]:
    return [b.add("Shape", x, start=axis, end=axis + 1) for axis in range(1, count + 1)]


@lowers("SPACE_TO_BATCH_ND")
def space_to_batch(b: Builder, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks = b.integers(block_shape)
    count, rank = len(blocks), x.rank
    none = [0] * (rank - count - 1)
    before, after = b.add_many("Split", 2, _pads(b, paddings), [count, count])
    x = b.add("Pad", x, b.add("Concat", [0], before, none, [0], after, none, axis=0), zero_of(b, x))
    sizes = [
        b.add("Div", size, n) for size, n in zip(_spatial_sizes(b, x, count), blocks, strict=True)
    ]
    rest = b.add("Shape", x, start=count + 1)
    pairs = [dim for size, n in zip(sizes, blocks, strict=True) for dim in (size, [n])]
    x = b.add("Reshape", x, b.add("Concat", [0], *pairs, rest, axis=0))
    end = 2 * count + 1
    x = b.transposed(x, (*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + count)))
    return b.add("Reshape", x, b.add("Concat", [-1], *sizes, rest, axis=0))


@lowers("BATCH_TO_SPACE_ND")
def batch_to_space(b: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = b.integers(block_shape)
    count, rank = len(blocks), x.rank
    rest = b.add("Shape", x, start=count + 1)
    size = b.add("Mul", b.add("Shape", x, start=1, end=count + 1), blocks)
    x = b.add("Reshape", x, b.add("Concat", [*blocks, -1], b.add("Shape", x, start=1), axis=0))
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = b.transposed(x, (count, *pairs, *range(2 * count + 1, rank + count)))
    x = b.add("Reshape", x, b.add("Concat", [0], size, rest, axis=0))
    before, after = b.add_many("Split", 2, _pads(b, crops), [count, count])
    return b.add("Slice", x, before, b.add("Sub", size, after), list(range(1, count + 1)))
