"""LSTMs: one step, a sequence, or a sequence in both directions.

ONNX's LSTM cannot stand in: it has no projection or layer normalization, and it clips the gates
where these clip the cell.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bevel.formats.tflite.tensors import is_variable
from bevel.graph import Node, Value, present
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.layers import real_bias, standardized
from bevel.passes.tflite.recurrent import (
    both_directions,
    by_columns,
    first_state,
    scan,
    time_first,
    update,
)


class _Ports(NamedTuple):
    """Where a gate's operands are among the inputs of a layer that has one direction."""

    input_weights: int
    recurrent_weights: int
    peephole: int | None
    bias: int
    norm: int


_INPUT, _FORGET = _Ports(1, 5, 9, 12, 20), _Ports(2, 6, 10, 13, 21)
_CANDIDATE, _OUTPUT = _Ports(3, 7, None, 14, 22), _Ports(4, 8, 11, 15, 23)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19
# Where a layer that has two directions holds the operands 1 to 19 of each.
_FORWARD, _BACKWARD = (*range(1, 18), 35, 36), (*range(18, 35), 37, 38)
_SECOND_INPUT, _SECOND_WEIGHTS = 39, (slice(40, 44), slice(44, 48))


@lowers("LSTM")
def lstm(b: Builder, x: Value, *rest: Value, node: Node, kernel_type: str = "FULL") -> list[Value]:
    if kernel_type == "BASIC":
        return _basic(b, x, *rest)
    return [b.quantized(_Layer(b, range(1, len(node.inputs))).run(x), node.output)]


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(b: Builder, x: Value, *_: Value | None, node: Node) -> Value:
    y = _Layer(b, range(1, len(node.inputs))).run(time_first(b, x))
    return time_first(b, b.quantized(y, node.output))


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(b: Builder, x: Value, *rest: Value | None) -> list[Value]:
    """A second input without weights of its own takes the place of the first, going backwards."""
    operands = (x, *rest)
    x, second = time_first(b, x), operands[_SECOND_INPUT]
    second = second and time_first(b, second)
    forward, backward = (
        b.add("MatMul", second, by_columns(b, weights, x)) if weights else None
        for weights in (present(operands[ports]) for ports in _SECOND_WEIGHTS)
    )
    return both_directions(
        b,
        _Layer(b, _FORWARD).run(x, forward),
        _Layer(b, _BACKWARD).run(
            second if second and not backward else x, backward, backwards=True
        ),
    )


def _basic(
    b: Builder, x: Value, hidden: Value, weights: Value, bias: Value, cell: Value
) -> list[Value]:
    """Gives the two states, and then the input and the result of its one matrix product."""
    joined = b.add("Concat", b.real(x), b.real(hidden), axis=-1)
    sums = b.add("MatMul", joined, by_columns(b, [weights], x))
    sums = b.add("Add", sums, real_bias(b, bias, x, weights))
    admit, candidate, forget, emit = b.add_many("Split", 4, sums, axis=-1, num_outputs=4)
    kept = b.add("Mul", b.add("Sigmoid", forget), b.real(cell))
    cell = b.add("Add", kept, b.add("Mul", b.add("Sigmoid", admit), b.add("Tanh", candidate)))
    hidden = b.add("Mul", b.add("Sigmoid", emit), b.add("Tanh", cell))
    for port, state in ((1, hidden), (4, cell)):
        if any(map(is_variable, present([b.node.inputs[port]]))):
            update(b, port, b.add("Identity", state))
    pairs = zip((hidden, cell, joined, sums), present(b.node.outputs), strict=True)
    return [b.quantized(y, declared) for y, declared in pairs]


class _Layer:
    """One direction. `ports` says which of the operator's inputs are its operands, from 1 on."""

    def __init__(self, b: Builder, ports: Iterable[int]) -> None:
        self.b, self.options, self.ports = b, b.node.attributes, dict(enumerate(ports, 1))
        sources = {at: b.node.inputs[port] for at, port in self.ports.items()}
        self.sources = {at: source for at, source in sources.items() if source}
        self.given = {at: b.lowered[source] for at, source in self.sources.items()}
        gates = (_INPUT, _FORGET, _CANDIDATE, _OUTPUT)
        self.gates = [gate for gate in gates if gate.input_weights in self.given]

    def run(self, x: Value, addend: Value | None = None, *, backwards: bool = False) -> Value:
        b, self.x = self.b, x
        rows = b.add("MatMul", b.real(x), self.matrix([gate.input_weights for gate in self.gates]))
        rows = b.add("Add", rows, addend) if addend else rows
        cells = b.size(self.given[_OUTPUT.input_weights], 0)
        width = b.size(self.given[_PROJECTION], 0) if _PROJECTION in self.given else cells
        states = {
            self.ports[at]: first_state(b, self.given[at], rows, size)
            for at, size in ((_HIDDEN, width), (_CELL, cells))
        }
        return scan(b, self.step, states, rows, backwards=backwards)

    def matrix(self, places: Sequence[int]) -> Value:
        return by_columns(self.b, [self.given[at] for at in places], self.x)

    def vector(self, at: int | None) -> Value | None:
        if at is None or at not in self.given:
            return None
        value, scaled = self.b.signed(self.given[at], self.x), self.sources[at].type.quantization
        scaled = self.b.quantizations.get(value, scaled)
        return self.b.dequantized(value, scaled) if scaled and value.dtype.kind != "f" else value

    def step(self, b: Builder, row: Value, hidden: Value, cell: Value) -> list[Value]:
        activation = self.options.get("fused_activation_function", "NONE")
        recurrent = [gate.recurrent_weights for gate in self.gates]
        if self.options.get("diagonal_recurrent_tensors"):
            products = (b.add("Mul", hidden, self.vector(at)) for at in recurrent)
            sums = b.add("Add", row, b.add("Concat", *products, axis=1))
        else:
            sums = b.add("Add", row, b.add("MatMul", hidden, self.matrix(recurrent)))
        pieces = b.add_many("Split", len(self.gates), sums, axis=1, num_outputs=len(self.gates))
        total = dict(zip(self.gates, pieces, strict=True))

        def gate(ports: _Ports, cell: Value) -> Value:
            y = total[ports]
            if peephole := self.vector(ports.peephole):
                y = b.add("Add", y, b.add("Mul", peephole, cell))
            if norm := self.vector(ports.norm):
                y = b.add("Mul", standardized(b, y, [1], 1e-8), norm)
            bias = self.vector(ports.bias)
            return y if bias is None else b.add("Add", y, bias)

        forget = b.add("Sigmoid", gate(_FORGET, cell))
        if _INPUT in total:
            admit = b.add("Sigmoid", gate(_INPUT, cell))
        else:
            admit = b.add("Sub", np.float32(1), forget)
        candidate = b.activated(gate(_CANDIDATE, cell), activation)
        cell = b.add("Add", b.add("Mul", forget, cell), b.add("Mul", admit, candidate))
        cell = self.clipped(b, cell, "cell_clip")
        hidden = b.add("Mul", b.add("Sigmoid", gate(_OUTPUT, cell)), b.activated(cell, activation))
        if _PROJECTION in self.given:
            hidden = b.add("MatMul", hidden, self.matrix([_PROJECTION]))
            bias = self.vector(_PROJECTION_BIAS)
            hidden = self.clipped(b, b.add("Add", hidden, bias) if bias else hidden, "proj_clip")
        return [self.as_stored(b, hidden, _HIDDEN), self.as_stored(b, cell, _CELL)]

    def clipped(self, b: Builder, x: Value, option: str) -> Value:
        limit = np.float32(self.options.get(option, 0))
        return b.add("Clip", x, -limit, limit) if limit > 0 else x

    def as_stored(self, b: Builder, x: Value, at: int) -> Value:
        """A quantized state is rounded after every step."""
        quantization = self.b.quantizations.get(self.given[at])
        return b.dequantized(b.quantized(x, self.sources[at]), quantization) if quantization else x
