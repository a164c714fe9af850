"""A Loop's states that are only appended to, as scan outputs, so that the loop runs natively."""

from collections.abc import Sequence

import numpy as np

from bevel.compiler.specialize.sequences import Stacks, twin
from bevel.compiler.specialize.static_control import NotStatic, Walk, typed_loop_body
from bevel.dims import equal
from bevel.graph import Graph, Node, Value, copy_graph, present
from bevel.ops.checks import axis_of
from bevel.ops.validate import validate, validate_bodies


def stack_appended(stacks: Stacks, outer: Walk) -> Sequence[Value] | None:
    """What replaces the results of the patch's Loop. Each trip must append the same shape."""
    patch, loop = stacks.patch, stacks.patch.node
    validate_bodies(loop)
    body, states = loop.attributes["body"], present(loop.operands[2:])
    fits = len(loop.operands) == len(body.inputs) == len(states) + 2 <= len(body.outputs) + 1
    if not fits or "scan_output_axes" in loop.attributes or len(loop.outputs) >= len(body.outputs):
        return None
    appenders = {n: node for n in range(len(states)) if (node := _appender(body, n))}
    kept = [n for n in range(len(body.outputs) - 1) if n not in appenders]
    operands = [*loop.operands[:2], *(states[n] for n in kept if n < len(states))]
    if not appenders or not all(map(stacks.is_typed, present([*operands, *loop.captures]))):
        return None
    new = twin(patch, operands, loop.captures, len(body.outputs) - 1)
    new.attributes["body"] = _giving_items(body, list(appenders), kept)
    items = typed_loop_body(new, outer).outputs[1 + len(kept) :]
    results = dict(zip([*kept, *appenders], present(new.outputs), strict=True))
    for (index, node), item in zip(appenders.items(), items, strict=True):
        if node.op == "Concat":
            axis = axis_of(node.attributes["axis"], item.rank)
            results[index] = _lengthened(stacks, states[index], results[index], item, axis)
        else:
            results[index] = _extended(stacks, states[index], results[index], item)
    return [results[index] for index in range(len(loop.outputs))]


def _appender(body: Graph, index: int) -> Node | None:
    """The node that puts something after a state, if nothing else reads it before or after."""
    state, result = body.inputs[2 + index], body.outputs[1 + index]
    if state.is_output or len(state.uses) != 1 or result.uses or body.outputs.count(result) > 1:
        return None
    node = state.readers[0]
    if node.op not in ("Concat", "SequenceInsert") or node.inputs[0] is not state:
        return None
    validate(node)
    last = node
    while (reader := last.output.sole_reader) and reader.op == "Identity":
        last = reader
    count = len(present(node.inputs))
    is_at_end = count == 2 or (count > 2 and node.op == "Concat")
    return node if is_at_end and last.output is result else None


def _giving_items(original: Graph, appended: Sequence[int], kept: Sequence[int]) -> Graph:
    body, items = copy_graph(original), []
    for index in appended:
        node = body.inputs[2 + index].readers[0]
        if node.op == "Concat":
            body.set_inputs(node, node.inputs[1:])
        items.append(node.output if node.op == "Concat" else present(node.inputs)[1])
    body.set_outputs([body.outputs[0], *(body.outputs[1 + index] for index in kept), *items])
    body.drop_dead()
    for index in sorted(appended, reverse=True):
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
