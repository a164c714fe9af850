"""Checking a node against ONNX's definition of its operator: arity, attributes, element types."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import BevelError, near_matches, quoted
from bevel.graph import DType, Node
from bevel.ops import protos
from bevel.ops.onnx_core.definitions import NEWEST_OPSET

# ONNX Runtime defines this one in ONNX's own domain.
_OF_ONNX_RUNTIME = ("SimplifiedLayerNormalization",)
# Beyond any that ONNX defines.
_LAST_OPSET = 64


class _Port(NamedTuple):
    """`group` names the type that this port shares with others; "" if it shares none."""

    name: str
    required: bool
    group: str
    types: frozenset[str]
    only_tensors: bool


class _Signature(NamedTuple):
    inputs: tuple[_Port, ...]
    input_counts: range
    output_counts: range
    attribute_kinds: dict[str, str]
    required_attributes: tuple[str, ...]


def validate_new(node: Node) -> None:
    """As `validate`, for a node that a caller defines: the operator must exist at its opset.

    An attribute that holds an element type, such as Cast's `to`, may be given as NumPy's.
    """
    signature = (
        None if node.domain == "bevel" else _signature(node.op_type, node.domain, node.version)
    )
    if signature is None and not node.domain and node.op not in _OF_ONNX_RUNTIME:
        raise BevelError(_why_undefined(node.op, node.version))
    for name, value in node.attributes.items() if signature else ():
        if isinstance(value, np.dtype | type):
            node.attributes[name] = protos.dtype_to_code(value)
    try:
        validate(node)
    except BevelError as error:
        raise BevelError(f"{error}{_other_opset(node)}") from None


def _other_opset(node: Node) -> str:
    """A remark that names the nearest opset, if any, in which a node would be valid."""
    for version in sorted(range(1, NEWEST_OPSET + 1), key=lambda v: abs(v - node.version)):
        twin = copy(node)
        twin.version = version
        with suppress(BevelError):
            if not node.domain and _signature(node.op_type, "", version):
                validate(twin)
                return f"; opset {version} allows that, but the graph is of opset {node.version}"
    return ""


def literal_type(node: Node, port: int, others: Sequence[int]) -> DType | None:
    """The element type for Python's numbers at a port: that of a typed port in its group."""
    signature = _signature(node.op_type, node.domain, node.version)
    if signature is None or len(node.operands) not in signature.input_counts:
        return None
    own, *rest = (signature.inputs[min(n, len(signature.inputs) - 1)] for n in (port, *others))
    for number, other in zip(others, rest, strict=True):
        if own.group and other.group == own.group and (value := node.inputs[number]):
            return value.type.dtype
    takes_floats_alone = "tensor(float)" in own.types and "tensor(int64)" not in own.types
    return np.dtype(np.float32) if takes_floats_alone else None


def validate(node: Node) -> None:
    """Raises a `BevelError` that names the node. An operator that ONNX does not define passes."""
    if node.domain in ("bevel", "tflite", "circle"):
        return
    signature = _nearest_signature(node.op_type, node.domain, node.version)
    if signature is None:
        return
    try:
        _check_count(len(node.inputs) - node.capture_count, signature.input_counts, "input")
        _check_count(len(node.outputs), signature.output_counts, "output")
        _check_attributes(node.attributes, signature)
        _check_inputs(node, signature.inputs)
    except BevelError as error:
        raise BevelError(f"{node}: {error}") from None


def validate_bodies(node: Node) -> None:
    """As `validate`, but only of what a node of control flow needs before it can be typed."""
    if signature := _nearest_signature(node.op_type, node.domain, node.version):
        known = {
            name: a for name, a in node.attributes.items() if name in signature.attribute_kinds
        }
        try:
            _check_attributes(known, signature)
        except BevelError as error:
            raise BevelError(f"{node}: {error}") from None


def _check_count(count: int, allowed: range, noun: str) -> None:
    if count not in allowed:
        least, most = allowed[0], allowed[-1]
        span = f"at least {least}" if most > 1 << 20 else f"{least} to {most}"
        plural = "" if most == 1 or (least == 1 and most > 1 << 20) else "s"
        raise BevelError(f"it takes {least if least == most else span} {noun}{plural}, not {count}")


def _check_attributes(attributes: dict[str, Any], signature: _Signature) -> None:
    kinds = signature.attribute_kinds
    for name, value in attributes.items():
        if name not in kinds:
            if not name.startswith("_"):  # ONNX leaves such names to tools.
                raise BevelError(f"it has no attribute {quoted(name)}{near_matches(name, kinds)}")
        elif (kind := protos.fitted_kind(value, kinds[name])) != kinds[name]:
            raise BevelError(f"attribute {quoted(name)} must be {kinds[name]}, not {kind}")
    for name in signature.required_attributes:
        if name not in attributes:
            raise BevelError(f"it needs the attribute {quoted(name)}")


def _check_inputs(node: Node, ports: tuple[_Port, ...]) -> None:
    bound: dict[str, tuple[str, DType]] = {}
    for index, value in enumerate(node.operands):
        port = ports[min(index, len(ports) - 1)]
        if value is None:
            if port.required:
                raise BevelError(f"it needs input {index}, {port.name}")
            continue
        if value.type.container and port.only_tensors:
            raise BevelError(f"input {quoted(value.name)} is {value.type}, but must be a tensor")
        dtype = value.type.dtype
        if dtype is None or value.type.container:
            continue
        if protos.schema_type(dtype) not in port.types:
            allowed = ", ".join(sorted(_dtype(name).name for name in port.types)) or "no tensor"
            raise BevelError(
                f"input {quoted(value.name)} is {dtype.name}, but at opset {node.version} "
                f"{port.name} takes {allowed}"
            )
        name, first = bound.setdefault(port.group, (value.name, dtype))
        if port.group and first != dtype:
            raise BevelError(
                f"inputs {quoted(name)} and {quoted(value.name)} must have one element type, "
                f"not {first.name} and {dtype.name}"
            )


@cache
def _nearest_signature(op_type: str, domain: str, version: int) -> _Signature | None:
    """An operator that is newer than the file's opset runs as it was first defined."""
    later = () if domain else range(max(version, 0) + 1, _LAST_OPSET)
    return next(filter(None, (_signature(op_type, domain, v) for v in (version, *later))), None)


@cache
def _signature(op_type: str, domain: str, version: int) -> _Signature | None:
    schema: Any = protos.schema(op_type, domain, version)
    if schema is None:
        return None
    inputs = tuple(
        _Port(
            port.name,
            port.option.name == "Single"
            or (port.option.name == "Variadic" and port.is_homogeneous),
            port.type_str if port.is_homogeneous else "",
            frozenset(name for name in port.types if name.startswith("tensor(")),
            all(name.startswith("tensor(") for name in port.types),
        )
        for port in schema.inputs
    )
    return _Signature(
        inputs,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        protos.attribute_kinds(op_type, domain, version),
        tuple(name for name, attribute in schema.attributes.items() if attribute.required),
    )


def _dtype(tensor_type: str) -> DType:
    import onnx

    return protos.dtype_from_code(getattr(onnx.TensorProto, tensor_type[7:-1].upper()))


def _why_undefined(op: str, version: int) -> str:
    import onnx

    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]
    if versions := [s.since_version for s in schemas if s.name == op]:
        return f"{op} needs opset {min(versions)}, and the graph is of opset {version}"
    return f"ONNX has no operator {quoted(op)}{near_matches(op, (s.name for s in schemas))}"
