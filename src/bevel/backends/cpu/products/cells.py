"""One step of an LSTM, a GRU or an RNN, for a few rows of the batch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.functions import FUNCTIONS
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.panels import Panels, packed
from bevel.backends.cpu.products.product import depth_offsets
from bevel.backends.cpu.products.tile import Finish, Left
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import Vec, clamp, fma, select
from bevel.ops.recurrent import Activation

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_ACTIVATIONS: dict[str, Callable[..., Vec]] = {
    **{op.lower(): FUNCTIONS[op].compute for op in ("Relu", "Tanh", "Sigmoid", "Softplus")},
    "softsign": lambda x: x / (1 + abs(x)),
    "affine": fma,
    "leakyrelu": lambda x, alpha: select(x < 0, x * alpha, x),
    "thresholdedrelu": lambda x, alpha: select(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * FUNCTIONS["Tanh"].compute(x * beta),
    "hardsigmoid": lambda x, alpha, beta: clamp(fma(x, alpha, beta), 0, 1),
    "elu": lambda x, alpha: FUNCTIONS["Elu"].compute(x, alpha=alpha),
}


def _applied(activation: Activation, x: Vec) -> Vec:
    name, parameters, clip = activation
    return _ACTIVATIONS[name](x if clip is None else clamp(x, -clip, clip), *parameters)


class Cell(NamedTuple):
    """What a step's code depends on. `panels` has an entry for each recurrent product."""

    op: str
    activations: tuple[Activation, ...]
    coupled: bool
    panels: tuple[Panels, ...]


class Matrix(NamedTuple):
    """Recurrent weights, packed."""

    weights: Any
    columns: Any
    offsets: Any
    runs: Any

    @staticmethod
    def of(s: Schedule, rows: Tensor) -> "tuple[Matrix, Panels]":
        columns, size = rows.shape
        offsets, run = depth_offsets(s, [size], [1])
        panels = Panels.of(s.target, columns, run)
        weights = packed(s, rows.permute((1, 0)), panels)
        return Matrix(weights, columns, offsets, offsets.size), panels


class Step(NamedTuple):
    """`hidden`, `memory` and `sums` are dense, a row for each of `rows`, which start at `starts`.

    `gates(row)` is the row's input times the weights, and `live(row)` whether it has not ended.
    """

    k: Kernel
    cell: Cell
    size: Vec
    rows: Vec
    starts: Pointer
    hidden: Pointer
    memory: Pointer
    sums: Pointer
    gates: Callable[[Vec], Pointer]
    live: Callable[[Vec], Vec]

    def multiply(self, state: Pointer, matrix: Matrix, panels: Panels, first_gate: int = 0) -> None:
        k, depth = self.k, matrix.runs * panels.run
        left = Left(state, self.starts, self.rows, matrix.offsets, matrix.runs)
        for column, count in panels.across(k, 0, matrix.columns):
            out = Plane(self.sums + first_gate * self.size + column, 4 * self.size)
            panel = matrix.weights + column * depth
            panels.multiply(k, out, left, panel, count, Finish.plain(k))

    def chunks(self) -> Iterator[tuple[Chunk, Pointer, Pointer, list[tuple[Vec, Vec]]]]:
        """Each chunk of a live row, that row's states, and each gate's two terms."""
        for row in self.k.range(self.rows):
            with self.k.when(self.live(row)):
                given, sums, start = (
                    self.gates(row),
                    self.sums + 4 * row * self.size,
                    row * self.size,
                )
                places = [gate * self.size for gate in range(GATES[self.cell.op])]
                for chunk in self.k.chunks(self.size):
                    terms = [(chunk.load(given + p), chunk.load(sums + p)) for p in places]
                    yield chunk, self.hidden + start, self.memory + start, terms


def lstm_step(step: Step, matrices: tuple[Matrix, ...], peepholes: Pointer | None) -> None:
    f, g, h = (partial(_applied, each) for each in step.cell.activations)
    step.multiply(step.hidden, matrices[0], step.cell.panels[0])

    def gate(chunk: Chunk, number: int, total: Vec, memory: Vec) -> Vec:
        if peepholes is not None:
            total = fma(chunk.load(peepholes + number * step.size), memory, total)
        return f(total)

    for chunk, hidden, memory, terms in step.chunks():
        entering, leaving, forgetting, candidate = (a + b for a, b in terms)
        old = chunk.load(memory)
        admitted = gate(chunk, 0, entering, old)
        kept = 1 - admitted if step.cell.coupled else gate(chunk, 2, forgetting, old)
        new = fma(kept, old, admitted * g(candidate))
        chunk.store(memory, new)
        chunk.store(hidden, gate(chunk, 1, leaving, new) * h(new))


def gru_step(step: Step, matrices: tuple[Matrix, ...], late_bias: Pointer | None) -> None:
    """With two matrices, the reset gate comes before the second's product; with one, after."""
    f, g = (partial(_applied, each) for each in step.cell.activations)
    step.multiply(step.hidden, matrices[0], step.cell.panels[0])
    if len(matrices) == 2:
        for chunk, hidden, memory, (_, (given, recurrent), _) in step.chunks():
            chunk.store(memory, f(given + recurrent) * chunk.load(hidden))
        step.multiply(step.memory, matrices[1], step.cell.panels[1], 2)
    for chunk, hidden, _, (update, reset, (given, recurrent)) in step.chunks():
        if late_bias is not None:
            recurrent += chunk.load(late_bias)
        if len(matrices) == 1:
            recurrent *= f(reset[0] + reset[1])
        kept = f(update[0] + update[1])
        chunk.store(hidden, fma(kept, chunk.load(hidden), (1 - kept) * g(given + recurrent)))


def rnn_step(step: Step, matrices: tuple[Matrix, ...], _: Pointer | None) -> None:
    step.multiply(step.hidden, matrices[0], step.cell.panels[0])
    for chunk, hidden, _memory, [(given, recurrent)] in step.chunks():
        chunk.store(hidden, _applied(step.cell.activations[0], given + recurrent))


STEPS = {"LSTM": lstm_step, "GRU": gru_step, "RNN": rnn_step}
