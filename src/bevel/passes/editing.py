"""Checking and typing what a caller adds to a graph, or changes in it, in any format."""

import numpy as np

from bevel.errors import BevelError
from bevel.graph import DType, Graph, Node, TensorType, Value
from bevel.ops.validate import literal_type
from bevel.passes.ranks import define_with_bodies, infer_with_ranks

_FLATBUFFERS = ("tflite", "circle")


def define_new(node: Node, literal_ports: list[int]) -> None:
    if node.domain in _FLATBUFFERS:
        from bevel.passes.tflite.editing import define_operator

        return define_operator(node, literal_ports)
    if not node.domain and "subgraph index" in node.graph.meta:
        raise BevelError(f"{node}: this graph takes TFLite's operators, such as 'tflite.ADD'")
    typed = [n for n, x in enumerate(node.operands) if x and n not in literal_ports]
    reals = [n for n in literal_ports if (x := node.inputs[n]) and x.dtype.kind == "f"]
    for port in literal_ports:
        value = node.inputs[port]
        if value is not None and value.dtype.kind == "i":
            _adapt(node, value, literal_type(node, port, [*typed, *reals]))
    define_with_bodies(node)


def _adapt(node: Node, literal: Value, dtype: DType | None) -> None:
    if dtype is None or dtype.kind in "Ob":
        return
    given = literal.contents
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    fits = np.isfinite(array) if "float" in dtype.name else array.astype(object) == given
    if not fits.all():
        raise BevelError(f"{node}: {given[~fits].flat[0]} does not fit its operands' {dtype.name}")
    literal.type, literal.data, literal.known = TensorType(dtype, array.shape), array, array


def infer_edited(graph: Graph, strict: bool) -> None:
    if any(node.domain.startswith(_FLATBUFFERS) for node in graph):
        from bevel.passes.tflite.editing import retype_graph

        retype_graph(graph, strict)
    else:
        infer_with_ranks(graph, strict)
