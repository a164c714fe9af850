"""Gathering element-wise nodes into `bevel.Elementwise`, each a formula with one result."""

import heapq
from collections.abc import Mapping
from typing import Any

import numpy as np

from bevel.graph import DType, Graph, Node, Value, merged_origins, present
from bevel.ops.fused import Formula, Step
from bevel.ops.traits import traits_of
from bevel.passes.rewrite import Patch, scalar

# An operand costs a kernel a pointer and a stream from memory; a step costs compile time.
_MOST_OPERANDS = 8
_MOST_NODES = 40


def gather_elementwise(graph: Graph) -> None:
    order = {node: index for index, node in enumerate(graph)}
    per_shape = _per_shape_nodes(graph)
    for root in reversed(order):
        if root in graph and _is_step(root):
            _replace(_chain(root, order, per_shape))
    graph.drop_dead()


def _per_shape_nodes(graph: Graph) -> set[Node]:
    """The nodes that read no data, and so run once a shape."""
    found: set[Node] = set()
    for node in graph:
        if all(v.known is not None or v.producer in found for v in present(node.inputs)):
            found.add(node)
    return found


def _is_step(node: Node) -> bool:
    return (
        traits_of(node.op).elementwise
        and node.output.known is None
        and all(value.type.is_complete for value in (*present(node.inputs), node.output))
    )


def _chain(root: Node, order: Mapping[Node, int], per_shape: set[Node]) -> list[Node]:
    """`root` and the nodes that work for it alone, in order.

    Later nodes are decided first, so a node's readers are settled by the time that it is reached.
    """
    members: dict[Node, None] = {}
    operands: set[Value] = set()
    frontier, seen = [(-order[root], root)], {root}
    while frontier and len(members) < _MOST_NODES:
        _, node = heapq.heappop(frontier)
        reads = [value for value in present(node.inputs) if scalar(value) is None]
        grown = operands - {node.output} | set(reads)
        if node is not root and not (
            len(grown) <= _MOST_OPERANDS
            and node.output.size == root.output.size
            and (node in per_shape) == (root in per_shape)
            and not node.output.is_output
            and all(reader in members for reader, _ in node.output.uses)
        ):
            continue
        members[node], operands = None, grown
        for producer in (value.producer for value in reads):
            if producer is not None and producer not in seen and _is_step(producer):
                seen.add(producer)
                heapq.heappush(frontier, (-order[producer], producer))
    return list(reversed(members))


def _replace(chain: list[Node]) -> None:
    operands = _operands(chain)
    patch = Patch(chain[-1])
    patch.replace_outputs(
        patch.add("bevel.Elementwise", *operands, formula=_formula(chain, operands))
    )
    for node in patch.commit():
        node.origins = merged_origins(chain)


def _operands(chain: list[Node]) -> list[Value]:
    made = {node.output for node in chain}
    reads = dict.fromkeys(v for node in chain for v in present(node.inputs) if v not in made)
    operands = [value for value in reads if scalar(value) is None]
    # A one-element constant stays an operand if it is what gives the result its rank.
    if max((value.rank for value in operands), default=-1) < chain[-1].output.rank:
        operands.append(max(reads, key=lambda value: value.rank))
    return operands


def _formula(chain: list[Node], operands: list[Value]) -> Formula:
    steps: list[Step] = []
    places = {value: index for index, value in enumerate(operands)}

    def emit(step: Step) -> int:
        steps.append(step)
        return len(operands) + len(steps) - 1

    def number(value: Any, dtype: DType) -> int:
        return emit(Step("Constant", (), dtype, (("value", value),)))

    def place(value: Value) -> int:
        if value not in places:
            places[value] = number(value.contents.item(), value.dtype)
        return places[value]

    def power(base: int, exponent: float, dtype: DType) -> int:
        if exponent < 0:
            return emit(Step("Reciprocal", (power(base, -exponent, dtype),), dtype))
        if exponent == 1:
            return base
        if exponent == 0.5:  # Unlike a square root, this is inf at -inf and 0 at -0.
            lowest = emit(Step("Equal", (base, number(-np.inf, dtype)), np.dtype(bool)))
            unsigned = emit(Step("Add", (base, number(0.0, dtype)), dtype))
            square = emit(Step("Where", (lowest, number(np.inf, dtype), unsigned), dtype))
            return emit(Step("Sqrt", (square,), dtype))
        factor = emit(Step("Abs", (base,), dtype)) if exponent == 1.5 else base
        return emit(Step("Mul", (power(base, exponent - 1, dtype), factor), dtype))

    for node in chain:
        dtype = node.output.dtype
        if node.op == "Pow" and (exponent := _simple_exponent(node)) is not None:
            places[node.output] = power(place(present(node.inputs)[0]), exponent, dtype)
            continue
        if node.op == "Clip":
            limits = zip((node.input(1), node.input(2)), _extremes(dtype), strict=True)
            args = [place(present(node.inputs)[0])]
            args += [place(given) if given else number(end, dtype) for given, end in limits]
        else:
            args = [place(value) for value in present(node.inputs)]
        carried = traits_of(node.op).carries.items()
        attributes = ((name, node.attributes.get(name, default)) for name, default in carried)
        places[node.output] = emit(Step(node.op, tuple(args), dtype, tuple(attributes)))
    return Formula(tuple(steps))


def _simple_exponent(node: Node) -> float | None:
    """The exponent of a Pow that a few products or a root compute."""
    exponent = scalar(node.input(1))
    simple = (2, 3, 4, 0.5, 1.5, -0.5, -1, -2) if node.output.dtype.kind == "f" else (2, 3, 4)
    return exponent if exponent in simple else None


def _extremes(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf
