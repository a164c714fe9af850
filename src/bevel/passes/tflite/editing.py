"""Checking and typing TFLite and Circle operators that a caller adds or changes.

They have no rules of their own. An operator is lowered in a graph apart, which tells its types.
"""

from copy import copy
from dataclasses import replace
from itertools import count

import numpy as np

from bevel.dims import Expr, Facts
from bevel.errors import BevelError, near_matches, quoted
from bevel.formats.tflite.options import default_options, write_options
from bevel.formats.tflite.schema import Schema, Table, schema_of
from bevel.formats.tflite.tensors import is_variable, stored
from bevel.graph import Graph, Node, Origin, Quantization, TensorType, Value, present
from bevel.graph.edits import is_edited
from bevel.ops.registry import UNINFERRED
from bevel.passes.tflite.builder import LOWERINGS, Builder, new_graph
from bevel.passes.tflite.tensors import plain_type, quantization_of
from bevel.passes.tflite.walk import lowered, read

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
# In these, Python's numbers are data, and take the other operand's type. Elsewhere they are int32.
_ARITHMETIC = (
    "ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "PRELU",
    "SQUARED_DIFFERENCE", "SELECT", "SELECT_V2", "CONCATENATION", "PACK", *_COMPARISONS,
)  # fmt: skip
_DATA_PORTS = {"SPLIT": 1, "SELECT": 1, "SELECT_V2": 1, "FILL": 1, "TRANSPOSE_CONV": 2}
# LiteRT's kernels insist on these ranges for their quantized results.
_FIXED_RANGES = {"LOGISTIC": 0, "SOFTMAX": 0, "TANH": -1, "L2_NORMALIZATION": -1}
_TYPE_OPTIONS = ("out_data_type", "out_type", "output_type")


def define_operator(node: Node, literal_ports: list[int]) -> None:
    """A graph that no file gave may get its types after its nodes, so only `verify` judges it."""
    try:
        _complete_options(node)
        for port in literal_ports:
            _adapt(node, port, literal_ports)
        retype(node)
    except BevelError:
        if "subgraph index" in node.graph.meta:
            raise


def retype_graph(graph: Graph, strict: bool) -> None:
    """An operator that is as its file has it keeps the types that the file gives."""
    for node in graph:
        is_moved = any(not (t := stored(v)) or t.type != v.type for v in present(node.inputs))
        try:
            if is_edited(node) or "operator" not in node.meta:
                _check_options(node)
            if is_moved or is_edited(node):
                retype(node)
        except BevelError:
            if strict:
                raise


def retype(node: Node, facts: Facts | None = None) -> None:
    """An output keeps any element type and scale that it has, and the names of its free dims."""
    outputs, operands = present(node.outputs), present(node.inputs)
    if node.op not in LOWERINGS or node.subgraphs or any(map(is_variable, operands)):
        return
    if not all(value.type.is_complete for value in operands):
        return
    untyped = [value for value in outputs if value.type.dtype is None]
    results = _results(node, facts)
    if results is None and untyped:
        for value in untyped:
            value.type = _usual_type(node)
        results = _results(node, facts)
    for value, result in zip(outputs, results or (), strict=False):
        if "resource" not in result.meta:
            type, usual = value.type, _usual_type(node)
            if type.dtype is None:
                type = usual if usual.dtype == result.type.dtype else TensorType(result.type.dtype)
            value.type = _reshaped(type, result.type)
            value.known = result.known if result.known is not None and result.rank < 2 else None


def _results(node: Node, facts: Facts | None) -> list[Value] | None:
    graph = new_graph("")
    graph.facts = graph.facts if facts is None else facts.copy()
    b = Builder(graph, count())
    b.node = copy(node)
    b.node.origins = node.origins or (Origin(len(node.graph), node.name, node.op),)
    for value in present(node.inputs):
        if value.data is None or value in node.graph.inputs:
            b.bind(value, b.new_value(plain_type(value.type))).known = value.known
    try:
        return lowered(b, [value and read(b, value, False) for value in node.inputs])
    except UNINFERRED:
        return None


def _reshaped(type: TensorType, found: TensorType) -> TensorType:
    if found.shape is None:
        return type
    if type.shape is None or len(type.shape) != len(found.shape):
        return type.with_shape(found.shape)
    pairs = zip(type.shape, found.shape, strict=True)
    return type.with_shape(
        old if isinstance(old, Expr) and isinstance(new, Expr) else new for old, new in pairs
    )


def _usual_type(node: Node) -> TensorType:
    if node.op_type in _COMPARISONS:
        return TensorType(np.dtype(bool))
    for option in _TYPE_OPTIONS:
        if option in node.attributes:
            return TensorType(np.dtype(node.attributes[option].lower()))
    x = node.input(_DATA_PORTS.get(node.op_type, 0))
    if x is None or node.op_type == "DEQUANTIZE":
        return TensorType(np.dtype(np.float32))
    if node.op_type == "QUANTIZE":
        raise BevelError(f"{node}: give its scale, as `outputs=[TensorType(...)]`")
    if node.op_type not in _FIXED_RANGES or not quantization_of(x):
        return replace(x.type, shape=None)
    limits, least = np.iinfo(x.dtype), _FIXED_RANGES[node.op_type]
    if x.dtype == np.int16:
        return TensorType(x.dtype, None, Quantization((2.0**-15,), (0,)))
    return TensorType(
        x.dtype, None, Quantization(((1 - least) / 256,), (limits.min - 128 * least,))
    )


def _complete_options(node: Node) -> None:
    """The schema's defaults are zeros, which for these options no kernel takes."""
    schema = schema_of(node.domain)
    _check_operator(node, schema)
    defaults = default_options(node, schema)
    usual = dict.fromkeys(["stride_w", "stride_h", "stride_d", "beta"], 1)
    usual |= dict.fromkeys(["num", "num_splits"], len(node.outputs))
    usual |= {"values_count": len(node.inputs)}
    defaults |= {name: number for name, number in usual.items() if name in defaults}
    defaults |= {name: "INT32" for name in ("out_type", "output_type") if name in defaults}
    for name, given in node.attributes.items():
        if name not in defaults:
            hint = near_matches(name, defaults)
            raise BevelError(f"{node}: it has no option {quoted(name)}{hint}")
        defaults[name] = (
            np.dtype(given).name.upper() if isinstance(given, np.dtype | type) else given
        )
    node.attributes = {name: a for name, a in defaults.items() if a is not None}
    _check_options(node)


def _check_operator(node: Node, schema: Schema) -> None:
    known = schema.members("BuiltinOperator")
    if node.domain == schema.format and node.op_type not in known and "operator" not in node.meta:
        hint = near_matches(node.op_type, known)
        raise BevelError(f"{schema.title} has no operator {quoted(node.op_type)}{hint}")


def _check_options(node: Node) -> None:
    schema = schema_of("circle" if node.domain == "circle" else "tflite")
    _check_operator(node, schema)
    try:
        schema.build(Table("Operator", write_options(node, schema, lambda _: 0)))
    except BevelError as error:
        raise BevelError(f"{node}: {error}") from None


def _adapt(node: Node, port: int, literal_ports: list[int]) -> None:
    """Beside a quantized operand, a number is real, and gets a scale of its own."""
    literal = present([node.inputs[port]])[0]
    others = [x for n, x in enumerate(node.inputs) if x and n not in literal_ports]
    like = next((x for x in others if x.dtype != bool), None)
    given, quantization = literal.contents, None
    if node.op_type not in _ARITHMETIC or like is None:
        array = given.astype(np.int32) if given.dtype.kind == "i" else given
    elif quantization_of(like):
        limits = np.iinfo(like.dtype)
        zero = 128 if limits.min == 0 else 0
        scale = np.float32(np.abs(given).max(initial=0) / (limits.max - zero) or 1)
        array = (np.rint(given / scale) + zero).astype(like.dtype)
        quantization = Quantization((float(scale),), (zero,))
    else:
        array = given.astype(like.dtype)
    if quantization is None and array.dtype.kind != "f" and not np.array_equal(array, given):
        raise BevelError(f"{node}: {given.tolist()} does not fit {array.dtype.name}")
    literal.type = TensorType(array.dtype, array.shape, quantization)
    literal.data = literal.known = array
