"""Branches, loops and composite operators.

The variables that a body uses go in and out of it beside its operands. A handle does not go in at
all, since it is known before any run.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.formats.tflite.effects import used_by
from bevel.graph import DType, Graph, TensorType, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.walk import inline, walk

Arm = Callable[[Builder, list[Value]], list[Value]]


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


def _handles(values: Sequence[Value]) -> list[str | None]:
    return [value.meta.get("resource") for value in values]


def _tensors(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if "resource" not in value.meta]


def _merged(
    b: Builder, handles: list[str | None], tensors: list[Value], names: list[str]
) -> list[Value]:
    """Puts the handles back among the tensors, and gives the last tensors to the variables."""
    rest = iter(tensors)
    values = [b.handle(name) if name else next(rest) for name in handles]
    b.variables.update(zip(names, rest, strict=True))
    return values


def _variables_used(b: Builder) -> list[str]:
    """A handle that was passed in may be that of any variable."""
    used, is_passed = used_by(b.node), any(v and v.type.dtype is None for v in b.node.inputs)
    return [name for name in b.variables if is_passed or name in used]


def _walked(source: Graph, body: Builder, operands: list[Value]) -> list[Value]:
    for value, operand in zip(source.inputs, operands, strict=True):
        if operand in body.sources or operand in body.variables.values():
            operand = body.add("Identity", operand)
        body.graph.rename(body.bind(value, operand), value.name)
    return walk(body, source)


def _either(
    b: Builder, condition: Value, operands: list[Value], arms: Sequence[tuple[Graph | None, Arm]]
) -> list[Value]:
    names, graphs, handles = _variables_used(b), [], []
    given = [*_tensors(operands), *(b.variables[name] for name in names)]
    for source, arm in arms:
        body = b.body(source)
        inner = _merged(body, _handles(operands), list(map(body.capture, given)), names)
        results = arm(body, inner)
        handles.append(_handles(results))
        graphs.append(closed(body, [*_tensors(results), *(body.variables[n] for n in names)]))
    if handles[0] != handles[1]:
        raise BevelError("its branches differ in their number of outputs or in their handles")
    pairs = list(zip(*(graph.outputs for graph in graphs), strict=True))
    if not pairs:
        return _merged(b, handles[0], [], names)
    branches: Any = dict(zip(("then_branch", "else_branch"), graphs, strict=True))
    results = b.add_many("If", len(pairs), condition, captures=list(body.captured), **branches)
    for result, (one, other) in zip(results, pairs, strict=True):
        result.type = of_rank(
            b, one.dtype, rank_of(one) if rank_of(one) == rank_of(other) else None
        )
    return _merged(b, handles[0], results, names)


def _arm(source: Graph) -> tuple[Graph, Arm]:
    return source, partial(_walked, source)


@lowers("IF")
def branch(
    b: Builder, condition: Value, *operands: Value, then_subgraph: Graph, else_subgraph: Graph
) -> list[Value]:
    return _either(b, condition, list(operands), [_arm(then_subgraph), _arm(else_subgraph)])


@lowers("STABLEHLO_CASE")
def case(
    b: Builder, index: Value, *operands: Value, branch_subgraph: Sequence[Graph]
) -> list[Value]:
    """An index that is out of range takes the last branch."""

    def among(first: int, body: Builder, values: list[Value]) -> list[Value]:
        source = branch_subgraph[first]
        if first == len(branch_subgraph) - 1:
            return inline(body, source, values[1:])
        this = source, lambda inner, given: _walked(source, inner, given[1:])
        is_this = body.add("Equal", values[0], body.like(index, first))
        return _either(body, is_this, values, [this, (None, partial(among, first + 1))])

    return among(0, b, [index, *operands])


@lowers("WHILE")
def loop(b: Builder, *operands: Value, cond_subgraph: Graph, body_subgraph: Graph) -> list[Value]:
    """ONNX's Loop tests after each trip, so the condition is lowered before it and inside it."""

    def condition(builder: Builder, values: Sequence[Value]) -> Value:
        (holds,) = inline(builder, cond_subgraph, values)
        return builder.add("Reshape", holds, [])

    holds, names, handles = condition(b, operands), _variables_used(b), _handles(operands)
    state = [*_tensors(operands), *(b.variables[name] for name in names)]

    def lowered(ranks: list[int | None]) -> Graph:
        body = b.body(body_subgraph)
        types = [of_rank(body, x.dtype, rank) for x, rank in zip(state, ranks, strict=True)]
        for type in (
            of_rank(body, np.dtype(np.int64), 0),
            of_rank(body, np.dtype(bool), 0),
            *types,
        ):
            body.graph.mark_input(body.new_value(type))
        results = _walked(body_subgraph, body, _merged(body, handles, body.graph.inputs[2:], names))
        if _handles(results) != handles:
            raise BevelError("its body must give as many values as it takes, and the same handles")
        again = condition(body, results)
        return closed(body, [again, *_tensors(results), *(body.variables[n] for n in names)])

    ranks = list(map(rank_of, state))
    graph = lowered(ranks)
    if any(n not in (None, rank_of(v)) for n, v in zip(ranks, graph.outputs[1:], strict=True)):
        ranks = [None] * len(state)
        graph = lowered(ranks)
    results = b.add_many("Loop", len(state), None, holds, *state, body=graph)
    for result, first, rank in zip(results, state, ranks, strict=True):
        result.type = of_rank(b, first.dtype, rank)
    return _merged(b, handles, results, names)


@lowers("STABLEHLO_COMPOSITE")
def composite(b: Builder, *operands: Value, decomposition_subgraph: Graph) -> list[Value]:
    return inline(b, decomposition_subgraph, operands)
