"""A model's inputs and outputs, and turning what callers pass into arrays that fit them."""

from __future__ import annotations

import builtins
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bevel.dims import Expr
from bevel.errors import BevelError, near_matches, printable, quoted
from bevel.graph import Array, DType, Quantization, Value, walk
from bevel.limits import ARENA_BYTES
from bevel.program.arrays import is_well_formed, well_formed
from bevel.program.scales import quantization_of
from bevel.program.signature import Spec


class Port(NamedTuple):
    """An input or output. A dim is a number or a name, and None is for what the file leaves out."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None
    container: str = ""
    has_default: bool = False
    quantization: Quantization | None = None


class QuantizedPort(Port):
    """Its integers stand for reals, so those of another type may stand for other reals."""

    __slots__ = ()


class WordMapPort(Port):
    """A map whose keys are strings."""

    __slots__ = ()


def port_of(value: Value) -> Port:
    type = value.type
    dims = (str(dim) if isinstance(dim, Expr) else dim for dim in type.shape or ())
    shape = None if type.shape is None else tuple(dims)
    is_quantized = value.producer is None and _is_quantized(value)
    kind: builtins.type[Port] = QuantizedPort if is_quantized else Port
    if type.container and any("string_vocabulary" in node.attributes for node in value.readers):
        kind = WordMapPort
    has_default = value.data is not None
    return kind(value.name, type.dtype, shape, type.container, has_default, quantization_of(value))


def _is_quantized(value: Value) -> bool:
    """ONNX's types do not say, so there it is any narrow integer of a quantized graph."""
    dtype = value.type.dtype
    if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 2:
        return False
    if "quantization" in value.meta:
        return value.meta["quantization"] is not None
    words = ("Dequantize", "QLinear", "QGemm", "Integer")
    return any(word in node.op_type for node in walk(value.graph) for word in words)


def check_names(given: Any, names: Collection[str]) -> None:
    if type(given) is not dict and not isinstance(given, Mapping):
        raise BevelError(f"feeds must map the inputs' names to arrays, not be a {_kind(given)}")
    for name in given:
        if name not in names:
            raise BevelError(f"the model has no input {quoted(name)}{suggestion(name, names)}")


def require_names(given: Mapping[str, Any], required: Iterable[str]) -> None:
    if missing := [quoted(name) for name in required if name not in given]:
        subject = (
            f"input {missing[0]} is" if len(missing) == 1 else f"inputs {', '.join(missing)} are"
        )
        raise BevelError(f"{subject} missing")


def suggestion(name: Any, names: Collection[str]) -> str:
    listed = f"; there are {', '.join(map(quoted, names))}" if 0 < len(names) <= 12 else ""
    return near_matches(str(name), names) or listed


def convert(port: Port, feed: Any) -> Any:
    """The feed as a well-formed array of the port's type, or a list of them for a sequence."""
    outermost, _, inner = port.container.partition(" ")
    if outermost == "optional":
        return None if feed is None else convert(port._replace(container=inner), feed)
    if outermost == "sequence":
        if not isinstance(feed, list | tuple):
            raise BevelError(f"input {quoted(port.name)} must be a list, not a {_kind(feed)}")
        each = port._replace(container=inner, shape=None)
        dtype = None if inner else port.dtype
        return [x if is_well_formed(x) and x.dtype is dtype else convert(each, x) for x in feed]
    if outermost == "map" and not isinstance(feed, Mapping):
        raise BevelError(f"input {quoted(port.name)} must be a dict, not a {_kind(feed)}")
    if outermost:
        return feed
    array = feed if type(feed) is np.ndarray else _as_array(port, feed)
    dtype = array.dtype if port.dtype is None else port.dtype
    if array.dtype != dtype or not array.flags.c_contiguous:
        # A broadcast array takes no memory until it is copied.
        what = f"the size in bytes of a dense copy of input {quoted(port.name)}"
        ARENA_BYTES.check(array.size * dtype.itemsize, what)
    if array.dtype != dtype:
        if isinstance(port, QuantizedPort):
            _check_stored_type(port.name, array, dtype)
        array = _cast(port.name, array, dtype, is_typed=hasattr(feed, "dtype"))
    check_shape(port, array.shape)
    result: Array = well_formed(array)
    return result


def spec_for(port: Port, given: Any) -> Spec | None:
    """What a shape, or a whole array, says of an input."""
    if port.container:
        return None
    if hasattr(given, "dtype") and hasattr(given, "shape"):
        array = convert(port, given)
        return Spec(array.dtype, array.shape, array)
    is_shape = isinstance(given, tuple | list) and all(
        isinstance(dim, int | np.integer) and dim >= 0 for dim in given
    )
    if not is_shape:
        raise BevelError(
            f"the shape of input {quoted(port.name)} must be a tuple of sizes, not {quoted(given)}"
        )
    shape = tuple(map(int, given))
    check_shape(port, shape)
    return Spec(port.dtype or np.dtype(np.float32), shape)


def check_shape(port: Port, shape: tuple[int, ...]) -> None:
    if port.shape is None:
        return
    if len(shape) != len(port.shape):
        fault = f"rank {len(shape)} where it needs rank {len(port.shape)}"
    else:
        for axis, (size, wanted) in enumerate(zip(shape, port.shape, strict=True)):
            if size != wanted and isinstance(wanted, int):
                fault = f"{size} in dim {axis} where it needs {wanted}"
                break
        else:
            return
    declared = printable(", ".join(map(str, port.shape)))
    raise BevelError(
        f"input {quoted(port.name)} {shape} has {fault}; the model declares [{declared}]"
    )


def _as_array(port: Port, feed: Any) -> Array:
    try:
        if hasattr(feed, "__dlpack__") and not isinstance(feed, np.ndarray):
            return np.from_dlpack(feed)
        array = np.asarray(feed, object if port.dtype == object else None)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        cause = printable(str(error))
        raise BevelError(f"input {quoted(port.name)} is not a tensor on the CPU: {cause}") from None
    if feed is None or (array.dtype == object and port.dtype != object):
        raise BevelError(f"input {quoted(port.name)} must be a tensor, not this {_kind(feed)}")
    return array


def _check_stored_type(name: str, array: Array, dtype: DType) -> None:
    """Looks at types alone, since a dark uint8 image fits int8 and a bright one does not."""
    if array.dtype.kind == "u" or array.dtype == np.int8:
        raise BevelError(
            f"input {quoted(name)} is {array.dtype.name}, but the model takes quantized "
            f"{dtype.name}; quantize it with the input's scale and zero point"
        )


def _cast(name: str, array: Array, dtype: DType, is_typed: bool) -> Array:
    """Python's own numbers have no width, so they may be rounded; an array's may not."""
    source, target = array.dtype.kind, dtype.kind
    if target == "O" or source in "OUS":
        if target == "O" and source in "US":
            return array.astype(str).astype(object)
    elif source in "iu" and (target in "iu" or (target == "b" and not is_typed)):
        converted = array.astype(dtype)
        if (converted == array).all():
            return converted
        raise BevelError(
            f"input {quoted(name)} holds {array[converted != array].flat[0]}, "
            f"which does not fit its type {dtype.name}"
        )
    elif np.can_cast(array.dtype, dtype) or (
        not is_typed and (array.size == 0 or (source in "biuf" and target not in "biu"))
    ):
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    wanted = "strings" if target == "O" else dtype.name
    raise BevelError(
        f"input {quoted(name)} is {array.dtype.name}, but the model takes {wanted}, "
        "and converting it could change its values"
    )


def _kind(x: Any) -> str:
    return printable(type(x).__name__)
