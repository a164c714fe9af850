"""Recurrent layers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.dims import Dim, Facts, product
from bevel.graph import Array, Node, TensorType, Value, present
from bevel.ops.checks import check, check_rank, check_shape, common_dtype, one_of
from bevel.ops.registry import meaning, rule

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
# With their defaults for alpha, and then beta.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
}


def _cost(node: Node) -> Dim:
    x, w, r, *_ = present(node.operands)
    return 2 * product(x.shape[:2]) * (w.size + r.size)


@rule(*_GATES, cost=_cost)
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
    needed = ways * len(_USUAL[node.op])
    check(not activations or len(activations) >= needed, f"it needs {needed} activations")
    for name in activations:
        one_of("an activation", name.lower(), *_FUNCTIONS)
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


class Activation(NamedTuple):
    """`name` is in lower case. `clip` bounds the argument."""

    name: str
    parameters: tuple[float, ...]
    clip: float | None


def activations_of(node: Node, direction: int) -> tuple[Activation, ...]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    usual, given = _USUAL[node.op], node.attributes.get
    supplies = [iter(given(name, ())) for name in ("activation_alpha", "activation_beta")]
    found = [
        Activation(name, tuple(map(next, supplies, _FUNCTIONS[name][1])), given("clip"))
        for name in map(str.lower, given("activations") or usual * 2)
    ]
    if node.op == "LSTM":  # The last is applied to the cell's state, which is no gate.
        found[2::3] = [each._replace(clip=None) for each in found[2::3]]
    return tuple(found[direction * len(usual) :][: len(usual)])


def _applied(activation: Activation, x: Array) -> Any:
    name, parameters, clip = activation
    return _FUNCTIONS[name][0](x if clip is None else x.clip(-clip, clip), *parameters)


@meaning(*_GATES)
def _recurrent(
    x: Array, *others: Array | None, node: Node, direction: str = "forward", layout: int = 0
) -> list[Array]:
    """ONNX's reference ignores the lengths, the activations, `clip` and `input_forget`."""
    given: Any = (*others, *[None] * 5)
    w, r, bias, lengths, hidden, cell, peepholes = given[:7]
    if layout:
        x = x.swapaxes(0, 1)
        hidden, cell = (a if a is None else a.swapaxes(0, 1) for a in (hidden, cell))
    (steps, batch, _), (ways, rows, size) = x.shape, r.shape
    lengths = np.full(batch, steps) if lengths is None else lengths
    check(bool(((lengths >= 0) & (lengths <= steps)).all()), "a sequence's length is out of range")

    def wide(array: Array | None, *shape: int) -> Array:
        return np.zeros(shape) if array is None else array.astype(np.float64)

    states = np.stack([wide(state, ways, batch, size) for state in (hidden, cell)])
    states[:, :, lengths == 0] = 0  # ONNX Runtime does not pass an empty sequence's states on.
    bias, peepholes = wide(bias, ways, 2 * rows), wide(peepholes, ways, 3 * size)
    y = np.zeros((steps, ways, batch, size))
    for way in range(ways):
        terms = wide(x) @ wide(w[way]).T + bias[way, :rows]
        weights = (wide(r[way]).T, bias[way, rows:], peepholes[way])
        functions = activations_of(node, way)
        for time in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            live = time < lengths
            new = _step(node, functions, weights, terms[time, live], *states[:, way, live])
            states[0, way, live], states[1, way, live] = new
            y[time, way, live] = new[0]
    results = [y.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)] if layout else [y, *states]
    return [result.astype(x.dtype) for result in results]


def _step(
    node: Node,
    functions: Sequence[Activation],
    weights: tuple[Array, Array, Array],
    terms: Array,
    hidden: Array,
    cell: Array,
) -> tuple[Array, Array]:
    """The next hidden and cell states, given the input's terms."""
    (r, bias, peepholes), size, first = weights, hidden.shape[1], functions[0]
    carried = hidden @ r + bias
    sums = np.split(terms + carried, _GATES[node.op], axis=1)
    if node.op == "RNN":
        return _applied(first, sums[0]), cell
    if node.op == "GRU":
        kept, reset = _applied(first, sums[0]), _applied(first, sums[1])
        if node.attributes.get("linear_before_reset"):
            memory = reset * carried[:, 2 * size :]
        else:
            memory = (reset * hidden) @ r[:, 2 * size :] + bias[2 * size :]
        candidate = _applied(functions[1], terms[:, 2 * size :] + memory)
        return kept * hidden + (1 - kept) * candidate, cell
    entering, leaving, forgetting = np.split(peepholes, 3)
    admitted = _applied(first, sums[0] + entering * cell)
    is_coupled = node.attributes.get("input_forget")
    kept = 1 - admitted if is_coupled else _applied(first, sums[2] + forgetting * cell)
    cell = kept * cell + admitted * _applied(functions[1], sums[3])
    return _applied(first, sums[1] + leaving * cell) * _applied(functions[2], cell), cell
