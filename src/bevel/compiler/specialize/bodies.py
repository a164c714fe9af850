"""Taking the bodies of an If or a Loop out of their node."""

import numpy as np

from bevel.compiler.specialize.carving import forget_inference, supply_known
from bevel.errors import BevelError
from bevel.graph import Graph, Node, TensorType, Value, copy_graph, present
from bevel.ops.validate import validate_bodies

_OPSET = 17


def unknown_captures(node: Node) -> list[Value]:
    return [value for value in node.captures if value.known is None]


def stack_axes(loop: Node) -> tuple[int, ...]:
    count = len(loop.attributes["body"].outputs) - 1 - len(loop.operands[2:])
    return tuple(loop.attributes.get("scan_output_axes") or [0] * count)


def compute(value: Value, op: str, *inputs: Value, **attributes: int) -> None:
    """Has a new node make a value of a body, such as a former input. It is inferred later."""
    node = Node(value.graph, op, "", _OPSET, attributes)
    node.inputs, node.outputs = inputs, (value,)
    value.graph.attach(node)


def enter_body(node: Node, name: str) -> Graph:
    """A copy of a body, whose captures are typed. It supplies the known ones itself."""
    validate_bodies(node)
    body = copy_graph(node.attributes[name])
    body.meta["functions"] = node.graph.meta.get("functions", {})
    forget_inference(body)
    for value, outer in zip(body.captures, node.captures, strict=True):
        value.type, value.known = outer.type, outer.known
    body.captures = [value for value in body.captures if value.known is None]
    supply_known(body)
    body.drop_dead()
    return body


def loop_body(loop: Node) -> Graph:
    """As `enter_body`, with the inputs typed as on the first trip."""
    body, states = enter_body(loop, "body"), loop.operands[2:]
    if len(body.inputs) != 2 + len(states) or None in states:
        raise BevelError(f"{loop}: its body must take a count, a condition and each carried value")
    if len(body.outputs) <= max(len(states), len(loop.outputs)):
        raise BevelError(f"{loop}: its body must give a condition and each of the loop's outputs")
    for value, dtype in zip(body.inputs, (np.int64, bool), strict=False):
        value.type = TensorType(np.dtype(dtype), (1,) * len(value.type.shape or ()))
    for value, first in zip(body.inputs[2:], present(states), strict=True):
        value.type = first.type
    for value in body.inputs:
        value.data = value.known = None
    return body


def take_captures(body: Graph) -> tuple[tuple[int, str], ...]:
    """Makes inputs of a loop body's captures, and then of their items at the trip's position.

    So a trip need not stop for a SequenceAt. It gives `HostLoop.itemized`.
    """
    captures, body.captures, itemized = body.captures, [], []
    for value in captures:
        body.mark_input(value)
    for index, sequence in enumerate(captures):
        for node in [x for x in sequence.readers if x.op == "SequenceAt"]:
            if node.inputs == (sequence, body.inputs[0]) and len(present(node.outputs)) == 1:
                item = node.output
                itemized.append((index, str(node)))
                node.outputs, item.producer, item.type = (), None, TensorType()
                body.erase(node)
                body.mark_input(item)
    return tuple(itemized)
