"""Running programs on one thread: the arenas, and each variant bound to the shapes seen so far."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeAlias
from weakref import WeakSet, ref

import numpy as np

from bevel.backends import Memory
from bevel.dims import Sizes
from bevel.graph import Array
from bevel.program.arrays import is_well_formed, well_formed
from bevel.program.signature import spec_of
from bevel.program.variants import Copy, HostLoop, HostStep, Program
from bevel.runtime.arena import Arena
from bevel.runtime.binding import Binding, Shortcut
from bevel.runtime.loops import RunTrip, run_loop
from bevel.runtime.shortcut import has_loops, make_segment, make_shortcut, no_shortcut

OUT_OF_MEMORY = "there is not enough memory to run this feed"

_Key: TypeAlias = tuple[Any, ...]
"""It starts with a weak reference to a program, so that one which is evicted can be freed."""

_MOST_BINDINGS = 256
_MOST_HEAVY_BINDINGS = 8
_MOST_LINKS = 32
# A loop whose state grows meets the same many shapes in every run. Their bindings get this much
# more room, and each takes about so much, and so much more for each kernel.
_LOOP_ROOM_BYTES, _BINDING_BYTES, _KERNEL_BYTES = 16 << 20, 4096, 256
_MOST_HELD_BYTES = 32 << 20
# A large arena is given back once this many runs in a row have each left most of it unused.
_LARGE_ARENA_BYTES = 64 << 20
_REVIEW_RUNS = 32

# Only well-formed arrays are ever bound, so one whose description has been seen needs no check.
_describe = attrgetter("__class__", "shape", "dtype", "flags.num")


def _described(value: Any) -> Hashable:
    """Of what a program has made. Any sequence is like any other."""
    return type(value) is np.ndarray and (value.shape, value.dtype)


class Executor:
    """Nothing stays in an arena from one variant's run to the next, so all of them share it."""

    def __init__(self) -> None:
        self.arena_bytes = 0
        self.shortcut: Shortcut = no_shortcut
        self._arenas: dict[int, Arena] = {}
        self._bindings: dict[_Key, Binding] = {}
        self._settled: WeakSet[Binding] = WeakSet()
        self._held_bytes = 0
        self._most_bindings = _MOST_BINDINGS
        self._loop_room = _LOOP_ROOM_BYTES
        self._large_runs = 0
        self._compiled_count = 0

    def find(self, program: Program, arrays: Sequence[Any], *outer: Any) -> Binding | None:
        """The binding for arrays that a variant takes as they are. It compiles nothing.

        `outer` has the values of the symbols that the program inherits.
        """
        try:
            key = (ref(program), outer, *map(_describe, arrays))
        except AttributeError:
            return None
        binding = self._remembered(key, arrays)
        if binding is None and all(map(is_well_formed, arrays)):
            inherited = dict(zip(program.inherited, outer, strict=True)) if outer else {}
            if match := program.first_match(list(map(spec_of, arrays)), inherited):
                binding = Binding(*match, arrays)
                self._remember(key, binding, program)
        return binding

    def bind(self, program: Program, arrays: Sequence[Any], sizes: Sizes) -> Binding:
        """As `find`, but it compiles what is missing, and takes sequences and optionals too."""
        outer = [sizes[name] for name in program.inherited]
        if binding := self.find(program, arrays, *outer):
            return binding
        inherited = dict(zip(program.inherited, outer, strict=True))
        match = program.variant_for(list(map(spec_of, arrays)), inherited)
        return self.find(program, arrays, *outer) or Binding(*match, arrays)

    def reserve(self, memory: Memory | None, size: int) -> Arena:
        """The arena in a memory, with at least `size` bytes."""
        arena = self._arenas.get(id(memory))
        if arena is None:
            arena = self._arenas[id(memory)] = Arena(memory)
        if size > arena.size:
            self._unsettle()
            arena.grow(size)
            self.arena_bytes = sum(each.size for each in self._arenas.values())
        return arena

    def slots(
        self, binding: Binding, arrays: Sequence[Any], targets: Mapping[int, Array] | None = None
    ) -> list[Any]:
        """All that one run of a binding reads and writes."""
        slots = [*arrays]
        if targets:
            slots += binding.fresh_arrays(targets)
        else:
            for shape, dtype in binding.fresh:
                slots.append(np.empty(shape, dtype))
        if binding.fixed is None:
            pairs = zip(binding.variant.arena_maps, binding.placed, strict=True)
            arenas = [self.reserve(arena_map.memory, size) for arena_map, (_, size) in pairs]
            self._settled.add(binding)
            return slots + binding.settle(arenas)
        return slots + binding.fixed

    def run(
        self, binding: Binding, arrays: Sequence[Any], targets: Mapping[int, Array] | None = None
    ) -> Sequence[Any]:
        """Runs a bound variant and then its tails. A result may be an input, or a constant."""
        while True:
            arrays, tail = self._run_variant(binding, arrays, targets), binding.variant.tail
            if tail is None:
                return arrays
            binding = self._following(binding, (), tail, arrays, binding.sizes)

    def _run_variant(
        self, binding: Binding, arrays: Sequence[Any], targets: Mapping[int, Array] | None = None
    ) -> Sequence[Any]:
        slots = self.slots(binding, arrays, targets)
        self.launch(binding, slots)
        for step in binding.variant.host_steps:
            self.run_host_step(step, slots, binding.sizes)
        return binding.results(slots)

    def run_segment(self, binding: Binding, arrays: Sequence[Any]) -> Sequence[Any]:
        """A part of a trip. One that recurs gets straight-line code."""
        results = self._run_variant(binding, arrays)
        if not binding.has_run:
            self._make_room(binding)
        elif binding.fixed is not None and not has_loops(binding.variant):
            binding.segment = make_segment(binding)
        return results

    def run_program(self, program: Program, arrays: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
        return self.run(self.bind(program, arrays, sizes), arrays)

    def _following(
        self, before: Binding, key: Hashable, program: Program, arrays: Sequence[Any], sizes: Sizes
    ) -> Binding:
        """As `_bind_inner`, for arrays whose shapes `before` and `key` tell between them."""
        link = before.next.get(key)
        if link is not None and (binding := link()) is not None:
            for index, contents in binding.read:
                if arrays[index].tobytes() != contents:
                    break
            else:
                return binding
        binding = self._bind_inner(program, arrays, sizes)
        if not before.variant.host_steps:
            if len(before.next) >= _MOST_LINKS:
                before.next.clear()
            before.next[key] = ref(binding)
        return binding

    def _trips(self, loop: HostLoop, sizes: Sizes) -> RunTrip:
        """The first trip's binding stands for the captures, which no later trip changes."""
        first: Hashable = None
        before: Binding | None = None
        body, items = loop.body, len(loop.itemized)

        def run_trip(arrays: Sequence[Any]) -> Sequence[Any]:
            nonlocal first, before
            if before is None:
                first = ref(binding := self._bind_inner(body, arrays, sizes))
            else:
                key = (first, *map(_described, arrays[-items:])) if items else first
                binding = self._following(before, key, body, arrays, sizes)
            while True:
                segment, tail = binding.segment, binding.variant.tail
                arrays = segment(arrays) if segment else self.run_segment(binding, arrays)
                if tail is None:
                    before = binding
                    return arrays
                binding = self._following(binding, (), tail, arrays, binding.sizes)

        return run_trip

    def _make_room(self, binding: Binding) -> None:
        if self._loop_room > 0:
            steps = (step for step in binding.variant.steps if not isinstance(step, Copy))
            kernels = sum(len(step.compiled.kernels) for step in steps)
            self._loop_room -= _BINDING_BYTES + kernels * _KERNEL_BYTES
            self._most_bindings += 1
        binding.has_run = True

    def launch(self, binding: Binding, slots: list[Any]) -> None:
        for launch, pick in binding.steps:
            launch(pick(slots))

    def run_host_step(self, step: HostStep, slots: list[Any], sizes: Sizes) -> None:
        arguments = [slots[slot] for slot in step.inputs]
        results: Sequence[Any]
        if isinstance(step.function, HostLoop):
            results = run_loop(step.function, self._trips(step.function, sizes), arguments, sizes)
        else:
            results = step.function(arguments)
        for slot, result in zip(step.outputs, results, strict=True):
            slots[slot] = well_formed(result)

    def learn(
        self, binding: Binding, inputs: Sequence[str], arrays: Sequence[Any], outputs: Sequence[str]
    ) -> None:
        """After a run for the model's own outputs: makes a shortcut for shapes that recur."""
        is_repeated, binding.has_run = binding.has_run, True
        is_alone = binding.variant.tail is None and not has_loops(binding.variant)
        if is_repeated and is_alone and self.arena_bytes < _LARGE_ARENA_BYTES:
            binding.shortcut = binding.shortcut or make_shortcut(binding, inputs, arrays, outputs)
            self.shortcut = binding.shortcut

    def review_arenas(self) -> None:
        """After any run: gives back a large arena that recent runs have had little use for."""
        if self.arena_bytes < _LARGE_ARENA_BYTES:
            return
        self._large_runs += 1
        if self._large_runs % _REVIEW_RUNS == 0:
            # Only those that have run since the last review are settled.
            used = [binding.arena_bytes for binding in self._settled]
            self._unsettle()
            if 4 * max(used, default=0) < self.arena_bytes:
                self._arenas, self.arena_bytes = {}, 0

    def _bind_inner(self, program: Program, arrays: Sequence[Any], sizes: Sizes) -> Binding:
        """As `bind`, for values that a program has made."""
        outer = tuple([sizes[name] for name in program.inherited])
        key = (ref(program), outer, *map(_described, arrays))
        binding = self._remembered(key, arrays)
        if binding is None:
            inherited = dict(zip(program.inherited, outer, strict=True))
            binding = Binding(*program.variant_for(list(map(spec_of, arrays)), inherited), arrays)
            self._remember(key, binding, program)
        return binding

    def _remembered(self, key: _Key, arrays: Sequence[Any]) -> Binding | None:
        binding = self._bindings.get(key)
        if binding is not None:
            for index, contents in binding.read:
                if arrays[index].tobytes() != contents:
                    read = tuple([(i, arrays[i].tobytes()) for i, _ in binding.read])
                    return self._bindings.get((*key, read))
        return binding

    def _unsettle(self) -> None:
        self.shortcut = no_shortcut
        for binding in self._settled:
            binding.unsettle()
        self._settled.clear()

    def _remember(self, plain: _Key, binding: Binding, program: Program) -> None:
        self._forget_evicted(program.context.compiled_count)
        bindings, keys = (
            self._bindings,
            [plain, (*plain, binding.read)] if binding.read else [plain],
        )
        for key in keys:
            self._forget(key)
        while len(bindings) >= (
            self._most_bindings if self._held_bytes <= _MOST_HELD_BYTES else _MOST_HEAVY_BINDINGS
        ):
            self._forget(next(iter(bindings)))
        for key in keys:
            bindings[key] = binding
            self._held_bytes += binding.held_bytes

    def _forget_evicted(self, compiled_count: int) -> None:
        """A program is evicted only to make room for one that gets compiled."""
        if compiled_count != self._compiled_count:
            self._compiled_count = compiled_count
            for key in list(self._bindings):
                if key[0]() is None:
                    self._forget(key)

    def _forget(self, key: _Key) -> None:
        if (binding := self._bindings.pop(key, None)) is not None:
            self._held_bytes -= binding.held_bytes
