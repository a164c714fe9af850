"""Recurrent layers."""

from collections.abc import Sequence

from bevel.dims import Facts
from bevel.graph import Node, TensorType, Value
from bevel.ops.checks import check, check_rank, check_shape, common_dtype, one_of
from bevel.ops.registry import rule

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}


@rule(*_GATES)
def recurrent(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    node: Node,
    facts: Facts,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    activations: Sequence[str] = (),
) -> list[TensorType]:
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    one_of("layout", layout, 0, 1)
    check_rank(x, 3)
    check_rank(r, 3)
    ways = 2 if direction == "bidirectional" else 1
    needed = ways * _ACTIVATIONS[node.op]
    check(not activations or len(activations) >= needed, f"it needs {needed} activations")
    size = facts.resolve(r.shape[2]) if hidden_size is None else hidden_size
    steps, batch = (x.shape[1], x.shape[0]) if layout else x.shape[:2]
    rows = _GATES[node.op] * size
    check_shape(w, ways, rows, x.shape[2])
    check_shape(r, ways, rows, size)
    check_shape(bias, ways, 2 * rows)
    check_shape(lengths, batch)
    check_shape(peepholes, ways, 3 * size)
    state = (batch, ways, size) if layout else (ways, batch, size)
    check_shape(hidden, *state)
    check_shape(cell, *state)
    dtype = common_dtype(x, w, r, bias, hidden, cell, peepholes)
    every = (batch, steps, ways, size) if layout else (steps, ways, batch, size)
    return [TensorType(dtype, shape) for shape in (every, state, state)]
