"""Reading a sequence as plain tensors, where the nodes that make it tell its shapes.

Only the readers are replaced. A node that makes a sequence runs only if something still needs it.
"""

from collections.abc import Container, Sequence
from itertools import product

import numpy as np

from bevel.compiler.specialize.bodies import compute
from bevel.dims import Dim, Expr, equal, less_equal
from bevel.graph import Node, Value, present
from bevel.ops.checks import axis_of, replaced
from bevel.ops.validate import validate, validate_bodies
from bevel.passes.rewrite import Patch

MAKERS = ("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SplitToSequence")
READERS = ("SequenceAt", "SequenceLength", "ConcatFromSequence")
_OWNERS = ("Loop", "If", "Scan")
_MOST_STACKS = 256


class Stacks:
    """Gives a sequence as *stacks*: tensors whose first axis runs over items of one shape.

    The values in `late` have no types yet. The nodes that are needed are added to `patch`.
    """

    def __init__(self, patch: Patch, late: Container[Value]) -> None:
        self.patch = patch
        self._late = late

    def is_typed(self, value: Value | None) -> bool:
        if value is None or value in self._late:
            return False
        return value.type.is_complete and value.dtype != object

    def of(self, sequence: Value) -> list[Value] | None:
        node, items = sequence.producer, list[Value | None]()
        while node and node.op == "SequenceInsert" and len(present(node.inputs)) == 2:
            items.insert(0, node.input(1))
            node = present(node.inputs)[0].producer
        if node is None or node.op not in MAKERS or node.op == "SequenceInsert":
            return None
        validate(node)
        if not all(map(self.is_typed, [*present(node.inputs), *items])):
            return None
        stacks = self._split(node) if node.op == "SplitToSequence" else []
        singles = present([*node.inputs, *items] if node.op == "SequenceConstruct" else items)
        if stacks is None or len(singles) > _MOST_STACKS:
            return None
        return stacks + [self.patch.reshape(item, (1, *item.shape)) for item in singles]

    def joined(self, stacks: Sequence[Value] | None) -> Value | None:
        """One stack, if there are any and their items are alike."""
        if not stacks or len({(x.dtype, x.shape[1:]) for x in stacks}) > 1:
            return None
        return self.patch.add("Concat", *stacks, axis=0) if stacks[1:] else stacks[0]

    def _split(self, node: Node) -> list[Value] | None:
        x, split, facts = present(node.inputs)[0], node.input(1), node.graph.facts
        axis = axis_of(node.attributes.get("axis", 0), x.rank)
        length = x.shape[axis]
        if split is not None and (split.known is None or split.rank > 1):
            return None
        runs: list[tuple[Dim, Dim]]
        if split is not None and split.rank:
            runs = [(1, size) for size in split.contents.tolist()]
            fits = [equal(sum(size for _, size in runs), length)]
            fits += [less_equal(0, size) for _, size in runs]
            if len(runs) > _MOST_STACKS or not all(facts.decide(f, usually=True) for f in fits):
                return None
            return self._cut(x, axis, runs)
        size = 1 if split is None else split.contents.item()
        if not facts.decide(less_equal(1, size), usually=True):
            return None
        if not node.attributes.get("keepdims", 1) and facts.decide(equal(size, 1), usually=True):
            return [self.patch.transpose(x, (axis, *(a for a in range(x.rank) if a != axis)))]
        is_even = facts.decide(equal(length % size, 0), usually=True)
        return self._cut(x, axis, [(length // size, size), (1, length % size)][: 2 - is_even])

    def _cut(self, x: Value, axis: int, runs: Sequence[tuple[Dim, Dim]]) -> list[Value]:
        """Each run is a count of neighbouring items, and their length along the axis."""
        patch, stacks = self.patch, []
        start: Dim = 0
        for count, size in runs:
            part = patch.add("Slice", x, [start], [start + count * size], [axis]) if runs[1:] else x
            part = patch.reshape(part, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))
            stacks.append(
                patch.transpose(part, (axis, *(a for a in range(part.rank) if a != axis)))
            )
            start += count * size
        return stacks


def is_made_here(value: Value) -> bool:
    return value.producer is not None and value.producer.op in MAKERS


def read_stacks(stacks: Stacks) -> Value | None:
    """What replaces the result of the patch's node, which is one of `READERS`."""
    patch, node = stacks.patch, stacks.patch.node
    validate(node)
    parts = stacks.of(present(node.inputs)[0])
    if parts is None:
        return None
    if node.op == "SequenceLength":
        return patch.dims(sum(part.shape[0] for part in parts))
    if node.op == "SequenceAt":
        position = present(node.inputs)[1]
        return _item(stacks, parts, position) if stacks.is_typed(position) else None
    axis, is_new = node.attributes["axis"], node.attributes.get("new_axis", 0)
    pieces = [_in_a_row(patch, part, axis, is_new) for part in parts]
    return patch.add("Concat", *pieces, axis=axis) if pieces else None


def _item(stacks: Stacks, parts: Sequence[Value], position: Value) -> Value | None:
    patch, facts = stacks.patch, position.graph.facts
    if parts[1:] and position.constant is not None and position.constant.size == 1:
        place = position.constant.item()
        for part in parts if place >= 0 else parts[::-1]:
            count = part.shape[0]
            if facts.decide(less_equal(place + 1 if place >= 0 else -place, count), usually=True):
                return patch.add("Gather", part, patch.dims(place))
            place = place - count if place >= 0 else place + count
            if isinstance(place, Expr):
                break
    whole = stacks.joined(parts)
    return whole and patch.add("Gather", whole, patch.reshape(position, ()))


def _in_a_row(patch: Patch, stack: Value, axis: int, is_new: int) -> Value:
    count, shape = stack.shape[0], stack.shape[1:]
    axis = axis_of(axis, len(shape) + bool(is_new))
    turned = patch.transpose(stack, np.insert(np.arange(1, stack.rank), axis, 0))
    return turned if is_new else patch.reshape(turned, replaced(shape, axis, count * shape[axis]))


def capture_stacks(stacks: Stacks) -> Sequence[Value] | None:
    """Has the bodies of the patch's node capture a stack in place of a sequence that they read."""
    node = stacks.patch.node
    if node.op not in _OWNERS:
        return None
    validate_bodies(node)
    found = {}
    for index, outer in enumerate(node.captures):
        inner = [body.captures[index] for body in node.subgraphs]
        readers = {reader.op for value in inner for reader in value.readers}
        is_only_read = readers <= {*READERS, *_OWNERS} and not any(v.is_output for v in inner)
        if is_only_read and (stack := stacks.joined(stacks.of(outer))):
            found[index] = stack
    if not found:
        return None
    for body, index in product(node.subgraphs, found):
        sequence, body.captures[index] = body.captures[index], body.new_value()
        compute(sequence, "SplitToSequence", body.captures[index], keepdims=0)
    captures = [found.get(index, outer) for index, outer in enumerate(node.captures)]
    return present(twin(stacks.patch, node.operands, captures, len(node.outputs)).outputs)


def twin(
    patch: Patch, operands: Sequence[Value | None], captures: Sequence[Value], outputs: int
) -> Node:
    """The patch's node on other inputs. Nothing is checked or inferred until it is walked."""
    old, graph = patch.node, patch.graph
    node = Node(graph, old.op, old.domain, old.version, old.attributes)
    node.name, node.id, node.origins = old.name, old.id, old.origins
    node.inputs, node.capture_count = (*operands, *captures), len(captures)
    node.outputs = tuple(graph.new_value() for _ in range(outputs))
    graph.attach(node)
    patch.added.append(node)
    return node
