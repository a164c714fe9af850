"""Backends for tests: they compute with NumPy, in memories that the host cannot read."""

from dataclasses import dataclass

import numpy as np

from bevel.backends import Compiled
from bevel.backends.reference.interpreter import Interpreted


@dataclass
class Sealed:
    memory: object
    array: np.ndarray


class SealedMemory:
    alignment = 16

    def __init__(self, name):
        self.name, self.copies, self.allocated = name, 0, 0

    def allocate(self, size):
        self.allocated = size
        return Sealed(self, np.full(size, 0xFF, np.uint8))

    def view(self, block, offset, dtype, shape):
        return Sealed(self, np.ndarray(shape, dtype, self.open(block), offset))

    def copy_in(self, source, target):
        self.copies += 1
        np.copyto(self.open(target), source, casting="no")

    def copy_out(self, source, target):
        self.copies += 1
        np.copyto(target, self.open(source), casting="no")

    def open(self, tensor):
        assert tensor.memory is self
        return tensor.array


class Device:
    """It takes every operator but those in `lacking`. With no memory, it is on the host."""

    def __init__(self, name, memory=None, lacking=()):
        self.name, self.memory, self.lacking = name, memory, lacking

    def declines(self, node):
        return f"it lacks {node.op}" if node.op in self.lacking else None

    def compile(self, partition):
        return _Program(Interpreted(partition), self.memory)


class _Program(Compiled):
    def __init__(self, inner, memory):
        self.inner, self.memory = inner, memory
        self.kernels = inner.kernels

    def reshape(self, sizes, offsets):
        launch = self.inner.reshape(sizes, offsets)
        if self.memory is None:
            return launch
        return lambda tensors: launch(tuple(map(self.memory.open, tensors)))
