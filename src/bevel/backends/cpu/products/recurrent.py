"""Recurrent layers. One product gives the input's terms; an item then runs some rows to the end."""

from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, laid_out, with_unit_axis
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.cells import GATES, STEPS, Cell, Matrix, Step
from bevel.backends.cpu.products.matmul import matmul
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div, maximum, minimum
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, I64, Vec, at_most, select
from bevel.ops import fused
from bevel.ops.recurrent import activations_of

_MOST_ROWS = 24
_SUM = fused.Formula((fused.Step("Add", (0, 1), F32),))


class _Pass(NamedTuple):
    """One direction. `gates` is [steps, batch, gates], and `out` a plane whose rows are steps."""

    gates: Any
    out: Any
    first_states: tuple[Any, Any]
    states: tuple[Any, Any]
    matrices: tuple[Matrix, ...]
    extra: Any
    backward: Any


@emitter(*STEPS, dtypes=(F32,))
def recurrent(
    s: Schedule,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    node: Node,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Tensor]:
    if layout:
        x = x.permute((1, 0, 2))
        hidden, memory = (t and t.permute((1, 0, 2)) for t in (hidden, memory))
    (steps, batch, _), size = x.shape, r.shape[2]
    ways = 2 if direction == "bidirectional" else 1
    # Models go on to join the two directions' features, which this order makes free.
    out = s.allocate(F32, (steps, ways, batch, size), (0, 2, 1, 3))
    states = [s.allocate(F32, (ways, batch, size)) for _ in range(2)]
    firsts = [t and with_unit_axis(s, t, -1) for t in (hidden, memory)]
    passes: dict[Cell, list[_Pass]] = {}
    for way in range(ways):
        early, extra = None, peepholes and laid_out(s, peepholes.pick(0, way))
        if bias is not None:
            early, late = _biases(s, bias.pick(0, way), size if linear_before_reset else 0)
            extra = extra or late
        parts = [r.pick(0, way)]
        if node.op == "GRU" and not linear_before_reset:
            parts = [parts[0].slice(0, 0, 2 * size), parts[0].slice(0, 2 * size, size)]
        matrices, panels = zip(*(Matrix.of(s, part) for part in parts), strict=True)
        first_hidden, first_memory = (t and Plane(t.pick(0, way), t.strides[1]) for t in firsts)
        cell = Cell(node.op, activations_of(node, way), bool(input_forget), panels)
        passes.setdefault(cell, []).append(
            _Pass(
                matmul(s, x, w.pick(0, way).permute((1, 0)), early),
                Plane(out.pick(1, way), out.strides[0], out.strides[2]),
                (first_hidden, first_memory),
                (states[0].pick(0, way), states[1].pick(0, way)),
                matrices,
                extra,
                way + (direction == "reverse"),
            )
        )
    rows = maximum(minimum(ceil_div(batch * ways, s.threads), _MOST_ROWS), 1)
    for cell, alike in passes.items():
        s.launch(
            _recur,
            alike,
            (steps, batch, size, minimum(rows, batch)),
            lengths and laid_out(s, lengths),
            s.scratch(minimum(rows, batch) * 4 * size),
            items=len(alike) * ceil_div(batch, rows),
            cost=steps * (rows + 4) * r.shape[1] * (size + 16) // (2 * s.target.lanes),
            complaint="a sequence's length, {}, is out of range",
            cell=cell,
        )
    if layout:
        return [out.permute((2, 0, 1, 3)), *(state.permute((1, 0, 2)) for state in states)]
    return [out, *states]


def _biases(s: Schedule, both: Tensor, held_back: Any) -> tuple[Tensor, Tensor | None]:
    """The sum of the input's biases and the state's, and the last few of the state's, left out."""
    count = both.size // 2
    added = count - held_back
    late = None if held_back == 0 else laid_out(s, both.slice(0, count + added, held_back))
    if both.array is not None:
        return Tensor.of(
            both.array[:count] + np.pad(both.array[count:][:added], (0, held_back))
        ), late
    total = s.allocate(F32, (count,))
    compute(
        s, _SUM, [both.slice(0, start, added) for start in (0, count)], total.slice(0, 0, added)
    )
    copy(s, both.slice(0, added, held_back), total.slice(0, added, held_back))
    return total, late


def _chosen(second: Vec, a: Any, b: Any) -> Any:
    """One of two arguments of the same form."""
    if isinstance(a, Pointer):
        return b.where(second, a)
    if isinstance(a, Vec):
        return select(second, b, a)
    if a is None:
        return None
    fields = [_chosen(second, *pair) for pair in zip(a, b, strict=True)]
    return type(a)(*fields) if hasattr(a, "_fields") else tuple(fields)


def _recur(
    k: Command,
    passes: tuple[_Pass, ...],
    sizes: tuple[Vec, Vec, Vec, Vec],
    lengths: Pointer | None,
    sums: Pointer,
    *,
    cell: Cell,
) -> None:
    steps, batch, size, most = sizes
    starts, ends = k.stack(_MOST_ROWS, I64), k.stack(_MOST_ROWS, I64)
    width = size * GATES[cell.op]

    def advance(way: _Pass, first: Vec, rows: Vec, states: list[Pointer], count: Vec) -> None:
        def live(row: Vec) -> Vec:
            return count < ends[row]

        def time(row: Vec) -> Vec:
            return select(live(row) & (way.backward != 0), ends[row] - 1 - count, count)

        def gates(row: Vec) -> Pointer:
            pointer: Pointer = way.gates + (time(row) * batch + first + row) * width
            return pointer

        step = Step(k, cell, size, rows, starts, states[0], states[1], sums, gates, live)
        STEPS[cell.op](step, way.matrices, way.extra)
        for row in k.range(rows):
            out, alive = way.out.at(time(row), first + row).first, live(row)
            for chunk in k.chunks(size):
                chunk.store(out, select(alive, chunk.load(step.hidden + row * size), 0))

    for item in k.items():
        number, group = k.unravel(item, [len(passes), (batch + most - 1) // most])
        way = passes[0] if len(passes) == 1 else _chosen(number != 0, *passes)
        first, rows = group * most, at_most(batch - group * most, most)
        states = [state + first * size for state in way.states]
        for row in k.range(rows):
            starts[row] = row * size
            ends[row] = steps if lengths is None else lengths[first + row].to(I64)
            k.check((ends[row] >= 0) & (ends[row] <= steps), ends[row])
            for state, given in zip(states, way.first_states, strict=True):
                for chunk in k.chunks(size):
                    value = k.vector(0.0) if given is None else given.load(first + row, chunk)
                    # As in ONNX Runtime, an empty sequence leaves zeros, not its first states.
                    chunk.store(state + row * size, select(ends[row] > 0, value, 0))
        for count in k.range(steps):
            advance(way, first, rows, states, count)
