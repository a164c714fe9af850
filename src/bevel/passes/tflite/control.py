"""IF, WHILE and composite operators."""

import numpy as np

from bevel.graph import Graph, Node, TensorType, Value
from bevel.passes.tflite.builder import Builder, lowers


def stand_in(body: Builder, outer: Value, name: str | None = None) -> Value:
    """A body's value for `outer`. Only the rank is kept, since sizes may change between trips."""
    shape = tuple(body.graph.facts.fresh() for _ in outer.shape)
    return body.new_value(TensorType(outer.dtype, shape), name)


def closed(body: Builder, results: list[Value]) -> Graph:
    """Each output of the body is made by a node, and is listed once."""
    outputs: list[Value] = []
    for value in results:
        is_own = value.producer is not None and value not in outputs
        outputs.append(value if is_own else body.add("Identity", value))
    body.graph.set_outputs(outputs)
    return body.finished()


@lowers("IF")
def branch(
    b: Builder,
    condition: Value,
    *operands: Value,
    node: Node,
    then_subgraph: Graph,
    else_subgraph: Graph,
) -> list[Value]:
    captures = list(dict.fromkeys(operands))

    def lowered(source: Graph) -> Graph:
        body = b.body(source)
        inner: dict[Value, Value] = {}
        for value, operand in zip(source.inputs, operands, strict=True):
            if operand in inner:
                again = body.add("Identity", inner[operand])
                body.graph.rename(body.bind(value, again), value.name)
            else:
                inner[operand] = body.bind(value, stand_in(body, operand, value.name))
        body.graph.captures = list(inner.values())
        return closed(body, body.walk(source))

    branches = {"then_branch": lowered(then_subgraph), "else_branch": lowered(else_subgraph)}
    return b.add_many("If", len(node.outputs), condition, captures=captures, **branches)


@lowers("WHILE")
def loop(b: Builder, *state: Value, cond_subgraph: Graph, body_subgraph: Graph) -> list[Value]:
    """ONNX's Loop tests after each trip, so the condition is lowered before it and inside it."""

    def condition(builder: Builder, values: list[Value]) -> Value:
        (holds,) = builder.inline(cond_subgraph, values)
        return builder.add("Reshape", holds, [])

    body = b.body(body_subgraph)
    for dtype in (np.int64, np.bool_):
        body.graph.mark_input(body.new_value(TensorType(np.dtype(dtype), ())))
    for value, first in zip(body_subgraph.inputs, state, strict=True):
        body.graph.mark_input(body.bind(value, stand_in(body, first, value.name)))
    results = body.walk(body_subgraph)
    graph = closed(body, [condition(body, results), *results])
    return b.add_many("Loop", len(state), None, condition(b, list(state)), *state, body=graph)


@lowers("STABLEHLO_COMPOSITE")
def composite(b: Builder, *operands: Value, decomposition_subgraph: Graph) -> list[Value]:
    return b.inline(decomposition_subgraph, operands)
