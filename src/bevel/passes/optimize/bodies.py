"""Taking out of a model what no output depends on, and the branches that are never taken."""

from collections.abc import Sequence

import numpy as np

from bevel.graph import Graph, Node, TensorType, Value, present
from bevel.passes.inline import inline_branch

_FAILING = "invalid_at_these_shapes"


def inline_constant_branches(graph: Graph, untyped: set[Graph]) -> bool:
    """Whether anything changed, after which the types need inferring again."""
    changed = False
    for node in graph:
        for body in node.subgraphs:
            changed |= body not in untyped and inline_constant_branches(body, untyped)
        condition = node.input(0) if node.op == "If" else None
        if condition is not None and condition.constant is not None and condition.size == 1:
            taken = bool(condition.constant.item())
            if node.attributes["then_branch" if taken else "else_branch"] not in untyped:
                inline_branch(node, taken)
                changed = True
    return changed


def replace_invalid_branches(graph: Graph, untyped: set[Graph]) -> bool:
    """A branch that frozen dims have made invalid would stop an engine from loading the model.

    It gives way to one that loads, and that fails as the original would if it is ever taken.
    """
    changed = False
    for node in graph:
        valid = [body for body in node.subgraphs if body not in untyped]
        for body in valid:
            changed |= replace_invalid_branches(body, untyped)
        if node.op != "If" or len(valid) != 1:
            continue
        name, invalid = next(pair for pair in node.bodies.items() if pair[1] in untyped)
        if invalid.name != _FAILING and all(v.type.is_complete for v in valid[0].outputs):
            set_captures(node, [*node.captures, present(node.inputs)[0]])
            valid[0].captures.append(valid[0].new_value())
            node.attributes[name] = _failing_branch(node, valid[0].outputs)
            changed = True
    return changed


def _failing_branch(node: Node, results: Sequence[Value]) -> Graph:
    """It gathers out of range. The index follows from the condition, so that none folds it."""
    body = Graph(_FAILING, node.graph.opsets)
    body.captures = [body.new_value(None, outer.type) for outer in node.captures]
    flag = body.add("Cast", body.captures[-1], to=np.dtype(np.int64)).output
    index = body.add("Add", body.add("Reshape", flag, np.zeros(0, np.int64)).output, 1).output
    for like in results:
        table = np.full((1,) * (like.rank + 1), "" if like.dtype == object else 0, like.dtype)
        result = body.new_value(None, TensorType(like.dtype))
        gather = Node(body, "Gather", "", node.version, {})
        gather.name = f"{body.name}_{len(body.outputs)}"
        gather.inputs, gather.outputs = (body.add_constant(table), index), (result,)
        body.attach(gather)
        body.add_output(result)
    return body


def prune(graph: Graph) -> None:
    """Drops dead nodes and constants, and the results and captures of bodies that go unread."""
    for node in reversed(list(graph)):
        if not any(map(_is_read, node.outputs)):
            graph.erase(node)
        elif bodies := node.subgraphs:
            _drop_unread_results(node)
            for body in bodies:
                prune(body)
            _drop_spare_captures(node)
    graph.drop_dead()


def set_captures(node: Node, captures: Sequence[Value]) -> None:
    """The bodies must already have one value in their `captures` for each of these."""
    operands = node.operands
    node.graph.set_inputs(node, (*operands, *captures))
    node.capture_count = len(captures)


def _is_read(value: Value | None) -> bool:
    return value is not None and (bool(value.uses) or value.is_output)


def _drop_unread_results(node: Node) -> None:
    """Those of an If, and the stacks of a Loop. A Loop's body gives its condition first."""
    if node.op not in ("If", "Loop"):
        return
    first, lead = (0, 0) if node.op == "If" else (len(node.operands[2:]), 1)
    if any(len(body.outputs) != lead + len(node.outputs) for body in node.subgraphs):
        return
    kept = [i for i, value in enumerate(node.outputs) if i < first or _is_read(value)]
    for body in node.subgraphs:
        body.set_outputs([*body.outputs[:lead], *(body.outputs[lead + i] for i in kept)])
    dropped = set(present(node.outputs))
    node.outputs = tuple(node.outputs[i] for i in kept)
    for value in dropped.difference(node.outputs):
        node.graph.remove_value(value)


def _drop_spare_captures(node: Node) -> None:
    """Those that no body reads, and those that bring in a value a second time."""
    bodies, outers = node.subgraphs, node.captures
    first: dict[Value, int] = {}
    for place, outer in enumerate(outers):
        earlier = first.setdefault(outer, place)
        for body in bodies if earlier != place else ():
            for reader, port in list(body.captures[place].uses):
                body.set_input(reader, port, body.captures[earlier])
    kept = [i for i in range(len(outers)) if any(_is_read(body.captures[i]) for body in bodies)]
    for body in bodies:
        inners, body.captures = body.captures, [body.captures[i] for i in kept]
        for value in set(inners).difference(body.captures):
            body.remove_value(value)
    set_captures(node, [outers[i] for i in kept])
