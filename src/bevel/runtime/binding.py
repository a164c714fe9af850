"""A variant at one set of sizes: its shapes, its places in the arenas, and its launches."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bevel import limits
from bevel.dims import Sizes
from bevel.errors import BevelError, quoted
from bevel.graph import Array, DType
from bevel.program.picking import Pick, picker
from bevel.program.variants import Copy, Variant
from bevel.runtime.arena import Arena

Shortcut: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Array] | None]
"""Gives the outputs, or None without running if the feeds are not like those it was made for."""
Segment: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
"""From a variant's arguments to its results."""


class Binding:
    """It belongs to one executor. `read` pairs the inputs that decided it with their bytes.

    `held_bytes` is the memory, outside the arenas, of the tensors that depend only on the sizes.
    `next` has weak references to the bindings that have followed it, in a tail or a further trip.
    """

    def __init__(self, variant: Variant, sizes: Sizes, arrays: Sequence[Any]) -> None:
        self.variant = variant
        self.sizes = sizes
        self.read = tuple([(index, arrays[index].tobytes()) for index in variant.signature.reads])
        self.results = picker(variant.results)
        shapes = variant.shapes(sizes)
        most_bytes = limits.ARENA_BYTES.value
        self.fresh = _checked_types(variant.fresh, shapes, most_bytes)
        self._resident_shapes = shapes[len(self.fresh) :]
        self.placed = [
            arena_map.place(arena_map.byte_sizes(sizes) or ()) for arena_map in variant.arena_maps
        ]
        self.arena_bytes = sum([total for _, total in self.placed])
        if self.arena_bytes > most_bytes:
            limits.ARENA_BYTES.check(self.arena_bytes, "the size of the arena in bytes")
        self.held_bytes = sum([len(contents) for _, contents in self.read])
        self.steps: list[tuple[Callable[[tuple[Any, ...]], None], Pick]] = []
        for step in variant.steps:
            if isinstance(step, Copy):
                launch = partial(
                    _call, step.device.copy_in if step.inward else step.device.copy_out
                )
                self.steps.append((launch, picker(step.slots)))
            else:
                run = step.compiled.reshape(sizes, self.placed[step.arena_map][0][step.buffers])
                self.held_bytes += step.compiled.held_bytes(run)
                self.steps.append((run, picker(step.slots)))
        self.fixed: list[Any] | None = None
        self.has_run = False
        self.next: dict[Hashable, Callable[[], Binding | None]] = {}
        self.shortcut: Shortcut | None = None
        self.segment: Segment | None = None

    def settle(self, arenas: Sequence[Arena]) -> list[Any]:
        """Fills the slots that stay the same from run to run, until an arena moves."""
        variant, first = self.variant, self.variant.first_fixed
        fixed = [*(arena.block for arena in arenas), *variant.fixed[len(arenas) :]]
        for resident, shape in zip(variant.residents, self._resident_shapes, strict=True):
            arena, (offsets, _) = arenas[resident.arena_map], self.placed[resident.arena_map]
            view = arena.memory.view(arena.block, offsets[resident.buffer], resident.dtype, shape)
            fixed[resident.slot - first] = view
        if variant.known_slots:
            for slot, array in zip(variant.known_slots, variant.known(self.sizes), strict=True):
                array.flags.writeable = False
                fixed[slot - first] = array
        self.fixed = fixed
        return fixed

    def unsettle(self) -> None:
        self.fixed = self.shortcut = self.segment = None

    def fresh_arrays(self, targets: Mapping[int, Array]) -> list[Array]:
        """What a run writes to. `targets` offers arrays for the model's outputs, by position."""
        variant, arrays = self.variant, []
        offered = {} if variant.tail else {variant.results[i]: x for i, x in targets.items()}
        for slot, (shape, dtype) in enumerate(self.fresh, len(variant.signature.types)):
            target = offered.get(slot)
            if target is None or target.shape != shape or target.dtype != dtype:
                target = np.empty(shape, dtype)
            arrays.append(target)
        return arrays


def _call(function: Callable[[Any, Array], None], pair: tuple[Any, ...]) -> None:
    function(*pair)


def _checked_types(
    results: Sequence[tuple[str, DType]], shapes: Sequence[tuple[int, ...]], most_bytes: int
) -> list[tuple[tuple[int, ...], DType]]:
    """The shape and type of each result, if all can be made. Any further shapes are left."""
    total, types = 0, []
    for (name, dtype), shape in zip(results, shapes, strict=False):
        types.append((shape, dtype))
        if shape and min(shape) < 0:
            raise BevelError(f"{quoted(name)} would have the shape {shape}")
        # NumPy refuses an empty array too, if its other dims overflow.
        total += (math.prod(shape) or math.prod(filter(None, shape)) >> 24) * dtype.itemsize
        if total > most_bytes:
            what = f"with {quoted(name)} {shape}, the size of the results in bytes"
            limits.ARENA_BYTES.check(total, what)
    return types
