"""A Loop's states that are appended to, as scan outputs, so that the loop runs natively.

If the body reads the last row or item of such a state, that much of it is still carried.
"""

from collections.abc import Sequence

import numpy as np

from bevel.compiler.specialize.bodies import compute
from bevel.compiler.specialize.sequences import Stacks, twin
from bevel.compiler.specialize.static_control import NotStatic, Walk, typed_loop_body
from bevel.dims import equal, less
from bevel.graph import Graph, Node, Value, copy_graph, present
from bevel.ops.checks import axis_of
from bevel.ops.validate import validate, validate_bodies

# Exporters write the end of an open slice as the largest int32 or int64.
_ANY_LENGTH = 2**31 - 1


def stack_appended(stacks: Stacks, outer: Walk) -> Sequence[Value] | None:
    """What replaces the results of the patch's Loop. Each trip must append the same shape."""
    patch, loop = stacks.patch, stacks.patch.node
    validate_bodies(loop)
    body, states = loop.attributes["body"], present(loop.operands[2:])
    fits = len(loop.operands) == len(body.inputs) == len(states) + 2 <= len(body.outputs) + 1
    if not fits or "scan_output_axes" in loop.attributes or len(loop.outputs) >= len(body.outputs):
        return None
    body = _knowing_captures(loop)
    appenders = {n: node for n in range(len(states)) if (node := _appender(body, n))}
    others = [state for n, state in enumerate(states) if n not in appenders]
    typed = map(stacks.is_typed, present([*loop.operands[:2], *others, *loop.captures]))
    if not appenders or not all(typed):
        return None
    ends = {n: _last_of(stacks, states[n], node) for n, node in appenders.items() if _peekers(node)}
    kept = [n for n in range(len(body.outputs) - 1) if n in ends or n not in appenders]
    operands = [*loop.operands[:2], *(ends.get(n, states[n]) for n in kept if n < len(states))]
    new = twin(patch, operands, loop.captures, len(kept) + len(appenders))
    new.attributes["body"] = _giving_items(body, appenders, kept)
    items = typed_loop_body(new, outer).outputs[1 + len(kept) :]
    results = dict(zip([*kept, *appenders], present(new.outputs), strict=True))
    for (index, node), item in zip(appenders.items(), items, strict=True):
        if node.op == "Concat":
            axis = axis_of(node.attributes["axis"], item.rank)
            results[index] = _lengthened(stacks, states[index], results[index], item, axis)
        else:
            results[index] = _extended(stacks, states[index], results[index], item)
    return [results[index] for index in range(len(loop.outputs))]


def give_items_alone(body: Graph, state_count: int) -> tuple[int, ...]:
    """For a loop that goes trip by trip: leaves it to append to the sequences that nothing reads.

    It gives their places among the states.
    """
    outputs, listed = list(body.outputs), []
    for index in range(state_count):
        node = _appender(body, index)
        if node is not None and node.op == "SequenceInsert" and not _peekers(node):
            outputs[1 + index] = present(node.inputs)[1]
            listed.append(index)
    body.set_outputs(outputs, body.output_ids)
    body.drop_dead()
    return tuple(listed)


def _knowing_captures(loop: Node) -> Graph:
    """A copy of the body, whose captures have the elements that are known outside."""
    body: Graph = copy_graph(loop.attributes["body"])
    for inner, outer in zip(body.captures, loop.captures, strict=True):
        inner.known = outer.known
    return body


def _appender(body: Graph, index: int) -> Node | None:
    """The node that puts something after a state, if no more than the state's end is read."""
    state, result = body.inputs[2 + index], body.outputs[1 + index]
    if state.is_output or result.uses or body.outputs.count(result) > 1:
        return None
    node = result.producer
    while node and node.op == "Identity" and (source := node.input(0)) and source.sole_reader:
        node = source.producer
    if node is None or node.op not in ("Concat", "SequenceInsert") or node.input(0) is not state:
        return None
    validate(node)
    count = len(present(node.inputs))
    is_at_end = state not in node.inputs[1:] and (count == 2 or (count > 2 and node.op == "Concat"))
    axis = node.attributes.get("axis")
    return node if is_at_end and all(_reads_end(x, state, axis) for x in _peekers(node)) else None


def _peekers(appender: Node) -> list[Node]:
    return [node for node in present(appender.inputs)[0].readers if node is not appender]


def _reads_end(node: Node, state: Value, axis: int | None) -> bool:
    """Axes that are counted from different ends are taken to differ."""
    if node.inputs[0] is not state or state in node.inputs[1:]:
        return False
    given = [_numbers(value) for value in node.inputs[1:]]
    if node.op == "Slice" and len(given) >= 3:
        starts, stops, axes, *steps = given
        is_open = len(stops) == 1 and stops[0] >= _ANY_LENGTH
        return is_open and starts == [-1] and axes == [axis] and steps in ([], [[1]])
    if node.op == "Gather":
        return given == [[-1]] and node.attributes.get("axis", 0) == axis
    return node.op == "SequenceAt" and axis is None and given == [[-1]]


def _numbers(value: Value | None) -> list[int]:
    """The elements of an integer constant in a body that has not been typed, or else none."""
    if value is None:
        return []
    node = value.producer
    array = value.known if value in value.graph.captures else value.data
    if node is not None and node.op == "Constant":
        array = node.attributes.get("value")
    if not isinstance(array, np.ndarray) or array.dtype.kind != "i" or value in value.graph.inputs:
        return []
    return list(map(int, array.flat))


def _last_of(stacks: Stacks, first: Value, appender: Node) -> Value:
    """What the first trip reads of a state."""
    axis = appender.attributes.get("axis")
    whole = first if axis is not None else next(reversed(stacks.of(first) or ()), None)
    if whole is None or not stacks.is_typed(whole):
        raise NotStatic
    length = whole.shape[axis_of(axis or 0, whole.rank)]
    if not whole.graph.facts.decide(less(0, length), usually=True):
        raise NotStatic
    return stacks.patch.add("Gather", whole, np.int64(-1) if axis is None else [-1], axis=axis or 0)


def _giving_items(body: Graph, appended: dict[int, Node], kept: Sequence[int]) -> Graph:
    results, items = body.outputs[1:], []
    for index, node in appended.items():
        if node.op == "Concat":
            body.set_inputs(node, node.inputs[1:])
            items.append(node.output)
            results[index] = body.new_value()
            last = body.add_constant(np.full(1, -1, np.int64))
            compute(results[index], "Gather", node.output, last, axis=node.attributes["axis"])
        else:
            items.append(present(node.inputs)[1])
            results[index], state = items[-1], body.inputs[2 + index]
            for reader in _peekers(node):
                body.set_inputs(reader, [state])
                reader.op = "Identity"
    body.set_outputs([body.outputs[0], *(results[index] for index in kept), *items])
    body.drop_dead()
    for index in sorted(set(appended) - set(kept), reverse=True):
        body.remove_value(body.inputs.pop(2 + index))
        body.input_ids.pop()
    return body


def _require_alike(first: Value, item: Value, axes: Sequence[tuple[int, int]]) -> None:
    """With no trips it would not matter, so a misfit is left for a trip to report."""
    same = (equal(first.shape[a], item.shape[b]) for a, b in axes)
    if first.dtype != item.dtype or not all(
        first.graph.facts.decide(x, usually=True) for x in same
    ):
        raise NotStatic


def _lengthened(stacks: Stacks, first: Value, stack: Value, item: Value, axis: int) -> Value:
    if not stacks.is_typed(first) or first.rank != item.rank:
        raise NotStatic
    _require_alike(first, item, [(a, a) for a in range(item.rank) if a != axis])
    patch, shape = stacks.patch, item.shape
    length = patch.add("Mul", patch.add("Shape", stack, end=1), [shape[axis]])
    merged = patch.add("Concat", shape[:axis], length, shape[axis + 1 :], axis=0)
    order = np.insert(np.arange(1, 1 + item.rank), axis, 0).tolist()
    rest = patch.add("Reshape", patch.add("Transpose", stack, perm=order), merged, allowzero=1)
    return patch.add("Concat", first, rest, axis=axis)


def _extended(stacks: Stacks, first: Value, stack: Value, item: Value) -> Value:
    if (earlier := stacks.of(first)) is None or any(x.rank != 1 + item.rank for x in earlier):
        raise NotStatic
    for part in earlier:
        _require_alike(part, item, [(a + 1, a) for a in range(item.rank)])
    whole = stacks.patch.add("Concat", *earlier, stack, axis=0) if earlier else stack
    return stacks.patch.add("SplitToSequence", whole, keepdims=0)
