"""Storing each constant once, in the innermost graph that all its readers can see."""

from collections import defaultdict
from collections.abc import Hashable
from hashlib import blake2b

import numpy as np

from bevel.graph import Array, Graph, Node, Value
from bevel.passes.optimize.bodies import prune, set_captures

# An engine's own inference sees no outer constant, so each body keeps its own axes and shapes.
_SMALL_BYTES = 128


def share_weights(graph: Graph) -> None:
    """Lifts the constants of all bodies to the top, merges them there, and lowers them again."""
    prune(graph)
    _lift(graph)
    merge_constants(graph.constants)
    if any(node.captures for node in graph):
        prune(graph)
        _lower(graph)
    prune(graph)


def merge_constants(constants: list[Value]) -> None:
    """Makes the readers of each constant read the first that has the same type and bits."""
    alike: dict[Hashable, list[Value]] = defaultdict(list)
    for value in constants:
        if value.uses:
            alike[value.type, _bits(value.contents.flat[:16])].append(value)
    for group in alike.values():
        first: dict[Hashable, Value] = {}
        for value in group if len(group) > 1 else ():
            twin = first.setdefault(_bits(value.contents), value)
            for reader, port in list(value.uses) if twin is not value else ():
                value.graph.set_input(reader, port, twin)


def _bits(array: Array) -> Hashable:
    if array.dtype == object:
        return tuple(array.flat)
    return blake2b(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def _lift(graph: Graph) -> None:
    for node in graph:
        for body in node.subgraphs:
            _lift(body)
            inners = [value for value in body.constants if not value.is_output]
            names = (None if value.name in graph.values else value.name for value in inners)
            outers = [_fill(graph.new_value(n), v) for n, v in zip(names, inners, strict=True)]
            for inner in inners:
                inner.data = None
            for each in node.subgraphs:
                each.captures += inners if each is body else [each.new_value() for _ in inners]
            set_captures(node, [*node.captures, *outers])


def _lower(graph: Graph) -> None:
    for node in graph:
        for place, outer in enumerate(node.captures):
            if outer.data is not None and outer not in graph.inputs:
                _lower_constant(node, place, outer)
        for body in node.subgraphs:
            prune(body)
            _lower(body)


def _lower_constant(node: Node, place: int, outer: Value) -> None:
    inners = [body.captures[place] for body in node.subgraphs]
    read = [inner for inner in inners if inner.uses or inner.is_output]
    is_sole = len(read) == len(outer.uses) == 1 and not outer.is_output
    for inner in read if is_sole or outer.contents.nbytes <= _SMALL_BYTES else ():
        inner.graph.captures[place] = inner.graph.new_value()
        _fill(inner, outer)


def _fill(value: Value, constant: Value) -> Value:
    value.type, value.data, value.known = constant.type, constant.data, constant.data
    value.meta |= {key: constant.meta[key] for key in ("storage", "sparse") if key in constant.meta}
    return value
