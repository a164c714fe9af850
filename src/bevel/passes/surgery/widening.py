"""Turning float16 into float32, for engines that lack it."""

from typing import Any

import numpy as np

from bevel.graph import Graph, Model, TensorType, Value, scopes
from bevel.ops.protos import dtype_to_code

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def widen(model: Model) -> None:
    if model.format == "onnx":
        return _widen_arithmetic(model.graph)
    from bevel.formats.tflite.extras import graphs_by_index

    for graph in graphs_by_index(model):
        _unpack_weights(graph)


def _unpack_weights(graph: Graph) -> None:
    """TFLite stores such a weight behind a DEQUANTIZE, and a sparse one behind a DENSIFY too."""
    for node in graph:
        packed = node.input(0)
        if node.op_type not in ("DEQUANTIZE", "DENSIFY") or packed is None:
            continue
        if packed.constant is None or packed.dtype != _HALF:
            continue
        weight = node.output
        graph.set_inputs(node, ())
        node.outputs, weight.producer = (), None
        graph.erase(node)
        weight.data = weight.known = packed.constant.astype(weight.dtype)
        if not packed.uses and not packed.is_output:
            graph.remove_value(packed)


def _widen_arithmetic(top: Graph) -> None:
    """The model's inputs and outputs stay float16."""
    ends = {v: v.type for v in (*top.inputs, *top.outputs) if _is_half_tensor(v)}
    for _, graph in scopes(top):
        for value in graph.values.values():
            if value.type.dtype == _HALF:
                value.type = TensorType(_SINGLE, value.type.shape, None, value.type.container)
                if value not in top.inputs:
                    value.data, value.known = _wide(value.data), _wide(value.known)
        for node in graph:
            for name, attribute in node.attributes.items():
                is_type = name in _TYPE_ATTRIBUTES and attribute == dtype_to_code(_HALF)
                node.attributes[name] = dtype_to_code(_SINGLE) if is_type else _wide(attribute)
    for value, type in ends.items():
        if value in top.inputs:
            value.type = type
            wide = top.add("Cast", value, to=np.float32)
            for reader, port in list(value.uses):
                if reader is not wide:
                    top.set_input(reader, port, wide.output)
        else:
            narrow, name = top.add("Cast", value, to=np.float16).output, value.name
            top.rename(value, top.unused_name())
            top.rename(narrow, name)
            narrow.type = type
            top.set_outputs([narrow if v is value else v for v in top.outputs], top.output_ids)


def _is_half_tensor(value: Value) -> bool:
    return value.type.dtype == _HALF and not value.type.container


def _wide(x: Any) -> Any:
    return x.astype(_SINGLE) if isinstance(x, np.ndarray) and x.dtype == _HALF else x
