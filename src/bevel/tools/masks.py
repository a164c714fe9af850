"""The positions that an attention mask leaves out. What a model computes there means nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bevel.graph import Array, Model, Value, present
from bevel.ops.traits import traits_of


class Mask:
    """That of a feed: a [batch, length] input of ones and zeros that reaches attention."""

    def __init__(self, model: Model, feeds: Mapping[str, Any]) -> None:
        self.kept: Array | None = None
        self._has_free_length = False
        for value in model.graph.inputs:
            array = np.asarray(feeds.get(value.name, ()))
            if array.ndim == 2 and _is_ones_and_zeros(array) and _is_mask(value):
                # PyTorch's `key_padding_mask` marks what is left out.
                self.kept = (array != 0) != ("padding" in value.name.lower())
                shape = value.type.shape
                self._has_free_length = not (shape and isinstance(shape[-1], int))
                return

    def counted(self, value: Value, *arrays: Any) -> tuple[Any, ...]:
        """Arrays that `value` took, less the positions that are left out."""
        if self.kept is None or not all(isinstance(array, np.ndarray) for array in arrays):
            return arrays
        shapes = {array.shape for array in arrays}
        where = self.where(value, shapes.pop()) if len(shapes) == 1 else None
        return arrays if where is None else tuple(array[where] for array in arrays)

    def where(self, value: Value, shape: tuple[int, ...]) -> Array | None:
        """True for the elements that count, unless all do."""
        if self.kept is None or len(shape) < 2:
            return None
        batch, length = self.kept.shape
        declared = value.type.shape if len(value.type.shape or ()) == len(shape) else None
        is_fixed = [self._has_free_length and isinstance(dim, int) for dim in declared or ()]
        axes = [a for a in range(1, len(shape)) if shape[a] == length and not any(is_fixed[a:][:1])]
        where = np.ones([1] * len(shape), np.bool_)
        if shape[0] == batch * length and (batch > 1 or not axes):
            where = self.kept.reshape(-1, *[1] * (len(shape) - 1))
        elif shape[0] % batch == 0:  # Heads may have joined the batch.
            rows = self.kept.repeat(shape[0] // batch, axis=0)
            for axis in axes[:1] if shape[:2] == (batch, length) else axes:
                where = where & np.expand_dims(rows, [a for a in range(1, len(shape)) if a != axis])
        return None if where.all() else np.broadcast_to(where, shape)


def _is_ones_and_zeros(array: Array) -> bool:
    return array.dtype.kind in "biuf" and np.array_equal(np.unique(array), [0, 1])


def _is_mask(value: Value) -> bool:
    """By its name, or because it is added to attention's scores rather than looked up."""
    if "mask" in value.name.lower():
        return True
    reached, seen = [value], {value}
    for each in reached:
        for node, port in each.uses:
            if each is not value and (node.op == "Softmax" or "Attention" in node.op):
                return True
            traits, is_index = traits_of(node.op), node.op.startswith("Gather") and port == 1
            if (traits.moves or traits.elementwise) and not is_index:
                reached += [v for v in present(node.outputs) if v not in seen]
                seen.update(present(node.outputs))
    return False
