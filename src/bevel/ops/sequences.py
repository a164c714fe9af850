"""Sequences of tensors, as lists. Only running gives their lengths, so they have no rules."""

import numpy as np

from bevel.graph import Array
from bevel.ops.checks import axis_of, check
from bevel.ops.registry import meaning


def _place(position: Array, length: int, last: int) -> int:
    place = int(position.item())
    check(-length <= place <= last, f"position {place} is out of range for {length} tensor(s)")
    return place


@meaning("SequenceInsert")
def _insert(sequence: list[Array], x: Array, position: Array | None = None) -> list[list[Array]]:
    length = len(sequence)
    place = length if position is None else _place(position, length, length)
    return [[*sequence[:place], x, *sequence[place:]]]


@meaning("SequenceAt")
def _at(sequence: list[Array], position: Array) -> Array:
    return sequence[_place(position, len(sequence), len(sequence) - 1)]


@meaning("SplitToSequence")
def _split(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[list[Array]]:
    """PyTorch writes `unbind` with a split of 1, and counts on `keepdims` as ONNX Runtime does."""
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if split is None or split.ndim == 0:
        size = 1 if split is None else int(split)
        check(size > 0, f"split is {size}, but must be positive")
        if size == 1 and not keepdims:
            return [[x.take([index], axis).squeeze(axis) for index in range(length)]]
        ends = np.arange(0, length, size) + size
    else:
        fits = bool((split >= 0).all() and split.sum() == length)
        check(fits, f"split sizes {split.tolist()} do not add up to {length}")
        ends = split.cumsum()
    return [np.split(x, ends, axis)[:-1]]


@meaning("SequenceEmpty")
def _empty() -> list[list[Array]]:
    return [[]]


@meaning("SequenceLength")
def _length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@meaning("ConcatFromSequence")
def _concat(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)
