"""The attributes of ONNX's three tree operators, read into one form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Array, DType
from bevel.ops.checks import check

# In the order of the numbers that TreeEnsemble gives them.
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
_MODES = {f"BRANCH_{name}": n for n, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])}
_MODES["LEAF"] = LEAF


class Trees(NamedTuple):
    """The first six have an entry for each node, and the last three for each result of a leaf."""

    modes: Array
    features: Array
    values: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: Mapping[int, Array]
    roots: Array
    leaves: Array
    targets: Array
    weights: Array


def numbers(attributes: Mapping[str, Any], name: str, dtype: Any = np.int64) -> Array:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return np.array(given, dtype).ravel()


def _columns(attributes: Mapping[str, Any], count: int, *names: str) -> list[Array]:
    """Lists of integers that are all of one length."""
    found = [numbers(attributes, name) for name in names]
    for name, column in zip(names, found, strict=True):
        check(len(column) == count, f"{name} has {len(column)} entries where it needs {count}")
    return found


def _nan_is_true(attributes: Mapping[str, Any], count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    given = _columns(attributes, count, name)[0] if attributes.get(name) else np.zeros(count)
    return given.astype(bool)


def read_by_ids(attributes: Mapping[str, Any], prefix: str, dtype: DType) -> Trees:
    """The older operators name a node by its tree's id and its own. A tree's first is its root."""
    spelled = attributes.get("nodes_modes", ())
    for mode in set(spelled) - set(_MODES):
        raise BevelError(f"{quoted(mode)} is not a mode of a node")
    modes, count = np.array([_MODES[mode] for mode in spelled], np.int64), len(spelled)
    names = (f"nodes_{name}ids" for name in ("tree", "node", "feature", "truenode", "falsenode"))
    trees, ids, features, if_true, if_false = _columns(attributes, count, *names)
    values = numbers(attributes, "nodes_values", dtype)
    check(len(values) == count > 0, "nodes_values needs an entry for each node")
    weights = numbers(attributes, f"{prefix}_weights", dtype)
    names = (f"{prefix}_{name}ids" for name in ("tree", "node", ""))
    leaf_trees, leaf_ids, targets = _columns(attributes, len(weights), *names)
    order = np.lexsort((ids, trees))
    sorted_names = (trees + 1j * ids)[order]  # NumPy orders complex numbers as it would pairs.

    def place(tree: Array, id: Array) -> Array:
        found = np.searchsorted(sorted_names, tree + 1j * id).clip(max=count - 1)
        for n in np.flatnonzero(sorted_names[found] != tree + 1j * id)[:1]:
            raise BevelError(f"tree {tree[n]} has no node {id[n]}")
        places: Array = order[found]
        return places

    children = (place(trees, np.where(modes == LEAF, ids, side)) for side in (if_true, if_false))
    roots = np.sort(np.unique(trees, return_index=True)[1])
    leaves = place(leaf_trees, leaf_ids)
    results = (column[modes[leaves] == LEAF] for column in (leaves, targets, weights))
    nan_is_true = _nan_is_true(attributes, count)
    return Trees._make((modes, features, values, *children, nan_is_true, {}, roots, *results))


def read_by_places(attributes: Mapping[str, Any], dtype: DType) -> Trees:
    """TreeEnsemble lists branches and leaves apart. Here the leaves follow the branches."""
    values, weights = (numbers(attributes, n, dtype) for n in ("nodes_splits", "leaf_weights"))
    count = len(values)
    modes, features = _columns(attributes, count, "nodes_modes", "nodes_featureids")
    check(bool(((modes >= 0) & (modes <= MEMBER)).all()), "a node has a mode that is not defined")
    children = []
    for side in ("true", "false"):
        ids, is_leaf = _columns(attributes, count, f"nodes_{side}nodeids", f"nodes_{side}leafs")
        fits = (ids >= 0) & (ids < np.where(is_leaf, len(weights), count))
        check(bool(fits.all()), f"nodes_{side}nodeids names a node that is not there")
        children.append(ids + count * (is_leaf != 0))
    roots = numbers(attributes, "tree_roots")
    check(len(roots) > 0 and 0 <= roots.min() <= roots.max() < count, "a root is not a node")
    listed = numbers(attributes, "membership_values", dtype)
    sets = [s[~np.isnan(s)] for s in np.split(listed, np.flatnonzero(np.isnan(listed)))]
    asking = np.flatnonzero(modes == MEMBER).tolist()
    check(len(sets) >= len(asking), "membership_values has too few sets")
    rest = (features, values, *children, _nan_is_true(attributes, count))
    return Trees._make(
        (
            np.pad(modes, (0, len(weights)), constant_values=LEAF),
            *(np.pad(column, (0, len(weights))) for column in rest),
            dict(zip(asking, sets, strict=False)),
            roots,
            count + np.arange(len(weights)),
            *_columns(attributes, len(weights), "leaf_targetids"),
            weights,
        )
    )
