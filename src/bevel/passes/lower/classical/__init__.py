"""The operators of `ai.onnx.ml` that compute with numbers, in ONNX's own and `bevel.Forest`.

The specification leaves most of their arithmetic unsaid, so ONNX Runtime's is followed.
"""

from bevel.passes.lower.classical import features, linear, support_vectors, trees

__all__ = ["features", "linear", "support_vectors", "trees"]
