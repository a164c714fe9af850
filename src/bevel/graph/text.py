"""A graph as text, one node a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bevel.errors import printable
from bevel.graph.inferred import types_to_show
from bevel.graph.node import Node, Value
from bevel.graph.order import node_ids
from bevel.graph.types import Array, TensorType

if TYPE_CHECKING:
    from bevel.graph.graph import Graph

_MOST_ITEMS = 8
_LONGEST_ATTRIBUTE = 80

_Types = Mapping[Value, TensorType]


def to_text(graph: Graph) -> str:
    opsets = ", ".join(f"{domain or 'opset'} {version}" for domain, version in graph.opsets.items())
    title = " ".join(filter(None, ["graph", graph.name, opsets and f"({opsets})"]))
    return "\n".join(map(printable, [title, *_lines(graph, types_to_show(graph), "  ")]))


def show_array(array: Array) -> str:
    """The elements if they are few, and otherwise the type."""
    if array.size > _MOST_ITEMS or array.ndim > 1:
        return str(TensorType(array.dtype, array.shape))
    return show_attribute(array.tolist())


def show_attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return show_array(value)
    if isinstance(value, tuple | list):
        more = [f"... {len(value)} in all"] if len(value) > _MOST_ITEMS else []
        return f"[{', '.join([*map(show_attribute, value[:_MOST_ITEMS]), *more])}]"
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    return shortened(repr(value) if isinstance(value, str) else str(value), _LONGEST_ATTRIBUTE)


def shortened(text: str, longest: int) -> str:
    """Cut in the middle, since names differ at both ends."""
    head = longest // 3
    return text if len(text) <= longest else f"{text[:head]}…{text[head + 1 - longest :]}"


def show_type(type: TensorType) -> str:
    return f"{type} ({type.quantization})" if type.quantization else str(type)


def _lines(graph: Graph, types: _Types, indent: str) -> Iterator[str]:
    for kind, values in (
        ("input", graph.inputs),
        ("capture", [value for value in graph.captures if value.uses or value.is_output]),
        ("constant", graph.constants),
    ):
        for value in values:
            few = value.data is not None and value.data.size <= _MOST_ITEMS and value.data.ndim < 2
            elements = f" = {show_attribute(value.data)}" if few else ""
            yield f"{indent}{kind} {_typed([value], types)}{elements}"
    for node, id in node_ids(graph).items():
        names = ", ".join(filter(None, [node.name, node.module_path]))
        comment = f"  # {names}" if names else ""
        yield f"{indent}{id}: {_typed(node.outputs, types)} = {_call(node)}{comment}"
        for name, body in node.bodies.items():
            yield f"{indent}  {name}:"
            yield from _lines(body, types, indent + "    ")
    for value in graph.outputs:
        yield f"{indent}output {_typed([value], types)}"


def _typed(values: Iterable[Value | None], types: _Types) -> str:
    return ", ".join(f"{v.name}: {show_type(types[v])}" if v else "_" for v in values)


def _call(node: Node) -> str:
    bodies = {name.partition("[")[0] for name in node.bodies}
    arguments = [value.name if value else "_" for value in node.operands]
    arguments += [f"{k}={show_attribute(v)}" for k, v in node.attributes.items() if k not in bodies]
    return f"{node.op}({', '.join(arguments)})"
