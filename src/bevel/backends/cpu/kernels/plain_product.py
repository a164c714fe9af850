"""MatMul of integers, which no model spends its time in: a row at a time, unpacked."""

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.kernels.reductions import strips
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Shape
from bevel.jit.commands import Command
from bevel.jit.values import Vec, fma


def plain_matmul(s: Schedule, a: Tensor, b: Tensor, shape: Shape) -> Tensor:
    result, b = s.allocate(a.dtype, shape), with_unit_axis(s, b, -1)
    depth, columns = b.shape[-2:]
    left = a.broadcast_to((*shape[:-1], depth))
    lines = Lines.along(-1, result, left, b.slice(-2, 0, 1).broadcast_to(shape))
    steps = (a.strides[-1], b.strides[-2])
    cost = depth * columns // 2
    s.launch(_plain_product, lines, depth, columns, *steps, items=lines.items, cost=cost)
    return result


def _plain_product(
    k: Command, lines: Lines, depth: Vec, columns: Vec, step: Vec, stride: Vec
) -> None:
    for out, left, right in lines.each(k):
        for chunks in strips(k, columns):
            totals = [k.variable(k.vector(0, out.dtype)) for _ in chunks]
            for index in k.range(depth):
                element, row = left[index * step], right + index * stride
                for chunk, total in zip(chunks, totals, strict=True):
                    total.value = fma(element, chunk.load(row), total.value)
            for chunk, total in zip(chunks, totals, strict=True):
                chunk.store(out, total.value)
