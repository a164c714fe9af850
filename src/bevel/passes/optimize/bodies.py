"""Taking out of a model what no output depends on, and the branches that are never taken."""

from collections.abc import Sequence

from bevel.graph import Graph, Node, Value, present
from bevel.passes.inline import inline_branch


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
