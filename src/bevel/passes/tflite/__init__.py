"""Lowering TFLite and Circle operators to ONNX's, one way, for running.

Values keep their names and their channels-last shapes. A quantized operator becomes the float
one between DequantizeLinear and QuantizeLinear, which later passes make integer again.
"""

from bevel.passes.tflite import arithmetic, control, indexing, layers, movement, recurrent, windows
from bevel.passes.tflite.model import NEXT_STATE, lower

__all__ = [
    "NEXT_STATE",
    "arithmetic",
    "control",
    "indexing",
    "layers",
    "lower",
    "movement",
    "recurrent",
    "windows",
]
