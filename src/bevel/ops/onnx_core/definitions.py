"""ONNX's definitions of its operators."""

from bevel.ops.onnx_core import load_part

defs = load_part("onnx.onnx_cpp2py_export").defs
NEWEST_OPSET: int = defs.schema_version_map()[""][1]
