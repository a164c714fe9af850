"""Running programs on one thread: the arenas, and each variant bound to the shapes seen so far."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np

from bevel import limits
from bevel.backends import Launch, Memory
from bevel.dims import Sizes
from bevel.errors import BevelError, quoted
from bevel.graph import Array
from bevel.runtime.arena import Arena
from bevel.runtime.loops import HostLoop
from bevel.runtime.program import Program
from bevel.runtime.signature import spec_of
from bevel.runtime.variant import Copy, HostStep, Variant

Pick: TypeAlias = Callable[[Any], tuple[Any, ...]]

_MOST_BINDINGS = 256
_NO_SIZES: Sizes = {}
# Only well-formed arrays are ever bound, so one whose description has been seen needs no check.
_describe = attrgetter("__class__", "shape", "dtype", "flags.num")
_empty = np.empty


def picker(keys: Sequence[Any]) -> Pick:
    """Takes the items with these keys out of a list or dict, always as a tuple."""
    if len(keys) > 1:
        return itemgetter(*keys)
    if keys:
        (key,) = keys
        return lambda items: (items[key],)
    return lambda items: ()


class Binding:
    """A variant at one set of sizes. `read` pairs the inputs that it read with their bytes."""

    def __init__(self, variant: Variant, sizes: Sizes) -> None:
        self.variant = variant
        self.sizes = sizes
        self.read: tuple[tuple[int, bytes], ...] = ()
        self.owns_results = variant.owns_results
        self.results = picker(variant.results)
        shapes = variant.shapes(sizes)
        self.fresh = [
            (shape, dtype) for shape, (_, dtype) in zip(shapes, variant.fresh, strict=False)
        ]
        for (shape, dtype), (name, _) in zip(self.fresh, variant.fresh, strict=True):
            _check_size(name, shape, dtype.itemsize)
        self._resident_shapes = shapes[len(self.fresh) :]
        self.placed = [layout.place(layout.byte_sizes(sizes) or ()) for layout in variant.layouts]
        for _, total in self.placed:
            limits.ARENA_BYTES.check(total, "the size of the arena in bytes")
        self.steps = [
            (
                _copier(step)
                if isinstance(step, Copy)
                else step.compiled.reshape(sizes, self.placed[step.layout][0][step.buffers]),
                picker(step.slots),
            )
            for step in variant.steps
        ]
        self.fixed: list[Any] | None = None

    def settle(self, arenas: Sequence[Arena]) -> list[Any]:
        """Fills the slots that stay the same from run to run, until an arena moves."""
        variant, first = self.variant, self.variant.first_fixed
        fixed = [*(arena.block for arena in arenas), *variant.fixed[len(arenas) :]]
        for resident, shape in zip(variant.residents, self._resident_shapes, strict=True):
            arena, offset = (
                arenas[resident.layout],
                self.placed[resident.layout][0][resident.buffer],
            )
            view = arena.memory.view(arena.block, offset, resident.dtype, shape)
            fixed[resident.slot - first] = view
        if variant.known_slots:
            for slot, array in zip(variant.known_slots, variant.known(self.sizes), strict=True):
                array.flags.writeable = False
                fixed[slot - first] = array
        self.fixed = fixed
        return fixed


class Executor:
    """Nothing stays in an arena from one variant's run to the next, so all of them share it."""

    def __init__(self) -> None:
        self.arenas: dict[int, Arena] = {}
        self._bindings: dict[Hashable, Binding] = {}

    @property
    def arena_bytes(self) -> int:
        return sum(arena.size for arena in self.arenas.values())

    def find(self, program: Program, arrays: Sequence[Any], *outer: Any) -> Binding | None:
        """The binding for arrays like these, if there has been one."""
        try:
            key = (program, outer, *map(_describe, arrays))
        except AttributeError:
            return None
        binding = self._bindings.get(key)
        if binding is not None:
            for index, contents in binding.read:
                if arrays[index].tobytes() != contents:
                    read = tuple([(i, arrays[i].tobytes()) for i, _ in binding.read])
                    return self._bindings.get((key, read))
        return binding

    def bind(self, program: Program, arrays: Sequence[Any], sizes: Sizes = _NO_SIZES) -> Binding:
        outer = tuple([sizes[name] for name in program.inherited])
        binding = self.find(program, arrays, *outer)
        if binding is None:
            binding = Binding(*program.variant_for(list(map(spec_of, arrays)), sizes))
            binding.read = tuple((i, arrays[i].tobytes()) for i in binding.variant.signature.reads)
            if all(isinstance(array, np.ndarray) for array in arrays):
                key = (program, outer, *map(_describe, arrays))
                for name in (key, (key, binding.read)) if binding.read else (key,):
                    self._bindings[name] = binding
                while len(self._bindings) > _MOST_BINDINGS:
                    del self._bindings[next(iter(self._bindings))]
        return binding

    def reserve(self, memory: Memory | None, size: int) -> Arena:
        """The arena in a memory, with at least `size` bytes."""
        arena = self.arenas.get(id(memory))
        if arena is None:
            arena = self.arenas[id(memory)] = Arena(memory)
        if size > arena.size:
            for binding in self._bindings.values():
                binding.fixed = None
            arena.grow(size)
        return arena

    def settle(self, binding: Binding) -> list[Any]:
        pairs = zip(binding.variant.layouts, binding.placed, strict=True)
        return binding.settle([self.reserve(layout.memory, size) for layout, (_, size) in pairs])

    def run(self, binding: Binding, arrays: Sequence[Any]) -> Sequence[Any]:
        """Runs a bound variant and then its tails. A result may be an input, or a constant."""
        while True:
            slots = [*arrays]
            for shape, dtype in binding.fresh:
                slots.append(_empty(shape, dtype))
            slots += binding.fixed or self.settle(binding)
            self.launch(binding, slots)
            if binding.owns_results:
                return binding.results(slots)
            variant = binding.variant
            for step in variant.host_steps:
                self.run_host_step(step, slots, binding.sizes)
            arrays = binding.results(slots)
            if variant.tail is None:
                return arrays
            binding = self.bind(variant.tail, arrays, binding.sizes)

    def run_program(self, program: Program, arrays: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
        return self.run(self.bind(program, arrays, sizes), arrays)

    def launch(self, binding: Binding, slots: list[Any]) -> None:
        for launch, pick in binding.steps:
            launch(pick(slots))

    def run_host_step(self, step: HostStep, slots: list[Any], sizes: Sizes) -> None:
        arguments = [slots[slot] for slot in step.inputs]
        if isinstance(step.function, HostLoop):
            results: Sequence[Any] = step.function.run(self.run_program, arguments, sizes)
        else:
            results = step.function(arguments)
        for slot, result in zip(step.outputs, results, strict=True):
            slots[slot] = well_formed(result)


def well_formed(value: Any) -> Any:
    """A tensor as an aligned, contiguous array in the host's byte order; anything else as it is."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "US":
        return array.astype(object)
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def detached(results: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """The results, with a copy in place of each that shares its memory with anything else."""
    taken = set(map(id, arguments))

    def own(result: Any, shared: bool) -> Any:
        if isinstance(result, list):
            return [own(item, True) for item in result]
        if not isinstance(result, np.ndarray):
            return result
        if shared or result.base is not None or id(result) in taken or not result.flags.writeable:
            return result.copy()
        taken.add(id(result))
        return result

    return [own(result, False) for result in results]


def _copier(step: Copy) -> Launch:
    return partial(_call, step.device.copy_in if step.inward else step.device.copy_out)


def _call(function: Callable[[Any, Array], None], pair: tuple[Any, ...]) -> None:
    function(*pair)


def _check_size(name: str, shape: tuple[int, ...], itemsize: int) -> None:
    if min(shape, default=0) < 0:
        raise BevelError(f"{quoted(name)} would have the shape {shape}")
    # NumPy refuses an empty array too, if its other dims overflow.
    size = math.prod(shape) * itemsize or math.prod(filter(None, shape)) * itemsize >> 24
    if size > limits.ARENA_BYTES.value:
        limits.ARENA_BYTES.check(size, f"the size of {quoted(name)} {shape} in bytes")
