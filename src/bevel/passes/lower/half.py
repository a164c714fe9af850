"""Computing in float32 what a model computes in float16 or bfloat16.

Each such node gets Casts on both sides. A reader takes its operand from before a Cast that was put
in here, so a run of nodes stays in float32. The model's own Casts still round.
"""

import numpy as np

from bevel.graph import DType, Node, Value, present
from bevel.ops.traits import traits_of
from bevel.passes.lower.registry import LOWERINGS
from bevel.passes.rewrite import Patch, Replacement

_MARK = "narrows"
_READS_ONLY_TYPES = {"Cast", "CastLike", "EyeLike"}


def in_float32(patch: Patch) -> Replacement:
    node = patch.node
    halves = [value for value in present(node.inputs) if _is_half(value.type.dtype)]
    if not halves or not all(value.type.is_complete for value in halves):
        return None
    if node.op == "Cast":
        if node.output.type.dtype == halves[0].dtype:
            return halves[0]
        return _before_narrowing(halves[0]) if node.output.type.dtype == np.float32 else None
    if not (_computes(node) or (traits_of(node.op).moves and _all_have_wide_forms(halves))):
        return None
    wide = patch.copy(node, *(_widened(patch, x) if x in halves else x for x in node.inputs))
    return [
        old and new and _narrowed(patch, new, old.type.dtype or halves[0].dtype)
        for old, new in zip(node.outputs, wide.outputs, strict=True)
    ]


def _is_half(dtype: DType | None) -> bool:
    return dtype is not None and dtype.name in ("float16", "bfloat16")


def _computes(node: Node) -> bool:
    listed = traits_of(node.op).cost is not None or node.op in LOWERINGS
    return listed and node.op not in _READS_ONLY_TYPES


def _all_have_wide_forms(values: list[Value]) -> bool:
    """Otherwise moving stays narrow: a table is not widened for the sake of a few of its rows."""
    return any(map(_before_narrowing, values)) and all(
        _before_narrowing(value) or value.constant is not None for value in values
    )


def _before_narrowing(x: Value) -> Value | None:
    return x.producer.input(0) if x.producer and x.producer.meta.get(_MARK) else None


def _widened(patch: Patch, x: Value | None) -> Value | None:
    if x is not None and x.constant is not None:
        return patch.constant(x.constant, np.float32)
    return x and (_before_narrowing(x) or patch.cast(x, np.float32))


def _narrowed(patch: Patch, x: Value, dtype: DType) -> Value:
    if not _is_half(dtype):
        return x
    narrow = patch.cast(x, dtype)
    if narrow is not x:
        patch.added[-1].meta[_MARK] = True
    return narrow
