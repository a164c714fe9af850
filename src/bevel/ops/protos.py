"""Element types, arrays, types, attributes and nodes as ONNX's protobuf messages, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from bevel.dims import Dim, Expr, symbol
from bevel.errors import BevelError, quoted
from bevel.graph import Array, DType, Graph, Node, TensorType
from bevel.limits import FOLDED_BYTES

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        GraphProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
    )
    from onnx.defs import OpSchema

_MOST_DIMS = 64
# The element types that NumPy has itself: ONNX's code and name, and the field that lists elements.
# Only the others need `onnx` and `ml_dtypes`, which are slow to import.
_PLAIN_TYPES = [
    (1, "FLOAT", "float32", "float_data"),
    (2, "UINT8", "uint8", "int32_data"),
    (3, "INT8", "int8", "int32_data"),
    (4, "UINT16", "uint16", "int32_data"),
    (5, "INT16", "int16", "int32_data"),
    (6, "INT32", "int32", "int32_data"),
    (7, "INT64", "int64", "int64_data"),
    (9, "BOOL", "bool", "int32_data"),
    (10, "FLOAT16", "float16", "int32_data"),
    (11, "DOUBLE", "float64", "double_data"),
    (12, "UINT32", "uint32", "uint64_data"),
    (13, "UINT64", "uint64", "uint64_data"),
]
_DTYPES = {code: np.dtype(dtype) for code, _, dtype, _ in _PLAIN_TYPES}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_NAMES = {code: name for code, name, _, _ in _PLAIN_TYPES}
_FIELDS = {code: field for code, _, _, field in _PLAIN_TYPES}
_NO_NAME = frozenset({"", "?", "-1"})
_ATTRIBUTE_FIELDS = {
    "FLOAT": "f",
    "INT": "i",
    "STRING": "s",
    "TENSOR": "t",
    "GRAPH": "g",
    "SPARSE_TENSOR": "sparse_tensor",
    "TYPE_PROTO": "tp",
}


@cache
def dtype_from_code(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    import onnx

    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except (KeyError, TypeError):
        raise BevelError(f"{code} is not one of ONNX's element types") from None


@cache
def dtype_to_code(dtype: Any) -> int:
    if np.dtype(dtype) in _CODES:
        return _CODES[np.dtype(dtype)]
    import onnx

    try:
        return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    except ValueError:
        raise BevelError(f"ONNX has no element type for {np.dtype(dtype)}") from None


@cache
def schema_type(dtype: DType) -> str:
    """How an operator's definition spells a tensor of these elements; "" if ONNX has none such."""
    if dtype in _CODES:
        return f"tensor({_NAMES[_CODES[dtype]].lower()})"
    from bevel.ops.onnx_core.messages import TensorProto

    with suppress(BevelError):
        if dtype_from_code(code := dtype_to_code(dtype)) == dtype:
            return f"tensor({TensorProto.DataType.Name(code).lower()})"
    return ""


@cache
def schema(op_type: str, domain: str, version: int) -> OpSchema | None:
    """The definition that holds at an opset, or None for an operator that ONNX does not define."""
    from bevel.ops.onnx_core.definitions import defs

    try:
        found: OpSchema = defs.get_schema(op_type, version, domain)
    except (defs.SchemaError, TypeError):
        return None
    return found


def checked_shape(dims: Sequence[int]) -> tuple[int, ...]:
    """The shape of a stored tensor, if an array can have it."""
    shape = tuple(dims)
    if len(shape) > _MOST_DIMS:
        raise BevelError(f"its rank is {len(shape)}, and the most is {_MOST_DIMS}")
    if min(shape, default=0) < 0 or math.prod(dim or 1 for dim in shape) >= 1 << 58:
        raise BevelError(f"its shape {list(shape)} is impossible")
    return shape


def array_from_proto(proto: TensorProto) -> Array:
    """The elements that the message itself holds, read-only."""
    dtype, shape = dtype_from_code(proto.data_type), checked_shape(proto.dims)
    if proto.data_location == proto.EXTERNAL:
        raise BevelError("its data is in another file")
    try:
        array = _elements(proto, dtype).reshape(shape)
    except UnicodeDecodeError:
        raise BevelError("its strings are not UTF-8") from None
    except (ValueError, TypeError, IndexError):
        raise BevelError(
            f"the size of its data disagrees with its shape, {TensorType(dtype, shape)}"
        ) from None
    array.flags.writeable = False
    return array


def _elements(proto: TensorProto, dtype: DType) -> Array:
    if dtype not in _CODES or proto.HasField("segment"):
        import onnx

        return onnx.numpy_helper.to_array(proto)
    if proto.HasField("raw_data"):
        return np.frombuffer(proto.raw_data, dtype)
    listed = getattr(proto, field := _FIELDS[proto.data_type])
    if field in ("float_data", "double_data"):
        return np.array(listed, dtype)
    # Narrower types, float16 among them, are listed as their bits.
    return np.array(listed, field.removesuffix("_data")).astype(f"u{dtype.itemsize}").view(dtype)


def array_to_proto(array: Array, name: str | None = None) -> TensorProto:
    from bevel.ops.onnx_core.messages import TensorProto

    code = dtype_to_code(array.dtype)
    if array.dtype in _CODES:
        elements = array.tobytes()
        return TensorProto(name=name or None, data_type=code, dims=array.shape, raw_data=elements)
    import onnx

    return onnx.numpy_helper.from_array(array, name)


def array_from_sparse(
    proto: SparseTensorProto, read: Callable[[TensorProto], Array] = array_from_proto
) -> Array:
    shape, values, indices = checked_shape(proto.dims), read(proto.values), read(proto.indices)
    size = math.prod(shape)
    FOLDED_BYTES.check(size * values.itemsize, "the size in bytes of a sparse tensor made dense")
    fits = values.ndim == 1 and indices.shape in (values.shape, (values.size, len(shape)))
    if not fits or indices.dtype.kind not in "iu":
        raise BevelError("its sparse indices do not match its values")
    if ((indices < 0) | (indices >= (size if indices.ndim == 1 else np.array(shape)))).any():
        raise BevelError(f"one of its sparse indices is outside its shape {list(shape)}")
    dense = np.full(size, "", object) if values.dtype == object else np.zeros(size, values.dtype)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    places = indices.astype(np.int64)
    dense[places if indices.ndim == 1 else places @ np.array(strides, np.int64)] = values
    return dense.reshape(shape)


def type_from_proto(proto: TypeProto, name: str = "") -> TensorType:
    """A dim with no number and no name becomes the symbol "name[axis]"."""
    containers = []
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        containers.append(kind.removesuffix("_type"))
        proto = proto.map_type.value_type if kind == "map_type" else getattr(proto, kind).elem_type
    if kind in ("sparse_tensor_type", "opaque_type"):
        containers.append(kind.partition("_")[0])
    tensor = proto.sparse_tensor_type if kind == "sparse_tensor_type" else proto.tensor_type
    dtype = dtype_from_code(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(_read_dim(dim, f"{name}[{axis}]") for axis, dim in enumerate(tensor.shape.dim))
    return TensorType(
        dtype, shape if tensor.HasField("shape") else None, None, " ".join(containers)
    )


def _read_dim(dim: Any, unnamed: str) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    named = isinstance(dim.dim_param, str) and dim.dim_param.strip() not in _NO_NAME
    return symbol(dim.dim_param if named else unnamed)


def type_to_proto(type: TensorType, name: str = "") -> TypeProto:
    from bevel.ops.onnx_core.messages import TypeProto

    whole = proto = TypeProto()
    for container in type.container.split():
        if container not in ("sequence", "optional"):
            raise BevelError(f"cannot write the type of {quoted(name)}, {type}")
        proto = getattr(proto, f"{container}_type").elem_type
        proto.SetInParent()
    if type.dtype is not None:
        proto.tensor_type.elem_type = dtype_to_code(type.dtype)
    if type.shape is not None:
        proto.tensor_type.shape.SetInParent()
        for axis, dim in enumerate(type.shape):
            written = proto.tensor_type.shape.dim.add()
            if not isinstance(dim, Expr):
                written.dim_value = dim
                continue
            text = dim.args[0] if dim.op == "symbol" else str(dim)
            # Equal names promise equal sizes, which the text of a shortened expression cannot.
            if text != f"{name}[{axis}]" and "…" not in text:
                written.dim_param = text
    return whole


def attribute_from_proto(
    proto: AttributeProto,
    read_array: Callable[[TensorProto], Array] = array_from_proto,
    read_graph: Callable[[GraphProto], Graph] | None = None,
) -> Any:
    """A number, string, array, `TensorType` or graph, or a tuple of one of these."""
    kind = proto.AttributeType.Name(proto.type)
    single = kind.removesuffix("S")
    readers: dict[str, Callable[[Any], Any] | None] = {
        "FLOAT": float,
        "INT": int,
        "STRING": lambda text: text.decode("utf-8", "surrogateescape"),
        "TENSOR": read_array,
        "GRAPH": read_graph,
        "SPARSE_TENSOR": lambda sparse: array_from_sparse(sparse, read_array),
        "TYPE_PROTO": type_from_proto,
    }
    read = readers.get(single)
    if read is None:
        raise BevelError(f"attribute {quoted(proto.name)} cannot be of type {kind}")
    if kind == single:
        return read(getattr(proto, _ATTRIBUTE_FIELDS[kind]))
    return tuple(map(read, getattr(proto, kind.lower())))


def attribute_kind(value: Any) -> str:
    """ONNX's name for the type of an attribute, going by its value alone."""
    if isinstance(value, tuple | list):
        kinds = set(map(attribute_kind, value)) or {"INT"}
        kind = "FLOAT" if kinds == {"INT", "FLOAT"} else kinds.pop() if len(kinds) == 1 else ""
        if kind in _ATTRIBUTE_FIELDS:
            return f"{kind}S"
    for types, kind in _KINDS:
        if isinstance(value, types):
            return kind
    raise BevelError(f"an attribute cannot hold this {type(value).__name__}")


_KINDS: list[tuple[Any, str]] = [
    ((int, Integral, np.bool_), "INT"),
    ((float, Real), "FLOAT"),
    ((str, bytes), "STRING"),
    (np.ndarray, "TENSOR"),
    (Graph, "GRAPH"),
    (TensorType, "TYPE_PROTO"),
]


@cache
def attribute_kinds(op_type: str, domain: str, version: int) -> dict[str, str]:
    """ONNX's name for the type of each attribute of an operator that it defines."""
    found: Any = schema(op_type, domain, version)
    return {name: a.type.name for name, a in found.attributes.items()} if found else {}


def fitted_kind(value: Any, wanted: str | None) -> str:
    """`wanted` if the value can be written as that, as 1 can be a float; else its own kind."""
    kind = attribute_kind(value)
    empty = kind.endswith("S") and not value
    if wanted and (wanted == kind.replace("INT", "FLOAT") or (empty and wanted.endswith("S"))):
        return wanted
    return wanted if wanted == f"SPARSE_{kind}" and wanted else kind


def attribute_to_proto(
    name: str,
    value: Any,
    kind: str | None = None,
    write_graph: Callable[[Graph], GraphProto] | None = None,
) -> AttributeProto:
    """`kind` is the type that the operator asks for, where that is known."""
    from bevel.ops.onnx_core.messages import AttributeProto

    kind = fitted_kind(value, kind)
    single = kind.removesuffix("S")
    writers: dict[str, Callable[[Any], Any] | None] = {
        "FLOAT": float,
        "INT": int,
        "STRING": lambda s: s if isinstance(s, bytes) else s.encode("utf-8", "surrogateescape"),
        "TENSOR": array_to_proto,
        "GRAPH": write_graph,
        "SPARSE_TENSOR": _array_to_sparse,
        "TYPE_PROTO": type_to_proto,
    }
    write = writers[single]
    if write is None:
        raise BevelError(f"attribute {quoted(name)} is a graph, which cannot be written here")
    fields: dict[str, Any] = {"name": name, "type": kind}
    if kind == single:
        fields[_ATTRIBUTE_FIELDS[kind]] = write(value)
    else:
        fields[kind.lower()] = list(map(write, value))
    return AttributeProto(**fields)


def _array_to_sparse(array: Array) -> SparseTensorProto:
    import onnx

    indices = np.flatnonzero(array).astype(np.int64)
    values = array_to_proto(array.reshape(-1)[indices])
    return onnx.helper.make_sparse_tensor(values, array_to_proto(indices), array.shape)


def node_to_proto(
    node: Node, write_graph: Callable[[Graph], GraphProto] | None = None
) -> NodeProto:
    """The node under its values' names. Its captures are left out, as ONNX's are implicit."""
    from bevel.ops.onnx_core.messages import NodeProto

    kinds = attribute_kinds(node.op_type, node.domain, node.version)
    return NodeProto(
        op_type=node.op_type,
        domain=node.domain or None,
        name=node.name or None,
        overload=node.meta.get("overload"),
        input=[value.name if value else "" for value in node.operands],
        output=[value.name if value else "" for value in node.outputs],
        attribute=[
            attribute_to_proto(name, value, kinds.get(name), write_graph)
            for name, value in node.attributes.items()
        ],
    )
