"""Lowering TFLite and Circle operators to ONNX's, one way, for running.

Values keep their names and their channels-last shapes. A quantized operator becomes the float
one between DequantizeLinear and QuantizeLinear, which later passes make integer again.
"""

import importlib
import pkgutil

from bevel.passes.tflite.model import lower
from bevel.passes.tflite.walk import resume

# Importing a family registers its lowerings.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["lower", "resume"]
