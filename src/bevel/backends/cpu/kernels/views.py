"""Operators that move nothing: their results are views of their inputs."""

from collections.abc import Iterator

import numpy as np

from bevel.backends.cpu.kernels.copying import reshaped
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Dim
from bevel.graph import Array, Node, present
from bevel.ops import movement


@emitter("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def reshape(s: Schedule, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    return reshaped(s, x, node.output.shape)


@emitter("Transpose")
def transpose(s: Schedule, x: Tensor, *, node: Node) -> Tensor:
    return x.permute(movement.permutation(node))


@emitter("Expand")
def expand(s: Schedule, x: Tensor, *_: Tensor, node: Node) -> Tensor:
    return x.broadcast_to(node.output.shape)


@emitter("ConstantOfShape")
def constant_of_shape(s: Schedule, *_: Tensor, node: Node, value: Array | None = None) -> Tensor:
    element = np.zeros((), np.float32) if value is None else value.reshape(())
    return Tensor.of(element).broadcast_to(node.output.shape)


@emitter("Slice")
def slice_(s: Schedule, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    for axis, (start, step, _length) in enumerate(movement.slice_ranges(node)):
        x = x.slice(axis, start, node.output.shape[axis], step)
    return x


@emitter("Split", check=lambda node: "an output has no name" if None in node.outputs else None)
def split(s: Schedule, x: Tensor, *_: Tensor | None, node: Node, axis: int = 0) -> Iterator[Tensor]:
    start: Dim = 0
    for piece in present(node.outputs):
        yield x.slice(axis, start, piece.shape[axis])
        start += piece.shape[axis]
