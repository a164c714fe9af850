"""What convolutions and pools compute, in NumPy: one tap of the window at a time."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from bevel.graph import Array, Graph, Node
from bevel.ops.registry import meaning
from bevel.ops.window import counts_overhang, uncropped, window


def _sized(node: Node, *arrays: Array, op: str | None = None) -> tuple[Any, Any]:
    """The window and the output's shape for these arrays, all in numbers."""
    graph = Graph(opsets={"": node.version})
    shaped = [np.broadcast_to(np.float32(0), array.shape) for array in arrays]
    sized = graph.add(op or node.op, *shaped, **node.attributes)
    return window(sized), sized.output.shape


def _taps(frame: Any, image: Any, counts: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each tap, the outputs for which it lies in the image, and the elements that it then reads."""
    for tap in np.ndindex(frame.kernel):
        to, at = [], []
        axes = zip(tap, *frame[1:4], image, counts, strict=True)
        for index, stride, dilation, before, size, count in axes:
            start = index * dilation - before
            first, end = max(-(start // stride), 0), min(-((start - size) // stride), count)
            to.append(slice(first, max(first, end)))
            start += first * stride
            at.append(slice(start, start + max(end - first, 0) * stride, stride))
        yield tap, (..., *to), (..., *at)


def _convolved(node: Node, x: Array, w: Array) -> Array:
    (frame, shape), group = _sized(node, x, w, op="Conv"), node.attributes.get("group", 1)
    y = np.zeros(shape, x.dtype)
    weights = w.reshape(group, len(w) // group, *w.shape[1:])
    for tap, to, at in _taps(frame, x.shape[2:], shape[2:]):
        part = x[at]
        columns = part.reshape(len(x), group, w.shape[1], np.prod(part.shape[2:]))
        y[to] += (np.ascontiguousarray(weights[..., *tap]) @ columns).reshape(y[to].shape)
    return y


def _per_channel(vector: Array, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 2))


@meaning("Conv")
def _conv(x: Array, w: Array, bias: Array | None = None, *, node: Node) -> Any:
    y = _convolved(node, x, w)
    return y if bias is None else y + _per_channel(bias, y.ndim)


@meaning("ConvInteger")
def _conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, *, node: Node
) -> Array:
    """Float64 holds the sums exactly, and has a fast product."""
    x = x.astype(np.float64) - (0 if x_zero is None else x_zero.item())
    w = w.astype(np.float64) - (0 if w_zero is None else _per_channel(w_zero, w.ndim + 1))
    return _convolved(node, x, w).astype(np.int64).astype(np.int32)


@meaning("ConvTranspose")
def _conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *, node: Node, group: int = 1
) -> Array:
    """Each tap adds a strided copy of the image."""
    (frame, shape), image = _sized(node, x, w), x.shape[2:]
    full: Any = uncropped(node, image, frame)
    room = [n - min(after, 0) for n, after in zip(full, frame.pads_after, strict=True)]
    y = np.zeros((*shape[:2], *room), x.dtype)
    inputs = x.reshape(len(x), group, len(w) // group, np.prod(image))
    weights = w.reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    for tap in np.ndindex(frame.kernel):
        axes = zip(tap, frame.dilations, frame.strides, image, strict=True)
        places = (slice(t * d, t * d + max((n - 1) * s + 1, 0), s) for t, d, s, n in axes)
        y[:, :, *places] += (weights[..., *tap] @ inputs).reshape(*shape[:2], *image)
    kept = (slice(at, at + n) for at, n in zip(frame.pads_before, shape[2:], strict=True))
    return np.asarray(y[:, :, *kept] + (0 if bias is None else _per_channel(bias, y.ndim)))


@meaning("MaxPool")
def _max_pool(x: Array, *, node: Node, storage_order: int = 0) -> list[Array]:
    """Among equal elements the first wins. NaN is passed over."""
    frame, shape = _sized(node, x)
    places = np.arange(x.size).reshape(x.shape)
    if storage_order:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = places.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    best, found = np.full(shape, lowest, x.dtype), np.full(shape, -1)
    for _, to, at in _taps(frame, x.shape[2:], shape[2:]):
        wins = (x[at] > best[to]) | ((found[to] < 0) & (x[at] == lowest))
        best[to], found[to] = np.where(wins, x[at], best[to]), np.where(wins, places[at], found[to])
    return [best, found]


@meaning("AveragePool")
def _average_pool(x: Array, *, node: Node) -> Any:
    frame, shape = _sized(node, x)
    sums = np.zeros(shape, x.dtype)
    for _, to, at in _taps(frame, x.shape[2:], shape[2:]):
        sums[to] += x[at]
    return sums / window_counts(node, frame, x.shape[2:], shape[2:]).astype(x.dtype)


def window_counts(node: Node, frame: Any, image: Any, counts: Any) -> Array:
    """What an AveragePool divides each window's sum by, for sizes that are numbers."""
    along = []
    for size, count, taps, stride, dilation, before, after in zip(
        image, counts, *frame, strict=True
    ):
        places = np.add.outer(np.arange(count) * stride - before, np.arange(taps) * dilation)
        if node.attributes.get("count_include_pad"):
            along.append(((places < size + after) | counts_overhang(node)).sum(axis=1))
        else:
            along.append(((places >= 0) & (places < size)).sum(axis=1))
    return np.asarray(np.maximum(reduce(np.multiply.outer, along), 1))
