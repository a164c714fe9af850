"""Making the body of a Loop a graph that stands alone."""

from collections.abc import Collection

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Graph, Node, TensorType, Value, copy_graph, present
from bevel.runtime.carving import supply_known
from bevel.runtime.loops import HostLoop
from bevel.runtime.program import Context


def loop_arguments(loop: Node) -> list[Value]:
    """What a Loop's host step reads: its operands, and the captures that are not known."""
    return [*present(loop.operands), *(value for value in loop.captures if value.known is None)]


def host_loop(loop: Node, context: Context, bound: Collection[str]) -> HostLoop:
    body = open_body(loop)
    state_count = len(loop.operands[2:])
    stacked = [value.type for value in loop.attributes["body"].outputs[1 + state_count :]]
    return HostLoop(
        name=str(loop),
        body=context.shared_program(body, bound),
        has_limit=loop.input(0) is not None,
        has_condition=loop.input(1) is not None,
        counter_shapes=tuple(np.ones(value.rank, int).tolist() for value in body.inputs[:2]),
        state_count=state_count,
        stacked=tuple(zip(stacked, stack_axes(loop), strict=True)),
        wanted=tuple(index for index, value in enumerate(loop.outputs) if value is not None),
    )


def stack_axes(loop: Node) -> tuple[int, ...]:
    count = len(loop.attributes["body"].outputs) - 1 - len(loop.operands[2:])
    return tuple(loop.attributes.get("scan_output_axes") or [0] * count)


def open_body(loop: Node) -> Graph:
    """A copy of the body, typed as on the first trip, with its unknown captures as last inputs."""
    body, states = copy_graph(loop.attributes["body"]), loop.operands[2:]
    if len(body.inputs) != 2 + len(states) or None in states:
        raise BevelError(f"{loop}: its body must take a count, a condition and each carried value")
    if not len(states) < len(body.outputs) > len(loop.outputs):
        raise BevelError(f"{loop}: its body must give a condition and each of the loop's outputs")
    for value, dtype in zip(body.inputs, (np.int64, bool), strict=False):
        value.type = TensorType(np.dtype(dtype), (1,) * len(value.type.shape or ()))
    for value, first in zip(body.inputs[2:], present(states), strict=True):
        value.type = first.type
    for value, outer in zip(body.captures, loop.captures, strict=True):
        value.type, value.known = outer.type, outer.known
        if value.known is None:
            body.mark_input(value)
    body.captures = []
    body.meta["functions"] = loop.graph.meta.get("functions", {})
    supply_known(body)
    body.drop_dead()
    return body
