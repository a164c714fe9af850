"""IF, WHILE and composite operators."""

import numpy as np

from bevel.graph import DType, Graph, Node, TensorType, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.walk import inline, walk


def of_rank(b: Builder, dtype: DType, rank: int | None) -> TensorType:
    """A type whose sizes are all unknown, since they may differ between trips or branches."""
    fresh = b.graph.facts.fresh
    return TensorType(dtype, None if rank is None else tuple(fresh() for _ in range(rank)))


def rank_of(value: Value) -> int | None:
    return None if value.type.shape is None else value.rank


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
                type = of_rank(body, operand.dtype, rank_of(operand))
                inner[operand] = body.bind(value, body.new_value(type, value.name))
        body.graph.captures = list(inner.values())
        return closed(body, walk(body, source))

    branches = {"then_branch": lowered(then_subgraph), "else_branch": lowered(else_subgraph)}
    results = b.add_many("If", len(node.outputs), condition, captures=captures, **branches)
    for result, one, other in zip(results, *(g.outputs for g in branches.values()), strict=True):
        result.type = of_rank(
            b, one.dtype, rank_of(one) if rank_of(one) == rank_of(other) else None
        )
    return results


@lowers("WHILE")
def loop(b: Builder, *state: Value, cond_subgraph: Graph, body_subgraph: Graph) -> list[Value]:
    """ONNX's Loop tests after each trip, so the condition is lowered before it and inside it."""

    def condition(builder: Builder, values: list[Value]) -> Value:
        (holds,) = inline(builder, cond_subgraph, values)
        return builder.add("Reshape", holds, [])

    def lowered(ranks: list[int | None]) -> Graph:
        body = b.body(body_subgraph)
        for dtype in (np.int64, np.bool_):
            body.graph.mark_input(body.new_value(TensorType(np.dtype(dtype), ())))
        for value, first, rank in zip(body_subgraph.inputs, state, ranks, strict=True):
            inner = body.new_value(of_rank(body, first.dtype, rank), value.name)
            body.graph.mark_input(body.bind(value, inner))
        results = walk(body, body_subgraph)
        return closed(body, [condition(body, results), *results])

    ranks = list(map(rank_of, state))
    graph = lowered(ranks)
    if any(
        rank not in (None, rank_of(v)) for rank, v in zip(ranks, graph.outputs[1:], strict=True)
    ):
        ranks = [None] * len(state)
        graph = lowered(ranks)
    results = b.add_many("Loop", len(state), None, condition(b, list(state)), *state, body=graph)
    for result, first, rank in zip(results, state, ranks, strict=True):
        result.type = of_rank(b, first.dtype, rank)
    return results


@lowers("STABLEHLO_COMPOSITE")
def composite(b: Builder, *operands: Value, decomposition_subgraph: Graph) -> list[Value]:
    return inline(b, decomposition_subgraph, operands)
