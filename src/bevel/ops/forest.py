"""`bevel.Forest`: decision trees as tables that can be walked without a branch.

Features become unsigned *keys* of the same order, so every test is `key > threshold`. A feature
whose NaNs go left at some nodes and right at others is two columns, in which NaN is the least key
and the greatest. Column 0 is always the least.

`nodes` holds siblings in pairs: at a node's slot is its column, 2 on its threshold, and 4 on the
slot of its first child, which the second follows. A leaf reads column 0 and is its own first child,
so a walk that has ended stays put, and its threshold is free to hold the leaf's result.
"""

from typing import Any

import numpy as np

from bevel.dims import Dim
from bevel.graph import Array, DType, Node, TensorType, Value, present
from bevel.ops.registry import meaning, rule

COLUMN, THRESHOLD, CHILD, PAIR = 0, 2, 4, 6
COMBINE: dict[str, tuple[Any, float]] = {
    "SUM": (np.add, 0.0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}
"""How the trees' results are joined, and what stands for no result."""


def key_type(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def keys_of(numbers: Array) -> Array:
    """Both zeros have one key, and the infinities leave room beyond theirs."""
    bits = np.where(numbers == 0, 0, numbers).view(key_type(numbers.dtype))
    sign = bits.dtype.type(1 << (8 * bits.itemsize - 1))
    return np.where(bits & sign, ~bits, bits | sign)


def _cost(node: Node) -> Dim:
    x, _, _, trees = present(node.inputs)[:4]
    return x.shape[0] * (0 if trees.constant is None else int(trees.constant[:, 1].sum()))


@rule("bevel.Forest", cost=_cost)
def forest(x: Value, *_: Value, targets: int) -> TensorType:
    return x.type.with_shape((x.shape[0], targets))


@meaning("bevel.Forest")
def forest_meaning(
    x: Array,
    columns: Array,
    nodes: Array,
    trees: Array,
    leaves: Array | None = None,
    *,
    targets: int,
    combine: str,
) -> Array:
    """`columns`, from column 1 on, lists a feature and whether its NaN is the greatest key.

    `trees` lists a root's slot, a depth and a target. A leaf holds the bits of its tree's result
    for that target or, given `leaves`, the row there that has a result for every target.
    """
    features, rows = x[:, columns[:, 0]], np.arange(len(x))
    greatest = np.where(columns[:, 1], np.iinfo(nodes.dtype).max, nodes.dtype.type(0))
    keys = np.where(np.isnan(features), greatest, keys_of(features))
    keys = np.pad(keys, [(0, 0), (1, 0)])
    join, nothing = COMBINE[combine]
    y = np.full((len(x), targets), nothing, x.dtype)
    for root, depth, target in trees.tolist():
        slots = np.full(len(x), root, nodes.dtype)
        for _ in range(depth):
            is_greater = keys[rows, nodes[slots + COLUMN]] > nodes[slots + THRESHOLD]
            slots = nodes[slots + CHILD] + is_greater
        held = nodes[slots + THRESHOLD]
        if leaves is None:
            y[:, target] = join(y[:, target], held.view(x.dtype))
        else:
            y = join(y, leaves[held])
    return y
