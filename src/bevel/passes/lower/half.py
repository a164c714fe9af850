"""Computing in float32 what a model computes in float16 or bfloat16.

Each such node gets Casts on both sides. A reader takes its operand from before a Cast that was put
in here, so a run of nodes stays in float32. The model's own Casts still round.
"""

from typing import Any

import numpy as np

from bevel.graph import DType, Node, Value, present
from bevel.ops import protos
from bevel.ops.traits import traits_of
from bevel.passes.lower.registry import LOWERINGS
from bevel.passes.rewrite import Patch, Replacement

NARROWS = "narrows"
# These take no numbers from a half, or only its bits, or put it in a container as it is.
_NO_ARITHMETIC = {
    *("Cast", "CastLike", "BitCast", "EyeLike", "Shape", "Size", "Pack", "Unpack"),
    *("Optional", "OptionalGetElement", "OptionalHasElement"),
    *("SequenceConstruct", "SequenceInsert", "SplitToSequence"),
}


def in_float32(patch: Patch) -> Replacement:
    node = patch.node
    halves = _halves(node)
    if not halves or not all(value.type.is_complete for value in halves):
        return None
    if node.op == "Cast":
        if node.output.type.dtype == halves[0].dtype:
            return halves[0]
        return _before_narrowing(halves[0]) if _widens(node) else None
    if not _takes_wide_forms(node):
        return None
    wide = patch.copy(node, *(_widened(patch, x) if x in halves else x for x in node.inputs))
    return [
        old and new and _narrowed(patch, new, _result_dtype(node, port, old, new))
        for port, (old, new) in enumerate(zip(node.outputs, wide.outputs, strict=True))
    ]


def computes_in_half(node: Node) -> bool:
    return bool(_halves(node)) and _computes(node)


def would_round_early(node: Node) -> bool:
    """Whether folding a node would round what the same node keeps in float32 when it is fed."""
    if node.meta.get(NARROWS):
        return any(_takes_wide_forms(each) or _widens(each) for each in node.output.readers)
    if any(value.constant is None for value in present(node.inputs)):
        return False
    if _widens(node):
        return any(map(_before_narrowing, _halves(node)))
    return bool(_halves(node)) and _takes_wide_forms(node)


def _widens(node: Node) -> bool:
    return node.op == "Cast" and node.attributes.get("to") == protos.dtype_to_code(np.float32)


def _halves(node: Node) -> list[Value]:
    return [v for v in present(node.inputs) if is_half(v.type.dtype) and not v.type.container]


def _takes_wide_forms(node: Node) -> bool:
    return _computes(node) or (traits_of(node.op).moves and _all_have_wide_forms(_halves(node)))


def _result_dtype(node: Node, port: int, old: Value, new: Value) -> DType | None:
    """Where only running gives an output's type, the definition says which input it follows."""
    if old.type.dtype is not None:
        return old.type.dtype
    if new.type.dtype not in (None, np.float32):
        return None
    schema: Any = protos.schema(node.op_type, node.domain, node.version)
    if schema is None:
        return _halves(node)[0].dtype
    group = schema.outputs[min(port, len(schema.outputs) - 1)].type_str
    pairs = zip(schema.inputs, node.inputs, strict=False)
    return next((x.dtype for formal, x in pairs if x and formal.type_str == group), None)


def is_half(dtype: DType | None) -> bool:
    return dtype is not None and dtype.name in ("float16", "bfloat16")


def _computes(node: Node) -> bool:
    traits = traits_of(node.op)
    if node.op in _NO_ARITHMETIC:
        return False
    if traits.cost is not None or node.op in LOWERINGS:
        return True
    is_plain = not (traits.moves or traits.random or node.subgraphs)
    return is_plain and protos.schema(node.op_type, node.domain, node.version) is not None


def _all_have_wide_forms(values: list[Value]) -> bool:
    """Otherwise moving stays narrow: a table is not widened for the sake of a few of its rows."""
    return any(map(_before_narrowing, values)) and all(
        _before_narrowing(value) or value.constant is not None for value in values
    )


def _before_narrowing(x: Value) -> Value | None:
    return x.producer.input(0) if x.producer and x.producer.meta.get(NARROWS) else None


def _widened(patch: Patch, x: Value | None) -> Value | None:
    if x is None:
        return None
    if (wide := _before_narrowing(x)) is not None:
        return wide
    return patch.cast(x, np.float32) if x.constant is None else patch.constant(x.constant, "f")


def _narrowed(patch: Patch, x: Value, dtype: DType | None) -> Value:
    if not is_half(dtype):
        return x
    narrow = patch.cast(x, dtype)
    if narrow is not x:
        patch.added[-1].meta[NARROWS] = True
    return narrow
