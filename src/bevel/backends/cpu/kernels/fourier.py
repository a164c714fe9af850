"""DFT and STFT: gathering lines into the lanes of an FFT, and handing out its results.

A length with a large prime factor goes by Bluestein's method, as a convolution with a chirp.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels import fft
from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.kernels.fft import Complex
from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.registry import FLOATS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, ceil_div, minimum
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import Vec, at_most, select
from bevel.ops.fourier import dft_extent, stft_frame

# Longer lines go one at a time, since a vector of them would leave the caches.
_LONGEST_IN_LANES = 1 << 15
# The tables are made when compiling, before any limit on memory is checked.
_LONGEST = 1 << 22


class _Form(NamedTuple):
    """`parts` are those of an element of the input, and `new_parts` of the output."""

    length: int
    radices: tuple[int, ...]
    lanes: int
    parts: int
    new_parts: int
    inverse: bool


class _Side(NamedTuple):
    """How many elements of a line are read or written, and the steps to the next and to a part."""

    size: Any
    step: Any
    part_step: Any


def _has_fixed_length(node: Node) -> str | None:
    length = dft_extent(node)[1] if node.op == "DFT" else stft_frame(node)[0]
    if isinstance(length, Expr):
        return "its length is not fixed"
    return f"its length is over {_LONGEST:,}" if length > _LONGEST else None


@emitter("DFT", dtypes=FLOATS, check=_has_fixed_length)
def dft(s: Schedule, x: Tensor, *_: Tensor | None, node: Node, inverse: int = 0) -> Tensor:
    (axis, length), out = dft_extent(node), s.allocate(x.dtype, node.output.shape)
    _launch(s, node, x, out, axis, length, None, bool(inverse))
    return out


@emitter("STFT", dtypes=FLOATS, check=_has_fixed_length)
def stft(
    s: Schedule, x: Tensor, _: Tensor, window: Tensor | None = None, *__: Tensor | None, node: Node
) -> Tensor:
    (length, hop), out = stft_frame(node), s.allocate(x.dtype, node.output.shape)
    x = x if x.rank == 3 else x.repeated(2, 1)
    batch, step, part = x.strides
    frames = x.view((*out.shape[:2], length, x.shape[2]), (batch, step * hop, step, part))
    _launch(s, node, frames, out, 2, length, window and laid_out(s, window), False)
    return out


def _launch(
    s: Schedule,
    node: Node,
    x: Tensor,
    out: Tensor,
    axis: int,
    extent: Dim,
    window: Tensor | None,
    inverse: bool,
) -> None:
    length, parts, new_parts = map(node.graph.facts.concrete, (extent, x.shape[-1], out.shape[-1]))
    lines = Lines.along(axis, out.pick(-1, 0), x.pick(-1, 0))
    size, chirps = length, []
    if fft.radices_of(length) is None:
        size = 1 << (2 * length - 2).bit_length()
        chirp = fft.roots_of_unity(2 * length)[np.arange(length) ** 2 % (2 * length)].conj()
        wrapped = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]])
        chirps = [chirp, np.fft.fft(wrapped) / size]
    is_alone = size > _LONGEST_IN_LANES or typical(lines.items) == 1
    lanes = 1 if is_alone else s.target.lanes * 4 // x.dtype.itemsize
    form = _Form(length, fft.radices_of(size) or (), lanes, parts, new_parts, inverse)
    given = minimum(x.shape[axis], length // 2 + 1 if new_parts == 1 else length)
    s.launch(
        _transform_lines,
        lines,
        _Side(given, x.strides[axis], x.strides[-1]),
        _Side(out.shape[axis], out.strides[axis], out.strides[-1]),
        window,
        [Tensor.of(fft.as_table(table, x.dtype)) for table in (fft.roots_of_unity(size), *chirps)],
        [s.scratch(2 * size * lanes, x.dtype) for _ in range(2)],
        items=ceil_div(lines.items, lanes),
        cost=size * (3 * lanes + 4 * size.bit_length()),
        form=form,
    )


def _transform_lines(
    k: Command,
    lines: Lines,
    given: _Side,
    wanted: _Side,
    window: Pointer | None,
    tables: Sequence[Pointer],
    buffers: Sequence[Pointer],
    *,
    form: _Form,
) -> None:
    """An inverse is the conjugate of the transform of the conjugate."""
    (roots, *chirps), lanes = tables, form.lanes
    last = math.prod(lines.sizes, start=k.constant(1)) - 1
    for item in k.items():
        # Lanes past the last line repeat it.
        places = [k.unravel(at_most(item * lanes + n, last), lines.sizes) for n in range(lanes)]
        targets, sources = (
            [first + k.dot(place, strides) for place in places]
            for first, strides in zip(lines.firsts, lines.strides, strict=True)
        )
        data, spare = buffers
        _gather(k, data, sources, given, window, form, form.inverse != bool(chirps))
        if chirps:
            for table, count in zip(chirps, (form.length, math.prod(form.radices)), strict=True):
                k.call(fft.conjugate_product, data, table, count, lanes=lanes)
                data, spare = fft.transform(k, data, spare, roots, form.radices, lanes)
            k.call(fft.conjugate_product, data, chirps[0], form.length, lanes=lanes)
        else:
            data, spare = fft.transform(k, data, spare, roots, form.radices, lanes)
        _hand_out(k, data, targets, wanted, form)


def _gather(
    k: Command,
    data: Pointer,
    sources: Sequence[Pointer],
    given: _Side,
    window: Pointer | None,
    form: _Form,
    conjugated: bool,
) -> None:
    zero = k.constant(0, data.dtype, form.lanes)

    def across(offset: Vec) -> Vec:
        vector = sources[0][offset].splat(form.lanes)
        for lane, source in enumerate(sources[1:], 1):
            vector = vector.with_lane(lane, source[offset])
        return vector if window is None else vector * window[place]

    for place in k.range(given.size, math.prod(form.radices)):
        Complex(zero, zero).store(data, place)
    for place in k.range(given.size):
        offset = place * given.step
        term = Complex(across(offset), across(offset + given.part_step) if form.parts > 1 else zero)
        term = term.conjugate() if conjugated else term
        if form.new_parts == 1:  # Each frequency of a real signal stands for its mirror image too.
            term.conjugate().store(data, select(place == 0, 0, form.length - place))
        term.store(data, place)


def _hand_out(
    k: Command, data: Pointer, targets: Sequence[Pointer], wanted: _Side, form: _Form
) -> None:
    for place in k.range(wanted.size):
        total = Complex.load(data, place, form.lanes)
        total = total.conjugate().scaled(1 / form.length) if form.inverse else total
        parts = [total.real, total.imag][: form.new_parts]
        if form.parts == 1:  # A part that must be zero is exactly so: a phase is often taken of it.
            parts[1] = select((place == 0) | (2 * place == form.length), 0, total.imag)
        for lane, target in enumerate(targets):
            for index, part in enumerate(parts):
                offset = place * wanted.step + index * wanted.part_step
                target[offset] = part.lane(lane) if form.lanes > 1 else part
