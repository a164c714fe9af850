"""Finding the layers that have weights to quantize."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bevel.graph import Array, Graph, Node, Origin, Value, present, scopes
from bevel.ops.quantized import MOST_BYTE_PRODUCTS

NO_QUICKER = "int8 would not speed it up"
_WEIGHTED = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN")
# A smaller table is a small part of the file, and looking it up would be no quicker.
_LEAST_TABLE_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Layer:
    """A node and any bias after it. Values go by name, so that it holds for copies of the graph.

    `weights` are [channel of the input, tap, filter]. A table's filters are its rows.
    """

    kind: Literal["conv", "product", "table"]
    node: Node
    source: str
    result: str
    weights: Array
    bias: Array

    @property
    def rank(self) -> int:
        """That of a convolution's images."""
        return present(self.node.inputs)[1].rank

    @property
    def site(self) -> "Site":
        return self.source, 1 if self.kind == "conv" else -1


Site = tuple[str, int]
"""A value that layers read, and the axis of its channels."""


def find_layers(graph: Graph, in_four_bits: bool) -> tuple[list[Layer], dict[Node, str]]:
    """Those that can be quantized, and why each of the others cannot."""
    layers, others = [], {}
    total = sum(value.contents.nbytes for value in graph.constants)
    for node in graph:
        found = _layer(node) if node.op in _WEIGHTED else _table(node, total)
        if node.op == "Conv" and in_four_bits:
            others[node] = "four bits are for matrix products"
        elif isinstance(found, str):
            others[node] = found
        elif found:
            layers.append(found)
    inner = (node for _, body in scopes(graph) if body is not graph for node in body)
    others |= {node: "it is in a branch or loop" for node in inner if node.op in _WEIGHTED}
    return layers, others


def origin_of(node: Node) -> Origin:
    """The layer in the user's file, though simplifying may have merged other nodes into it."""
    weighted = (origin for origin in node.origins if origin.op in (*_WEIGHTED, "Gather"))
    return next(weighted, Origin(-1, node.name or node.output.name, node.op))


def _fixed(value: Value | None) -> Array | None:
    """An input's default is no constant, since a feed may replace it."""
    if value is None or value in value.graph.inputs:
        return None
    if value.producer and value.producer.op == "Transpose":  # Tied weights are stored once.
        stored = _fixed(value.producer.input(0))
        return None if stored is None else stored.transpose(value.producer.attributes.get("perm"))
    return value.data


def _layer(node: Node) -> Layer | str:
    x, weights = present(node.inputs)[0], _fixed(node.input(1))
    if node.op not in ("Conv", "MatMul", "Gemm"):
        return "ONNX has no integer form of it"
    if weights is None or x.data is not None:
        return "its second operand is not a weight"
    if weights.dtype != np.float32:
        return f"it is in {weights.dtype.name}, not float32"
    if not weights.size or not np.isfinite(weights).all():
        return "its weights are empty or not finite"
    found = _convolution(node, x, weights) if node.op == "Conv" else _product(node, x, weights)
    if isinstance(found, Layer) and found.weights[..., 0].size > MOST_BYTE_PRODUCTS // 2:
        return "its sums could overflow 32 bits"
    return found


def _convolution(node: Node, x: Value, weights: Array) -> Layer | str:
    bias = _fixed(node.input(2)) if node.input(2) else np.zeros(len(weights), np.float32)
    if node.attributes.get("group", 1) != 1:
        return NO_QUICKER
    if bias is None:
        return "its bias is not a weight"
    by_channel = weights.reshape(*weights.shape[:2], -1).transpose(1, 2, 0)
    return Layer("conv", node, x.name, node.output.name, by_channel, bias)


def _product(node: Node, x: Value, weights: Array) -> Layer | str:
    settings, result = node.attributes, node.output
    if weights.ndim != 2 or settings.get("transA"):
        return "it does not multiply rows by one matrix"
    weights = weights.T if settings.get("transB") else weights
    if settings.get("alpha", 1) != 1:
        weights = weights * np.float32(settings["alpha"])
    filters = weights.shape[1]
    bias = np.zeros(filters, np.float32)
    if node.input(2):
        given = _fixed(node.input(2))
        if given is None or given.shape not in ((), (1,), (filters,), (1, filters), (1, 1)):
            return "its bias is not a weight for each column"
        bias += given.reshape(-1) * np.float32(settings.get("beta", 1))
    elif (add := result.sole_reader) and add.op == "Add":
        given = _fixed(add.input(add.input(0) is result))
        if given is not None and given.shape == (filters,):
            bias, result = given, add.output
    return Layer("product", node, x.name, result.name, weights[:, None], bias)


def _table(node: Node, total_bytes: int) -> Layer | None:
    table = _fixed(node.input(0)) if node.op == "Gather" else None
    if table is None or table.ndim != 2 or table.dtype != np.float32:
        return None
    is_large = table.nbytes > _LEAST_TABLE_SHARE * total_bytes and table.shape[1] >= 16
    if node.attributes.get("axis", 0) % 2 or not is_large or not np.isfinite(table).all():
        return None
    indices, none = present(node.inputs)[1], np.zeros(0, np.float32)
    return Layer("table", node, indices.name, node.output.name, table.T[:, None], none)
