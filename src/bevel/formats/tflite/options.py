"""An operator's options as a node's attributes, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.formats.tflite.schema import Schema, Table, listed
from bevel.graph import Graph, Node

CUSTOM_DOMAIN = "tflite.custom"

# The options tables that are not named after their operators.
_SHARED_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
}
_TABLE_STEMS = {op: stem for stem, ops in _SHARED_TABLES.items() for op in ops.split()}
_SLOTS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}


def _graph_attribute(field: str) -> str | None:
    """The attribute that holds the graphs whose indices a field gives, if it gives any."""
    if field == "called_computations":
        return field
    name = field.removesuffix("_index").removesuffix("_indices")
    return name if name.endswith("subgraph") else None


def read_options(operator: Table, graph_at: Callable[[int, str], Graph]) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for table in filter(None, (operator.fields[slot] for slot in _SLOTS)):
        for field, value in table.fields.items():
            if value is None:
                continue
            if name := _graph_attribute(field):
                is_one = isinstance(value, int)
                graphs = tuple(graph_at(i, name) for i in ([value] if is_one else listed(value)))
                attributes[name] = graphs[0] if is_one else graphs
            elif isinstance(value, bytes):
                attributes[field] = value.decode(errors="surrogateescape")
            elif isinstance(value, np.ndarray) and value.dtype != np.uint8:
                attributes[field] = tuple(value.tolist())
            else:
                attributes[field] = value
    return attributes


def write_options(node: Node, schema: Schema, index_of: Callable[[Graph], int]) -> dict[str, Any]:
    """The options fields of a node's operator table."""
    attributes = {k: v for k, v in node.attributes.items() if k != "custom_options"}
    tables: dict[str, Any] = {}
    for slot, kind in _table_kinds(node, schema).items():
        was = node.meta["operator"].fields[slot].fields if "operator" in node.meta else {}
        fields = {}
        for field in {**schema.defaults(kind), **was}:
            name = _graph_attribute(field) or field
            if name in attributes:
                fields[field] = _field_value(attributes.pop(name), was.get(field), index_of)
        tables[slot] = Table(kind, fields)
    if attributes:
        raise BevelError(f"{schema.title} has no option {', '.join(attributes)} for it")
    return tables


def default_options(node: Node, schema: Schema) -> dict[str, Any]:
    """All the options of a new node's operator, as they would be read if it gave none."""
    fields: dict[str, Any] = {}
    for kind in _table_kinds(node, schema).values():
        fields |= schema.defaults(kind)
    return {_graph_attribute(field) or field: value for field, value in fields.items()}


def _table_kinds(node: Node, schema: Schema) -> dict[str, str]:
    if "operator" in node.meta:
        fields = node.meta["operator"].fields
        return {slot: fields[slot].kind for slot in _SLOTS if fields[slot]}
    wanted = f"{_TABLE_STEMS.get(node.op_type, node.op_type)}options".replace("_", "").lower()
    return {
        slot: kind
        for slot, union in _SLOTS.items()
        for kind in schema.members(union)
        if kind.lower() == wanted and node.domain != CUSTOM_DOMAIN
    }


def _field_value(attribute: Any, was: Any, index_of: Callable[[Graph], int]) -> Any:
    if isinstance(attribute, Graph):
        return index_of(attribute)
    if isinstance(attribute, tuple):
        return [index_of(x) if isinstance(x, Graph) else x for x in attribute]
    if isinstance(attribute, str) and isinstance(was, bytes):
        return attribute.encode(errors="surrogateescape")
    return attribute
