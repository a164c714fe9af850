"""Sequences of tensors, as lists. Only running gives their lengths, so they have no rules."""

from collections.abc import Iterable

import numpy as np

from bevel.graph import Array
from bevel.limits import ARENA_BYTES
from bevel.ops.checks import axis_of, check
from bevel.ops.registry import meaning

# What an array takes beside its elements.
_ITEM_BYTES = 128


class _Measured(list[Array]):
    """A sequence that knows its size, so that a loop which adds to it need not count again."""

    nbytes: int


def _size_of(sequence: list[Array]) -> int:
    if isinstance(sequence, _Measured):
        return sequence.nbytes
    return sum(item.nbytes + _ITEM_BYTES for item in sequence)


def _within_limit(items: Iterable[Array], size: int) -> list[list[Array]]:
    """The size is checked before `items` are made. An array counts each time that it appears."""
    ARENA_BYTES.check(size, "the size of its sequence in bytes")
    sequence = _Measured(items)
    sequence.nbytes = size
    return [sequence]


def _place(position: Array, length: int, last: int) -> int:
    place = int(position.item())
    check(-length <= place <= last, f"position {place} is out of range for {length} tensor(s)")
    return place


@meaning("SequenceInsert")
def _insert(sequence: list[Array], x: Array, position: Array | None = None) -> list[list[Array]]:
    length = len(sequence)
    place = length if position is None else _place(position, length, length)
    (longer,) = _within_limit(sequence, _size_of(sequence) + _size_of([x]))
    longer.insert(place, x)
    return [longer]


@meaning("SequenceErase")
def _erase(sequence: list[Array], position: Array | None = None) -> list[list[Array]]:
    length = len(sequence)
    place = _place(np.array(-1) if position is None else position, length, length - 1) % length
    size = _size_of(sequence) - _size_of([sequence[place]])
    return _within_limit(sequence[:place] + sequence[place + 1 :], size)


@meaning("SequenceConstruct")
def _construct(*items: Array) -> list[list[Array]]:
    return _within_limit(items, _size_of(list(items)))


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
        total = x.nbytes + -(-length // size) * _ITEM_BYTES
        ARENA_BYTES.check(total, "the size of its sequence in bytes")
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
    ARENA_BYTES.check(sum(item.nbytes for item in sequence), "the size of its result in bytes")
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)
