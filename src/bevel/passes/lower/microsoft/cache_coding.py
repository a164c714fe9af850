"""GroupQueryAttention's quantized cache, which is attended to as the floats that it stands for."""

from typing import NamedTuple

import numpy as np

from bevel.graph import Value, present
from bevel.ops.decoders import GroupedInputs, head_width
from bevel.passes.rewrite import Patch

# Two codes of 4 bits share a byte, the low one first, and each has this added.
_OFFSET = 8


class Coding(NamedTuple):
    """Without a scale, the cache is float and nothing is done."""

    patch: Patch
    scale: Value | None = None
    bits: int = 8

    def rounded(self, x: Value) -> Value:
        return self.patch.add("Mul", self._codes(x), self.scale) if self.scale else x

    def decoded(self, cache: Value) -> Value:
        if self.scale is None:
            return cache
        patch = self.patch
        codes = patch.cast(cache, np.float32)
        if self.bits == 4:
            codes = patch.reshape(codes, (*cache.shape, 1))
            high = patch.add("Floor", patch.add("Div", codes, 16))
            low = patch.add("Sub", codes, patch.add("Mul", high, 16))
            codes = patch.add("Sub", patch.add("Concat", low, high, axis=4), _OFFSET)
            codes = patch.reshape(codes, (*cache.shape[:3], 2 * cache.shape[3]))
        return patch.add("Mul", codes, self.scale)

    def encoded(self, x: Value) -> Value:
        if self.scale is None:
            return x
        patch, codes = self.patch, self._codes(x)
        if self.bits == 8:
            return patch.cast(codes, np.int8)
        pairs = patch.reshape(patch.add("Add", codes, _OFFSET), (*x.shape[:3], x.shape[3] // 2, 2))
        placed = patch.add("Mul", pairs, np.array([1, 16], np.float32))
        return patch.cast(patch.add("ReduceSum", placed, [4], keepdims=0), np.uint8)

    def _codes(self, x: Value) -> Value:
        limit = 2 ** (self.bits - 1)
        nearest = self.patch.add("Round", self.patch.add("Div", x, self.scale))
        return self.patch.add("Clip", nearest, -limit, limit - 1)


def codings_of(patch: Patch, x: GroupedInputs) -> list[Coding] | None:
    """For the keys and the values. None for a form that ONNX Runtime's CPU provider lacks too."""
    attributes, width = patch.node.attributes, head_width(patch.node)
    bits, scales = attributes.get("kv_cache_bit_width"), present([x.key_scale, x.value_scale])
    if all(attributes.get(f"{name}_quant_type", "NONE") == "NONE" for name in "kv"):
        is_float = x.past_key is None or x.past_key.dtype == x.query.dtype
        return [Coding(patch)] * 2 if is_float else None
    stored = {8: np.int8, 4: np.uint8}.get(bits or 0)
    if not (stored and x.past_key and x.past_key.dtype == stored) or len(scales) < 2 or width % 2:
        return None
    channels = (attributes["kv_num_heads"], 1, width)
    is_single = [patch.graph.facts.concrete(scale.size) == 1 for scale in scales]
    return [
        Coding(patch, patch.reshape(scale, () if single else channels), bits or 0)
        for scale, single in zip(scales, is_single, strict=True)
    ]
