"""Tensors as values, and values as tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bevel import limits
from bevel.dims import Dim, symbol
from bevel.errors import BevelError
from bevel.formats.tflite.elements import TYPE_NAMES, decode, dtype_of, encode
from bevel.formats.tflite.schema import Table, listed, text
from bevel.graph import Array, Graph, Quantization, TensorType, Value


@dataclass(eq=False)
class Stored:
    """A tensor as the file has it. What still equals `name`, `type` or `data` is written as it was.

    `linked` holds the tensors that its quantization details refer to, by field.
    """

    table: Table
    index: int
    raw: Array | None
    name: str
    type: TensorType
    data: Array | None
    linked: dict[str, Value] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size before any resize."""
        return tuple(listed(self.table.fields["shape"]))

    @property
    def is_variable(self) -> bool:
        return bool(self.table.fields["is_variable"])

    @property
    def details(self) -> Table | None:
        quantization = self.table.fields["quantization"]
        return quantization.fields["details"] if quantization else None


def stored(value: Value) -> Stored | None:
    return value.meta.get("tensor")


def is_variable(value: Value) -> bool:
    tensor = stored(value)
    return tensor is not None and tensor.is_variable


def variable_name(value: Value) -> str:
    """A variable tensor's name among those of the whole model."""
    index = value.graph.meta.get("subgraph index")
    return f"subgraph {index}/{value.name}" if index else value.name


def read_tensor(
    graph: Graph, table: Table, index: int, raw: Array | None, *, is_given: bool, tells_ranks: bool
) -> Value:
    """`is_given` says that the tensor is an input, or the output of an operator."""
    fields = table.fields
    name = text(fields["name"]) or f"tensor_{index}"
    while name in graph.values:
        name = f"{name}_{index}"
    shape = tuple(listed(fields["shape"]))
    is_opaque = fields.get("compression_type") or fields.get("external_buffer")
    dtype = None if is_opaque else dtype_of(fields["type"])
    dims = _dims(name, shape, listed(fields["shape_signature"])) if is_given else shape
    quantization = _quantization(fields["quantization"], shape)
    is_unranked = is_given and tells_ranks and not shape and not fields.get("has_rank", True)
    value = graph.new_value(name, TensorType(dtype, None if is_unranked else dims, quantization))
    if not is_given:
        value.data = value.known = _contents(value, table, shape, raw)
    value.meta["tensor"] = Stored(table, index, raw, name, value.type, value.data)
    return value


def tells_ranks(tables: Iterable[Table]) -> bool:
    """Whether a file's writer set `has_rank`. An older one left it false even beside a shape."""
    flags = [t.fields.get("has_rank") for t in tables if listed(t.fields["shape"])]
    return any(flags) or not flags


def _dims(name: str, shape: tuple[int, ...], signature: list[int]) -> tuple[Dim, ...]:
    if len(signature) != len(shape):
        signature = list(shape)
    return tuple(
        symbol(f"{name}[{axis}]") if min(size, signed) < 0 else size
        for axis, (size, signed) in enumerate(zip(shape, signature, strict=True))
    )


def _contents(
    value: Value, table: Table, shape: tuple[int, ...], raw: Array | None
) -> Array | None:
    dtype, quantization = value.type.dtype, value.type.quantization
    if min(shape, default=0) < 0:
        raise BevelError(f"its shape {list(shape)} has a negative size")
    if dtype is None:
        return np.zeros(0, np.uint8) if raw is None and table.fields.get("external_buffer") else raw
    if raw is not None or table.fields["sparsity"]:
        raw = np.zeros(0, np.uint8) if raw is None else raw
        return decode(raw, dtype, shape, table.fields["sparsity"])
    if not table.fields["is_variable"] and 0 not in shape:
        return None
    limits.FOLDED_BYTES.check(math.prod(filter(None, shape)) * dtype.itemsize, "its size")
    return np.full(shape, quantization.zero_points[0] if quantization else 0).astype(dtype)


def _quantization(table: Table | None, shape: tuple[int, ...]) -> Quantization | None:
    scales = listed(table.fields["scale"]) if table else []
    if table is None or not scales:
        return None
    zero_points = listed(table.fields["zero_point"]) or [0]
    if len(zero_points) == 1:
        zero_points *= len(scales)
    if len(zero_points) != len(scales):
        raise BevelError(f"it has {len(scales)} scales but {len(zero_points)} zero points")
    if len(scales) == 1:
        return Quantization(tuple(scales), tuple(zero_points))
    # Early converters gave a bias the axis of its weights.
    axis = 0 if len(shape) == 1 else table.fields["quantized_dimension"]
    if not 0 <= axis < len(shape) or shape[axis] != len(scales):
        raise BevelError(f"its {len(scales)} scales do not fit axis {axis} of {list(shape)}")
    return Quantization(tuple(scales), tuple(zero_points), axis)


def write_tensor(
    value: Value,
    add_buffer: Callable[[Array | None], int],
    index_of: Callable[[Value], int],
    keeps_name: bool,
) -> Table:
    """With `keeps_name`, a name that the reader had to make up is not written."""
    was = stored(value)
    fields: dict[str, Any] = dict(was.table.fields) if was else {}
    is_made_up = value.name != text(fields.get("name"))
    if was is None or was.name != value.name or (is_made_up and not keeps_name):
        fields["name"] = value.name.encode(errors="replace")
    if was is None or was.type != value.type:
        fields |= _type_fields(value.type, was)
    if was and was.linked and was.details and fields["quantization"]:
        details = was.details.replaced(**{name: index_of(v) for name, v in was.linked.items()})
        fields["quantization"] = fields["quantization"].replaced(details=details)
    if was and was.data is value.data:
        raw = was.raw
    else:
        raw = None if value.data is None else encode(value.data)
        fields |= {"sparsity": None, "is_variable": False}
    return Table("Tensor", {**fields, "buffer": add_buffer(raw)})


def _type_fields(type: TensorType, was: Stored | None) -> dict[str, Any]:
    if str(type.dtype) not in TYPE_NAMES or type.container:
        raise BevelError(f"its type is {type}, and the format needs a known element type")
    assert type.dtype is not None
    shape = type.shape or ()
    usual = was.shape if was and len(was.shape) == len(shape) else (1,) * len(shape)
    signature = [dim if isinstance(dim, int) else -1 for dim in shape]
    fields: dict[str, Any] = {
        "type": TYPE_NAMES[str(type.dtype)],
        "shape": [old if new < 0 else new for new, old in zip(signature, usual, strict=True)],
        "shape_signature": signature if -1 in signature else None,
        "has_rank": type.shape is not None,
    }
    if was is None or was.type.quantization != type.quantization:
        fields["quantization"] = type.quantization and Table(
            "QuantizationParameters",
            {
                "scale": np.array(type.quantization.scales, np.float32),
                "zero_point": np.array(type.quantization.zero_points, np.int64),
                "quantized_dimension": type.quantization.axis or 0,
            },
        )
    return fields
