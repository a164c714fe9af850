"""The sequence LSTM, as a Scan.

ONNX's LSTM cannot stand in: it has no projection or layer normalization, and it clips the gates
where this one clips the cell.
"""

from typing import NamedTuple

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Graph, Node, Quantization, TensorType, Value, present
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.control import closed, of_rank
from bevel.passes.tflite.layers import standardized

_HIDDEN, _CELL = 18, 19


class _Ports(NamedTuple):
    """Where a gate's operands are among the operator's inputs."""

    input_weights: int
    recurrent_weights: int
    peephole: int | None
    bias: int
    norm: int


_INPUT, _FORGET = _Ports(1, 5, 9, 12, 20), _Ports(2, 6, 10, 13, 21)
_CANDIDATE, _OUTPUT = _Ports(3, 7, None, 14, 22), _Ports(4, 8, 11, 15, 23)
_PROJECTION, _PROJECTION_BIAS = 16, 17


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(b: Builder, x: Value, *rest: Value | None, node: Node) -> Value:
    given = {port: value for port, value in enumerate((x, *rest)) if value is not None}
    if node.attributes.get("diagonal_recurrent_tensors"):
        raise BevelError("its diagonal recurrent weights are not supported")
    time_major = node.attributes.get("time_major", False)
    steps = x if time_major else b.transposed(x, (1, 0, 2))
    gates = [g for g in (_INPUT, _FORGET, _CANDIDATE, _OUTPUT) if g.input_weights in given]
    weights = _joined(b, [given[gate.input_weights] for gate in gates])
    projected = b.add("MatMul", b.real(steps), weights)
    batch = b.add("Shape", steps, start=1, end=2)
    cells, outputs = given[_OUTPUT.recurrent_weights].shape
    widths = {_HIDDEN: b.facts.concrete(outputs), _CELL: b.facts.concrete(cells)}
    states = [_first_state(b, given[port], batch, width) for port, width in widths.items()]
    step = _Step(b, given, gates)
    *finals, y = b.add_many(
        "Scan", 3, *states, projected, body=step.graph(), captures=step.captures, num_scan_inputs=1
    )
    y.type = of_rank(b, np.dtype(np.float32), 3)
    for port, final in zip((_HIDDEN, _CELL), finals, strict=True):
        variable = present([node.inputs[port]])[0]
        b.bind(variable, b.quantized(final, variable))
    y = b.quantized(y, node.output)
    return y if time_major else b.transposed(y, (1, 0, 2))


def _joined(b: Builder, matrices: list[Value]) -> Value:
    return b.add("Concat", *(b.real(b.transposed(m, (1, 0))) for m in matrices), axis=1)


def _first_state(b: Builder, state: Value, batch: Value, width: int) -> Value:
    rows = b.add("Reshape", b.real(state), [-1, width])
    return b.add("Expand", rows, b.add("Concat", batch, [1], axis=0))


class _Step:
    """The Scan's body, which captures the weights."""

    def __init__(self, outer: Builder, given: dict[int, Value], gates: list[_Ports]) -> None:
        self.outer, self.given, self.gates = outer, given, gates
        self.b = outer.body()
        self.captures: list[Value] = []
        self.options = outer.node.attributes

    def capture(self, value: Value) -> Value:
        self.captures.append(value)
        self.b.graph.captures.append(self.b.new_value(value.type))
        return self.b.graph.captures[-1]

    def operand(self, port: int | None) -> Value | None:
        value = None if port is None else self.given.get(port)
        if value is None:
            return None
        scaled: Quantization | None = self.outer.sources[value].type.quantization
        if scaled and value.dtype.kind != "f":
            return self.capture(self.outer.dequantized(value, scaled))
        return self.capture(value)

    def graph(self) -> Graph:
        b = self.b
        activation = self.options.get("fused_activation_function", "NONE")
        hidden, cell, from_input = (self.matrix_input() for _ in range(3))
        recurrent = _joined(self.outer, [self.given[g.recurrent_weights] for g in self.gates])
        sums = b.add("Add", from_input, b.add("MatMul", hidden, self.capture(recurrent)))
        pieces = b.add_many("Split", len(self.gates), sums, axis=1, num_outputs=len(self.gates))
        total = dict(zip(self.gates, pieces, strict=True))
        forget = b.add("Sigmoid", self.gate(_FORGET, total, cell))
        if _INPUT in total:
            admit = b.add("Sigmoid", self.gate(_INPUT, total, cell))
        else:
            admit = b.add("Sub", np.float32(1), forget)
        candidate = b.activated(self.gate(_CANDIDATE, total, cell), activation)
        cell = b.add("Add", b.add("Mul", forget, cell), b.add("Mul", admit, candidate))
        cell = self.clipped(cell, "cell_clip")
        emit = b.add("Sigmoid", self.gate(_OUTPUT, total, cell))
        hidden = self.projected(b.add("Mul", emit, b.activated(cell, activation)))
        hidden, cell = self.as_stored(hidden, _HIDDEN), self.as_stored(cell, _CELL)
        return closed(b, [hidden, cell, hidden])

    def matrix_input(self) -> Value:
        shape = (self.b.graph.facts.fresh(), self.b.graph.facts.fresh())
        value = self.b.new_value(TensorType(np.dtype(np.float32), shape))
        self.b.graph.mark_input(value)
        return value

    def gate(self, ports: _Ports, total: dict[_Ports, Value], cell: Value) -> Value:
        b, y = self.b, total[ports]
        if peephole := self.operand(ports.peephole):
            y = b.add("Add", y, b.add("Mul", peephole, cell))
        if norm := self.operand(ports.norm):
            y = b.add("Mul", standardized(b, y, [1], 1e-8), norm)
        bias = self.operand(ports.bias)
        return y if bias is None else b.add("Add", y, bias)

    def projected(self, hidden: Value) -> Value:
        if _PROJECTION not in self.given:
            return hidden
        weights = self.capture(_joined(self.outer, [self.given[_PROJECTION]]))
        hidden = self.b.add("MatMul", hidden, weights)
        if bias := self.operand(_PROJECTION_BIAS):
            hidden = self.b.add("Add", hidden, bias)
        return self.clipped(hidden, "proj_clip")

    def clipped(self, x: Value, option: str) -> Value:
        limit = np.float32(self.options.get(option, 0))
        return self.b.add("Clip", x, -limit, limit) if limit > 0 else x

    def as_stored(self, x: Value, port: int) -> Value:
        """A quantized state is rounded after every step."""
        quantization = self.outer.quantizations.get(self.given[port])
        if quantization is None:
            return x
        stored = self.b.quantized(x, self.outer.sources[self.given[port]])
        return self.b.dequantized(stored, quantization)
