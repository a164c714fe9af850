"""Preparing numeric features."""

from collections.abc import Sequence

import numpy as np

from bevel.graph import Node, Value
from bevel.ops.features import as_table, listed
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@lowering("ai.onnx.ml.Scaler")
def scale(
    patch: Patch, x: Value, *, scale: Sequence[float] = (1.0,), offset: Sequence[float] = (0.0,)
) -> Value:
    x = x if x.dtype == np.float64 else patch.cast(x, np.float32)
    centred = patch.add("Sub", x, patch.constant(offset, x.dtype))
    return patch.cast(patch.add("Mul", centred, patch.constant(scale, x.dtype)), np.float32)


@lowering("ai.onnx.ml.Imputer")
def impute(patch: Patch, x: Value, *, node: Node) -> Value:
    kind = "float" if x.dtype.kind == "f" else "int64"
    missing = node.attributes.get(f"replaced_value_{kind}", 0)
    is_missing = patch.add("IsNaN", x) if np.isnan(missing) else patch.add("Equal", x, missing)
    stand_ins = patch.constant(listed(node, "imputed_value")[0], x.dtype)
    return patch.add("Where", is_missing, stand_ins, x)


@lowering("ai.onnx.ml.Binarizer")
def binarize(patch: Patch, x: Value, *, threshold: float = 0.0) -> Value:
    real = x if x.dtype.kind == "f" else patch.cast(x, np.float64)
    return patch.cast(patch.add("Greater", real, threshold), x.dtype)


@lowering("ai.onnx.ml.Normalizer")
def normalize(patch: Patch, x: Value, *, norm: str = "MAX") -> Value:
    """MAX is the greatest number, not the greatest magnitude. A norm of zero divides nothing."""
    x = patch.cast(x, np.float32)
    size = patch.add("ReduceMax" if norm == "MAX" else f"Reduce{norm}", x, [-1])
    return patch.add("Div", x, patch.add("Where", patch.add("Equal", size, 0), 1, size))


@lowering("ai.onnx.ml.ArrayFeatureExtractor")
def extract(patch: Patch, x: Value, indices: Value, *, node: Node) -> Value:
    taken = patch.add("Gather", x, patch.reshape(indices, (indices.size,)), axis=-1)
    return patch.reshape(taken, node.output.shape)


@lowering("ai.onnx.ml.OneHotEncoder")
def one_hot(patch: Patch, x: Value, *, node: Node, zeros: int = 1) -> Value | None:
    categories = listed(node, "cats")[0]
    if not zeros or len(set(categories)) < len(categories):
        return None
    column = patch.reshape(patch.cast(x, np.int64), (*x.shape, 1))
    return patch.cast(patch.add("Equal", column, np.array(categories, np.int64)), np.float32)


@lowering("ai.onnx.ml.FeatureVectorizer")
def vectorize(patch: Patch, *inputs: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut to its stated width, or filled up with zeros."""
    pieces = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        table = patch.reshape(patch.cast(x, np.float32), as_table(x))
        lack = width - table.shape[1]
        pieces.append(table if lack == 0 else patch.add("Pad", table, [0, 0, 0, lack]))
    return patch.add("Concat", *pieces, axis=1)
