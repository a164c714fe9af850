"""Trees as the tables that `bevel.Forest` walks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bevel.graph import Array
from bevel.limits import FOLDED_BYTES
from bevel.ops.checks import check
from bevel.ops.forest import CHILD, COLUMN, COMBINE, PAIR, THRESHOLD, keys_of
from bevel.passes.lower.classical.tree_reading import GT, GTE, LEAF, LEQ, LT, NEQ, Trees


class _Splits(NamedTuple):
    """For each node: it goes to `high` if the key of its feature is above the threshold.

    `columns` is twice the feature, and one more if NaN goes high; a leaf's is -1.
    """

    columns: Array
    thresholds: Array
    low: Array
    high: Array


def forest_tables(trees: Trees, target_count: int, combine: str) -> list[Array]:
    """The constant inputs of a `bevel.Forest`."""
    targets = trees.targets
    check(bool(((targets >= 0) & (targets < target_count)).all()), "a leaf's target is not there")
    check(bool((trees.features[trees.modes != LEAF] >= 0).all()), "a feature's id is negative")
    splits = _as_splits(trees)
    levels = _levels(splits)
    (depths, tree_targets), roots = _summaries(splits, levels, trees), trees.roots
    is_leaf, held = splits.columns < 0, splits.thresholds.copy()
    is_dense = bool((tree_targets[roots] < 0).any())
    rows = np.cumsum(is_leaf) - 1
    shape = (int(is_leaf.sum()), target_count if is_dense else 1)
    FOLDED_BYTES.check(shape[0] * shape[1] * held.itemsize, "the size of its leaves")
    join, nothing = COMBINE[combine]
    results = np.full(shape, nothing, trees.weights.dtype)
    join.at(results, (rows[trees.leaves], targets * is_dense), trees.weights)
    held[is_leaf] = rows[is_leaf] if is_dense else results[:, 0].view(held.dtype)

    # Each branch owns the pair of its children. The roots fill the pairs after those.
    seated = np.stack([splits.low[~is_leaf], splits.high[~is_leaf]], axis=1).ravel()
    first_root = len(seated)
    seated = np.concatenate([seated, roots, roots[: len(roots) % 2]])
    slots = np.arange(len(seated)) // 2 * PAIR + np.arange(len(seated)) % 2
    used, columns = np.unique(np.append(splits.columns, -1), return_inverse=True)
    nodes = np.zeros(len(seated) // 2 * PAIR, held.dtype)
    nodes[slots + COLUMN], nodes[slots + THRESHOLD] = columns[seated], held[seated]
    nodes[slots + CHILD] = np.where(
        is_leaf[seated], slots, (np.cumsum(~is_leaf) - 1)[seated] * PAIR
    )
    listed = (slots[first_root:][: len(roots)], depths[roots], tree_targets[roots].clip(min=0))
    tables = [np.stack(np.divmod(used[1:], 2), axis=1), nodes, np.stack(listed, axis=1)]
    return [*tables, results] if is_dense else tables


def _as_splits(trees: Trees) -> _Splits:
    """A comparison is one split. A test for a set of values is a search among their keys."""
    modes, keys = trees.modes, keys_of(trees.values)
    true_is_high = np.isin(modes, (GT, GTE))
    thresholds = keys - np.isin(modes, (LT, GTE)).astype(keys.dtype)
    never = np.where(true_is_high, np.iinfo(keys.dtype).max - 1, keys.dtype.type(0))
    splits = _Splits(
        np.where(modes == LEAF, -1, 2 * trees.features + (trees.nan_is_true == true_is_high)),
        np.where(np.isnan(trees.values), never, thresholds),
        np.where(true_is_high, trees.if_false, trees.if_true),
        np.where(true_is_high, trees.if_true, trees.if_false),
    )
    added: list[tuple[int, int, int, int]] = []

    def search(column: int, steps: Sequence[tuple[int, int]]) -> tuple[int, int, int, int]:
        """`steps` has the least key of each range, in order, and the node that it leads to."""
        middle, sides = len(steps) // 2, []
        for half in (steps[:middle], steps[middle:]):
            if len(half) > 1:
                added.append(search(column, half))
            sides.append(len(modes) + len(added) - 1 if len(half) > 1 else half[0][1])
        return column, steps[middle][0] - 1, sides[0], sides[1]

    for node in np.flatnonzero(~np.isin(modes, (LEQ, LT, GTE, GT, LEAF))).tolist():
        split = search(2 * int(trees.features[node]), _ranges(trees, node))
        for column, entry in zip(splits, split, strict=True):
            column[node] = entry
    more = zip(*added, strict=True) if added else [()] * 4
    return _Splits._make(
        np.concatenate([old, np.array(new, old.dtype)])
        for old, new in zip(splits, more, strict=True)
    )


def _ranges(trees: Trees, node: int) -> list[tuple[int, int]]:
    """The ranges of keys that a test for equality tells apart. NaN is the least key."""
    inside, outside = int(trees.if_true[node]), int(trees.if_false[node])
    nan = inside if trees.nan_is_true[node] or trees.modes[node] == NEQ else outside
    if trees.modes[node] == NEQ:
        inside, outside = outside, inside
    values = trees.members.get(node, trees.values[node : node + 1])
    starts = {0: nan, 1: outside}
    for key in np.unique(keys_of(values[~np.isnan(values)])).tolist():
        starts |= {key: inside, key + 1: outside}
    steps = list(starts.items())
    changes = [b for a, b in pairwise(steps) if a[1] != b[1]]
    return [steps[0], *(changes or steps[1:2])]


def _levels(splits: _Splits) -> list[Array]:
    """The branches in groups, each after all that lead to it. Trees may share nodes."""
    is_branch = splits.columns >= 0
    children = np.concatenate([splits.low[is_branch], splits.high[is_branch]])
    waiting = np.bincount(children, minlength=len(is_branch))
    levels = [np.flatnonzero(is_branch & (waiting == 0))]
    while len(last := levels[-1]):
        reached = np.concatenate([splits.low[last], splits.high[last]])
        np.subtract.at(waiting, reached, 1)
        levels.append(np.unique(reached[is_branch[reached] & (waiting[reached] == 0)]))
    check(not waiting.any(), "its nodes form a cycle")
    return levels


def _summaries(splits: _Splits, levels: Sequence[Array], trees: Trees) -> tuple[Array, Array]:
    """For each node, the most steps to a leaf, and the target of all its leaves, or -1."""
    count = len(splits.columns)
    depths, greatest = np.zeros(count, np.int64), np.zeros(count, np.int64)
    least = np.full(count, np.iinfo(np.int64).max)
    np.minimum.at(least, trees.leaves, trees.targets)
    np.maximum.at(greatest, trees.leaves, trees.targets)
    for level in reversed(levels):
        low, high = splits.low[level], splits.high[level]
        depths[level] = 1 + np.maximum(depths[low], depths[high])
        least[level] = np.minimum(least[low], least[high])
        greatest[level] = np.maximum(greatest[low], greatest[high])
    return depths, np.where(least < greatest, -1, greatest)
