"""How far one engine's outputs are from another's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bevel.graph import Graph, Model

TOLERANCE, TFLITE_TOLERANCE, HALF_PRECISION_TOLERANCE, QUANTIZED_TOLERANCE = 2e-4, 1e-3, 5e-2, 0.1
# An attention mask puts such numbers in both runs, and they would drown any error.
_MASKED = 1e30


def default_tolerance(model: Model, precision: str = "float32") -> float:
    """The relative error that two correct engines can show on this model."""
    if _is_quantized(model.graph):
        return QUANTIZED_TOLERANCE
    if model.format != "onnx" and precision == "float32":
        return TFLITE_TOLERANCE
    has_halves = any("float16" in str(value.type.dtype) for value in model.graph.values.values())
    return HALF_PRECISION_TOLERANCE if has_halves or precision != "float32" else TOLERANCE


def _is_quantized(graph: Graph) -> bool:
    """One value rounded the other way is a whole step, and later layers make more of it."""
    return any(value.type.quantization for value in graph.values.values()) or any(
        node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear"))
        or any(map(_is_quantized, node.subgraphs))
        for node in graph
    )


def relative_error(actual: Any, expected: Any) -> float:
    """The largest difference over the largest expected magnitude; the worst, for dicts and lists.

    It is infinite where shapes or strings differ, or where only one side is NaN or infinite.
    """
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or not actual.keys() >= expected.keys():
            return math.inf
        return relative_error([actual[key] for key in expected], list(expected.values()))
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return math.inf
        return max(map(relative_error, actual, expected), default=0.0)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "OSU":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not finite.all():
        if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            return math.inf
        actual, expected = actual[finite], expected[finite]
    difference = float(np.abs(actual - expected).max(initial=0))
    return difference / (float(np.abs(expected).max(initial=0)) or 1.0)


def signal_to_noise(actual: Any, expected: Any) -> float:
    """In dB. It is minus infinity where shapes differ, or one side alone is NaN or infinite."""
    error = relative_error(actual, expected)
    if error == 0 or error == math.inf:
        return math.inf if error == 0 else -math.inf
    if isinstance(expected, Mapping):
        actual, expected = (
            np.array([each[key] for key in expected]) for each in (actual, expected)
        )
    if isinstance(expected, list):
        return min(map(signal_to_noise, actual, expected))
    wide = np.result_type(np.float64, np.complex64 if np.iscomplexobj(expected) else np.float32)
    actual, expected = np.asarray(actual).astype(wide), np.asarray(expected).astype(wide)
    counted = np.isfinite(expected) & ((np.abs(expected) < _MASKED) | (actual != expected))
    actual, expected = actual[counted], expected[counted]
    with np.errstate(divide="ignore", over="ignore"):
        return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected)))
