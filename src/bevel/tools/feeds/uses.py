"""What the readers of an input tell of the elements that it may have."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Graph, Node, Value, copy_graph, present
from bevel.ops.traits import traits_of

_CLASSICAL = "ai.onnx.ml"
_PASS_ON = ("Cast", "StringNormalizer", "Tokenizer", "ArrayFeatureExtractor")
_VOCABULARIES = (
    "string_vocabulary", "cats_strings", "keys_strings", "classes_strings", "pool_strings",
    "int64_vocabulary", "cats_int64s", "keys_int64s", "pool_int64s",
)  # fmt: skip
_DEEPEST_LOWERING = 8


def with_readers_lowered(graph: Graph) -> Graph:
    """The graph, or a copy in which ONNX's own operators read the integer inputs."""
    if not _foreign_readers(graph):
        return graph
    from bevel.passes.infer import infer
    from bevel.passes.lower import lower_node

    twin = copy_graph(graph)
    with suppress(BevelError):  # A model's faults are for its run to report.
        for _ in range(_DEEPEST_LOWERING):
            infer(twin, strict=False)
            if not [node for node in _foreign_readers(twin) if lower_node(node) is not None]:
                break
    return twin


def _foreign_readers(graph: Graph) -> list[Node]:
    integers = (v for v in graph.inputs if v.type.dtype in (np.int32, np.int64))
    readers = dict.fromkeys(node for value in integers for node, _ in _final_uses(value))
    return [node for node in readers if node.domain not in ("", "bevel", _CLASSICAL)]


def vocabulary(value: Value, kind: type) -> list[Any]:
    """The words, categories or keys of this kind that all its readers know, or else that any do."""
    known = [
        words
        for node, _ in _final_uses(value)
        for name in _VOCABULARIES
        if len(words := node.attributes.get(name, ())) and isinstance(words[0], kind)
    ]
    every = list(dict.fromkeys(word for words in known for word in words))
    shared = set(every).intersection(*known)
    return [word for word in every if word in shared] or every


def compared_with(value: Value) -> Iterator[Any]:
    """The constants that a setting, such as a sample rate, is tested against."""
    for node, port in _final_uses(value):
        other = node.input(1 - port) if node.op == "Equal" else None
        constant = _constant(other) if other else None
        if constant is not None and constant.size == 1:
            yield constant.item()


def indexed_sizes(value: Value) -> Iterator[int]:
    """The lengths of the tables, such as embeddings, that the value indexes."""
    for node, port in _final_uses(value):
        table = node.input(0) if node.op in ("Gather", "GatherElements") and port == 1 else None
        shape = _table_shape(table) if table else ()
        axis = node.attributes.get("axis", 0)
        if -len(shape) <= axis < len(shape) and isinstance(shape[axis], int) and shape[axis]:
            yield shape[axis]


def _table_shape(table: Value) -> tuple[Any, ...]:
    constant = _constant(table)
    return (table.type.shape or ()) if constant is None else constant.shape


def _constant(value: Value) -> Array | None:
    if value.producer is not None and value.producer.op == "Constant":
        return np.asarray(next(iter(value.producer.attributes.values()), ()))
    return value.data


def _final_uses(value: Value) -> Iterator[tuple[Node, int]]:
    """The readers of a value's elements, past nodes that only move them, and inside subgraphs."""
    pending, seen = [value], {value}
    while pending:
        for node, port in pending.pop().uses:
            if port >= len(node.operands):
                onward = [body.captures[port - len(node.operands)] for body in node.subgraphs]
            elif port == 0 and (node.op_type in _PASS_ON or traits_of(node.op).moves):
                onward = list(present(node.outputs))
            else:
                yield node, port
                continue
            pending += [v for v in onward if v not in seen]
            seen.update(onward)
