"""What recurrent layers share, and the simple ones: RNNs and SVDF.

A layer's input is multiplied by its weights for all steps at once, and a Scan does the rest.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bevel.graph import Node, Value, present
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.control import closed, of_rank
from bevel.passes.tflite.layers import real_bias

_FLOAT = np.dtype(np.float32)


def by_columns(b: Builder, matrices: Sequence[Value], x: Value) -> Value:
    """Weights that have a row for each unit, as one matrix that multiplies `x` from the right."""
    return b.add(
        "Concat", *(b.real(b.transposed(b.signed(m, x), (1, 0))) for m in matrices), axis=1
    )


def time_first(b: Builder, x: Value) -> Value:
    """Brings the steps of the operator's input to the first axis, or takes its output's back."""
    return x if b.node.attributes.get("time_major", False) else b.transposed(x, (1, 0, 2))


def first_state(b: Builder, state: Value, rows: Value, width: int) -> Value:
    """`rows` has the batch in its last axis but one. A single row of state serves any batch."""
    state = b.add("Reshape", b.real(state), [-1, width])
    return b.add("Expand", state, b.add("Concat", b.length(rows, -2), [1], axis=0))


def update(b: Builder, port: int, state: Value) -> None:
    """Gives new contents to the variable tensor at one of the operator's inputs."""
    (variable,) = present([b.node.inputs[port]])
    b.bind(variable, b.quantized(state, variable))


def scan(
    b: Builder,
    step: Callable[..., list[Value]],
    states: dict[int, Value],
    inputs: Value,
    *,
    backwards: bool = False,
) -> Value:
    """The first state after each step. `states` has the first ones, by their operator's ports.

    `step` takes a builder, the step's input and the states, and gives the new states. An input of
    rank 2 is a single step.
    """
    if inputs.rank == 2:
        finals = step(b, inputs, *states.values())
        y = b.add("Identity", finals[0])
    else:
        body = b.body()
        for _ in range(len(states) + 1):
            body.graph.mark_input(body.new_value(of_rank(body, _FLOAT, 2)))
        after = step(body, body.graph.inputs[-1], *body.graph.inputs[:-1])
        graph = closed(body, [*after, after[0]])
        *finals, y = b.add_many(
            "Scan",
            len(states) + 1,
            *states.values(),
            inputs,
            body=graph,
            captures=list(body.captured),
            num_scan_inputs=1,
            scan_input_directions=(int(backwards),),
            scan_output_directions=(int(backwards),),
        )
        for final, first in zip(finals, states.values(), strict=True):
            final.type = first.type
        y.type = finals[0].type.with_shape((inputs.shape[0], *finals[0].shape))
    for port, final in zip(states, finals, strict=True):
        update(b, port, final)
    return y


def both_directions(b: Builder, forward: Value, backward: Value) -> list[Value]:
    pair = [time_first(b, y) for y in (forward, backward)]
    return [b.add("Concat", *pair, axis=2)] if b.node.attributes.get("merge_outputs") else pair


def _simple(
    b: Builder, inputs: Sequence[tuple[Value, Value]], port: int, *, backwards: bool = False
) -> Value:
    """Each input comes with its weights. The other three operands start at `port`."""
    recurrent, bias, state = (b.lowered[v] for v in present(b.node.inputs[port : port + 3]))
    total = b.flat(bias)
    for x, weights in inputs:
        total = b.add("Add", b.add("MatMul", x, by_columns(b, [weights], x)), total)
    matrix = by_columns(b, [recurrent], total)
    activation = b.node.attributes.get("fused_activation_function", "NONE")

    def step(body: Builder, row: Value, hidden: Value) -> list[Value]:
        return [
            body.activated(body.add("Add", body.add("MatMul", hidden, matrix), row), activation)
        ]

    states = {port + 2: first_state(b, state, total, b.size(recurrent, 0))}
    return scan(b, step, states, total, backwards=backwards)


@lowers("RNN")
def rnn(b: Builder, x: Value, weights: Value, *_: Value) -> Value:
    return _simple(b, [(x, weights)], 2)


@lowers("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(b: Builder, x: Value, weights: Value, *_: Value) -> Value:
    return time_first(b, _simple(b, [(time_first(b, x), weights)], 2))


@lowers("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(b: Builder, x: Value, *rest: Value | None) -> list[Value]:
    """A second input without weights of its own takes the place of the first, going backwards."""
    x, second = time_first(b, x), rest[8] and time_first(b, rest[8])
    forward, backward = ([(x, weights)] for weights in present([rest[0], rest[4]]))
    if second and rest[9] and rest[10]:
        forward.append((second, rest[9]))
        backward.append((second, rest[10]))
    elif second:
        backward = [(second, backward[0][1])]
    return both_directions(b, _simple(b, forward, 2), _simple(b, backward, 6, backwards=True))


@lowers("SVDF")
def svdf(
    b: Builder,
    x: Value,
    features: Value,
    times: Value,
    *rest: Value | None,
    node: Node,
    rank: int,
) -> Value:
    """Each filter weighs its own last few activations, and a unit is the sum of `rank` filters."""
    bias, (state,) = rest[0], present(rest[1:])
    filters, memory = b.size(times, 0), b.size(times, 1)
    newest = b.add("MatMul", b.real(x), by_columns(b, [features], x))
    past = b.add("Reshape", first_state(b, state, newest, filters * memory), [0, filters, memory])
    past = b.add("Slice", past, [1], [memory], [2])
    update(b, 4, b.add("Flatten", b.add("Concat", past, b.add("Unsqueeze", newest, [2]), axis=2)))
    (variable,) = present([node.inputs[4]])
    weights = b.add("Reshape", b.real(b.signed(times, x)), [-1, rank * memory])
    past = b.add("Reshape", b.real(b.lowered[variable]), [0, -1, rank * memory])
    y = b.add("ReduceSum", b.add("Mul", past, weights), [2], keepdims=0)
    y = y if bias is None else b.add("Add", y, real_bias(b, bias, state, times))
    # LiteRT's integer kernel applies no activation but the result's own range.
    return b.quantized(y, node.output) if x in b.quantizations else b.result(y)
