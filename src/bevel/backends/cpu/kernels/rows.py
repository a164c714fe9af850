"""Softmax and the normalizations: kernels that take one row at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bevel.backends.cpu.kernels import columns
from bevel.backends.cpu.kernels.copying import laid_out, with_unit_axis
from bevel.backends.cpu.kernels.functions import log1p
from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node, present
from bevel.jit.across import fold_lanes, sum_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import F32, Vec, at_least, fma, intrinsic, select
from bevel.jit.vector_math import exp_negative

_CHAINS = 4


def reduce_row(
    k: Kernel,
    count: Vec,
    start: float,
    term: Callable[[Chunk], Vec],
    combine: Callable[[Vec, Vec], Vec] = Vec.__add__,
) -> Vec:
    """Combines the terms of a row, in several chains so that none waits for the last."""
    totals = [k.variable(k.vector(start)) for _ in range(_CHAINS)]
    whole = count & -(_CHAINS * k.lanes)
    for first in k.range(0, whole, _CHAINS * k.lanes):
        for chain, total in enumerate(totals):
            total.value = combine(total.value, term(Chunk(first + chain * k.lanes, k.lanes)))
    a, b, c, d = (total.value for total in totals)
    total = k.variable(combine(combine(a, b), combine(c, d)))
    for chunk in k.chunks(count - whole):
        rest = Chunk(chunk.start + whole, k.lanes, chunk.mask)
        total.value = combine(total.value, rest.keep(term(rest), start))
    return fold_lanes(total.value, combine)


def row_maximum(k: Kernel, row: Pointer, count: Vec) -> Vec:
    """Passes over NaN, which shows again when the row is read for its exponentials."""
    return reduce_row(k, count, -math.inf, lambda chunk: chunk.load(row), at_least)


def exponentials(k: Kernel, row: Pointer, out: Pointer, count: Vec, top: Vec) -> Vec:
    """Writes exp(row - top), which cannot overflow, and gives their sum."""
    total = k.variable(k.vector(0.0))
    for chunk in k.chunks(count):
        for line in (row, out):  # Those of the next row would else be waited for.
            (line + count + chunk.start).prefetch()
        value = exp_negative(chunk.load(row) - top)
        chunk.store(out, value)
        total.value = total.value + chunk.keep(value, 0)
    return sum_lanes(total.value)


def _by_rows(
    s: Schedule, kernel: Callable[..., None], x: Tensor, axis: int, *args: Any, **static: Any
) -> Tensor:
    x = with_unit_axis(s, x, axis)
    out = s.allocate(F32, x.shape, [*(a for a in x.order if a != axis), axis])
    lines, count = Lines.along(axis, x, out), x.shape[axis]
    s.launch(kernel, lines, count, *args, items=lines.items, cost=count + 40, **static)
    return out


@emitter("Softmax", "LogSoftmax", dtypes=(F32,))
def softmax(s: Schedule, x: Tensor, *, node: Node, axis: int = -1) -> Tensor:
    axis, logarithm = axis % x.rank, node.op == "LogSoftmax"
    x = columns.short_rows_turned(s, x, axis)
    if columns.lies_across(s, x, axis):
        return columns.by_columns(s, columns.softmax_columns, x, axis, logarithm=logarithm)
    return _by_rows(s, _softmax, x, axis, logarithm=logarithm)


def _softmax(k: Command, lines: Lines, count: Vec, *, logarithm: bool) -> None:
    for row, out in lines.each(k):
        top = row_maximum(k, row, count)
        last = (
            _log_total(k, row, count, top)
            if logarithm
            else 1 / exponentials(k, row, out, count, top)
        )
        for chunk in k.chunks(count):
            chunk.store(out, chunk.load(row) - top - last if logarithm else chunk.load(out) * last)


def _log_total(k: Kernel, row: Pointer, count: Vec, top: Vec) -> Vec:
    """The peak's 1 is left out of the sum, lest the small terms be lost beside it."""
    lanes = 2 * k.lanes  # Two polynomials take turns.
    lesser, peaks = (k.variable(k.constant(0.0, F32, lanes)) for _ in range(2))
    for chunk in k.chunks(count, lanes):
        (row + count + chunk.start).prefetch()
        shifted = chunk.keep(chunk.load(row) - top, -math.inf)
        lesser.value += select(shifted == 0, 0, exp_negative(shifted))
        peaks.value += select(shifted == 0, 1.0, 0.0)
    return log1p(sum_lanes(peaks.value) - 1 + sum_lanes(lesser.value))


def _is_core(node: Node) -> str | None:
    x, *others = present(node.inputs)
    plain = node.attributes.get("axis", -1) in (-1, x.rank - 1) and len(present(node.outputs)) == 1
    fitting = all(v.shape == x.shape[-1:] and v.dtype == F32 for v in others)
    return None if plain and fitting else "its kernel normalizes only the last axis"


@emitter("LayerNormalization", "RMSNormalization", dtypes=(F32,), check=_is_core)
def normalization(
    s: Schedule,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: Node,
    epsilon: float = 1e-5,
) -> Tensor:
    if scale is not None and scale.strides == (0,) and np.all(scale.storage.array == 1):
        scale = None
    scale, bias = (t and laid_out(s, t) for t in (scale, bias))
    centred = node.op == "LayerNormalization"
    axis, rest = x.rank - 1, (scale, bias, float(epsilon))
    if columns.lies_across(s, x, axis):
        return columns.by_columns(s, columns.normalize_columns, x, axis, *rest, centred=centred)
    return _by_rows(s, _normalize, x, axis, *rest, centred=centred)


def _normalize(
    k: Command,
    lines: Lines,
    count: Vec,
    scale: Pointer | None,
    bias: Pointer | None,
    epsilon: Vec,
    *,
    centred: bool,
) -> None:
    def normalize_row(row: Pointer, out: Pointer) -> None:
        def average(term: Callable[[Vec], Vec]) -> Vec:
            return reduce_row(k, count, 0.0, lambda chunk: term(chunk.load(row))) / count.to(F32)

        mean, variance = columns.moments(k, average, 1, centred)
        factor = 1 / intrinsic("sqrt", variance + epsilon)
        for chunk in k.chunks(count):
            value = (chunk.load(row) - mean) * factor
            weight = 1.0 if scale is None else chunk.load(scale)
            chunk.store(
                out, value * weight if bias is None else fma(value, weight, chunk.load(bias))
            )

    for row, out in lines.each(k):
        normalize_row(row, out)
