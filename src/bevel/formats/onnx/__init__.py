"""ONNX files. What the graph does not model is kept in `meta`, and written back."""

from bevel.formats.onnx.cutting import after_cut
from bevel.formats.onnx.reader import read_graph, read_model
from bevel.formats.onnx.writer import write_graph, write_model

__all__ = ["after_cut", "read_graph", "read_model", "write_graph", "write_model"]
