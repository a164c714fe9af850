"""The types that If, Loop and Scan give, whichever way a run goes."""

from collections.abc import Callable, Sequence

import numpy as np

from bevel.dims import Dim, Expr, Facts
from bevel.errors import BevelError
from bevel.graph import Graph, Node, TensorType, Value, present
from bevel.ops.checks import axis_of, replaced
from bevel.ops.registry import NoRule

Visit = Callable[[Graph], None]


def _if(node: Node, visit: Visit) -> list[TensorType]:
    facts, known = node.graph.facts, present(node.inputs)[0].known
    taken = facts.resolve(known.item()) if known is not None and known.size == 1 else None
    results, faults = [], []
    for name, wanted in (("then_branch", True), ("else_branch", False)):
        branch = node.attributes[name]
        may_run = taken is None or isinstance(taken, Expr) or bool(taken) == wanted
        # A branch that cannot run is no fault of the model, so long as the other can be taken.
        try:
            visit(branch)
            results += [[value.type for value in branch.outputs]] if may_run else []
        except BevelError as error:
            faults += [error] if may_run else []
    if not results:
        raise faults[0]
    return [_either(a, b, facts) for a, b in zip(results[0], results[-1], strict=False)]


def _loop(node: Node, visit: Visit) -> list[TensorType]:
    body, facts = node.attributes["body"], node.graph.facts
    counters = (TensorType(np.dtype(np.int64), ()), TensorType(np.dtype(bool), ()))
    for value, type in zip(body.inputs, counters, strict=False):
        value.type = value.type if value.type.is_complete else type
    states = _settled(body, body.inputs[2:], body.outputs[1:], node.operands[2:], visit, facts)
    trips = facts.fresh()
    stacked = [_stacked(value.type, 0, trips) for value in body.outputs[1 + len(states) :]]
    return [*states, *(_of_some_size(type, facts) for type in stacked)]


def _scan(node: Node, visit: Visit) -> list[TensorType]:
    body, facts, operands = node.attributes["body"], node.graph.facts, present(node.operands)
    count = len(operands) - node.attributes.get("num_scan_inputs", 0)
    if node.version < 9 or not 0 <= count < len(operands) == len(body.inputs):
        raise NoRule(node.op)
    axes = node.attributes.get("scan_input_axes") or [0] * len(operands)
    for inner, outer, given in zip(body.inputs[count:], operands[count:], axes, strict=False):
        axis = axis_of(given, outer.rank)
        inner.type, trips = outer.type.with_shape(replaced(outer.shape, axis)), outer.shape[axis]
    states = _settled(body, body.inputs, body.outputs, operands[:count], visit, facts)
    axes = node.attributes.get("scan_output_axes") or [0] * len(body.outputs)
    rows = zip(body.outputs[count:], axes, strict=False)
    return [*states, *(_stacked(value.type, axis, trips) for value, axis in rows)]


def _settled(
    body: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    initial: Sequence[Value | None],
    visit: Visit,
    facts: Facts,
) -> list[TensorType]:
    """Loosens the types of a loop's states until a trip through the body stays within them."""
    states = [value.type for value in present(initial)]
    loose: set[Expr] = set()
    while True:
        for value, type in zip(inputs, states, strict=False):
            value.type = type
        for value in body.inputs:
            value.known = None
        try:
            visit(body)
        except BevelError:
            raise NoRule(body.name) from None
        ends = zip(states, outputs, strict=False)
        looser = [_either(type, value.type, facts, loose) for type, value in ends]
        if looser == states:
            return states
        states = looser


def _either(
    a: TensorType, b: TensorType, facts: Facts, loose: set[Expr] | None = None
) -> TensorType:
    """A type that covers both. The symbols in `loose` already stand for any size."""
    loose = set() if loose is None else loose
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        pairs = zip(a.shape, b.shape, strict=True)
        shape = tuple(x if x == y or x in loose else facts.fresh() for x, y in pairs)
        loose.update(x for x in shape if isinstance(x, Expr) and x not in a.shape)
    return TensorType(b.dtype if a.dtype is None else a.dtype, shape, None, a.container)


def _stacked(type: TensorType, axis: int, trips: Dim) -> TensorType:
    if type.shape is None:
        return type
    axis = axis_of(axis, len(type.shape) + 1)
    return type.with_shape((*type.shape[:axis], trips, *type.shape[axis:]))


def _of_some_size(type: TensorType, facts: Facts) -> TensorType:
    """After no trips at all, a stacked output's other sizes are only what the file declares."""
    if type.shape is None:
        return type
    trips, *rest = type.shape
    return type.with_shape((trips, *(facts.fresh() if isinstance(n, Expr) else n for n in rest)))


CONTROL_TYPES: dict[str, Callable[[Node, Visit], list[TensorType]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
