"""DFT and STFT. The last axis holds a real part, and perhaps an imaginary one."""

from typing import Any

import numpy as np

from bevel.dims import Dim, Facts, less_equal
from bevel.graph import Array, Node, TensorType, Value, present
from bevel.ops.checks import (
    MOST_AXES,
    axis_of,
    check,
    check_rank,
    check_shape,
    replaced,
    single,
)
from bevel.ops.registry import meaning, rule


def _parts(x: Value) -> int:
    parts: int = x.graph.facts.concrete(x.shape[-1])
    check(parts in (1, 2), f"the last axis has size {parts}, but must have size 1 or 2")
    return parts


def _positive(facts: Facts, size: Dim, what: str) -> Dim:
    facts.require(less_equal(1, size), what + " is {}, but must be positive", size)
    return size


def dft_extent(node: Node) -> tuple[int, Dim]:
    """The axis of a DFT, and the length of the signal along it once that is cut or padded."""
    x, facts, attributes = present(node.inputs)[0], node.graph.facts, node.attributes
    given = node.input(2)
    default = attributes.get("axis", 1 if node.version < 20 else -2)
    axis = axis_of(facts.concrete(single(given)) if given else default, x.rank)
    check(axis < x.rank - 1, "the last axis holds the parts of a number, and is not transformed")
    is_half = attributes.get("inverse") and attributes.get("onesided")
    whole = 2 * (x.shape[axis] - 1) if is_half else x.shape[axis]
    length = node.input(1)
    return axis, _positive(facts, single(length) if length else whole, "the length")


@rule("DFT")
def dft(x: Value, *_: Value | None, node: Node, inverse: int = 0, onesided: int = 0) -> TensorType:
    check_rank(x, 2, MOST_AXES)
    parts, (axis, length) = _parts(x), dft_extent(node)
    check(
        not onesided or parts == 1 + bool(inverse),
        "a one-sided transform takes real numbers, and its inverse complex ones",
    )
    count = length // 2 + 1 if onesided and not inverse else length
    shape = replaced(x.shape, axis, count)
    return x.type.with_shape((*shape[:-1], 1 if onesided and inverse else 2))


def stft_frame(node: Node) -> tuple[Dim, Dim]:
    """The length of an STFT's frames, and the step between them."""
    signal, step = present(node.inputs)[:2]
    window, given, facts = node.input(2), node.input(3), node.graph.facts
    length = single(given) if given else window.size if window else signal.shape[1]
    return _positive(facts, length, "the frame length"), _positive(facts, single(step), "the step")


@rule("STFT")
def stft(x: Value, *_: Value | None, node: Node, facts: Facts, onesided: int = 1) -> TensorType:
    """PyTorch leaves out the last axis of a real signal, and ONNX Runtime accepts that."""
    check_rank(x, 2, 3)
    if x.rank == 3:
        _parts(x)
    length, step = stft_frame(node)
    check_shape(node.input(2), length)
    complaint = "a signal of {} samples is shorter than a frame of {}"
    facts.require(less_equal(length, x.shape[1]), complaint, x.shape[1], length)
    frames = (x.shape[1] - length) // step + 1
    return x.type.with_shape((x.shape[0], frames, length // 2 + 1 if onesided else length, 2))


@meaning("STFT")
def _stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Any:
    signal = np.atleast_3d(x).astype(np.float64)
    signal = signal @ np.array([1, 1j])[: signal.shape[2]]
    if window is None:
        window = np.ones(x.shape[1] if frame_length is None else frame_length.item())
    frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), axis=1)
    spectra = np.fft.fft(frames[:, :: step.item()] * window.astype(np.float64))
    spectra = spectra[..., : len(window) // 2 + 1] if onesided else spectra
    return np.stack([spectra.real, spectra.imag], axis=-1).astype(x.dtype)
