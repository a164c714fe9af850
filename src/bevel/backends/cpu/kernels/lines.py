"""Taking tensors a line at a time: all the positions along one axis, the others held."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.backends.tensor import Tensor, coalesce
from bevel.dims import Dim, product
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer


class Lines(NamedTuple):
    """A kernel's argument. The tensors may differ in length along the axis, and in nothing else."""

    firsts: tuple[Any, ...]
    sizes: Sequence[Any]
    strides: Sequence[Sequence[Any]]

    @staticmethod
    def along(axis: int, *tensors: Tensor) -> "Lines":
        others = [a for a in tensors[0].order if a != axis % tensors[0].rank]
        outer = [tensor.permute(others) for tensor in tensors]
        return Lines(tensors, *coalesce(outer[0].shape, [tensor.strides for tensor in outer]))

    @property
    def items(self) -> Dim:
        return product(self.sizes)

    def each(self, k: Command) -> Iterator[list[Pointer]]:
        """For each item, where its line starts in each tensor."""
        for position in k.positions(self.sizes):
            yield [x + k.dot(position, s) for x, s in zip(self.firsts, self.strides, strict=True)]
