"""TFLite and Circle files.

Operators keep the file's vocabulary ("tflite.CONV_2D", "circle.RMS_NORM", "tflite.custom.Name"),
with their options as attributes. Nothing that is read depends on either schema's numbering, so
converting is reading with one schema and writing with the other.
"""

from bevel.formats.tflite.extras import after_cut
from bevel.formats.tflite.reader import read
from bevel.formats.tflite.schema import format_of
from bevel.formats.tflite.writer import write

__all__ = ["after_cut", "format_of", "read", "write"]
