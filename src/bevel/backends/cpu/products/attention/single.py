"""Attention for a query or two, which reads the keys and values where they lie."""

from bevel.backends.cpu.kernels.rows import exponentials, row_maximum
from bevel.backends.cpu.products.attention.heads import Head, Sizes
from bevel.jit.across import sum_lanes
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import fma, select

_AHEAD = 16
_TOGETHER = 4


def query_by_query(k: Kernel, head: Head, sizes: Sizes, scores: Pointer) -> None:
    for row in k.range(sizes.queries):
        for key in k.range(sizes.keys):
            total = k.variable(k.vector(0.0))
            for chunk in k.chunks(sizes.width):
                (head.keys.row(key + _AHEAD) + chunk.start).prefetch()
                pair = head.queries.load(row, chunk), head.keys.load(key, chunk)
                total.value = fma(*pair, total.value)
            score = sum_lanes(total.value) * sizes.scale
            if head.mask is not None:
                bias = head.mask.row(row)[key]
                score = score + bias
                score = select(head.keep.row(row)[key], score, bias) if head.keep else score
            scores[key] = score
        top, out = row_maximum(k, scores, sizes.keys), head.out.row(row)
        factor = 1 / exponentials(k, scores, scores, sizes.keys, top)
        if head.weights is not None:
            for chunk in k.chunks(sizes.keys):
                chunk.store(head.weights.row(row), chunk.load(scores) * factor)
        for chunk in k.chunks(sizes.value_width):
            chunk.store(out, k.vector(0.0))
        whole = sizes.keys & -_TOGETHER
        for key in k.range(0, whole, _TOGETHER):
            shares = [scores[key + i] for i in range(_TOGETHER)]
            for chunk in k.chunks(sizes.value_width):
                for i in range(_TOGETHER):
                    (head.values.row(key + _AHEAD + i) + chunk.start).prefetch()
                a, b, c, d = (head.values.load(key + i, chunk) for i in range(_TOGETHER))
                mixed = fma(a, shares[0], b * shares[1]) + fma(c, shares[2], d * shares[3])
                chunk.store(out, fma(mixed, factor, chunk.load(out)))
        for key in k.range(whole, sizes.keys):
            share = scores[key] * factor
            for chunk in k.chunks(sizes.value_width):
                chunk.store(out, fma(head.values.load(key, chunk), share, chunk.load(out)))
