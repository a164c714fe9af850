"""What a session's Python does to run a variant, written out as steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np

from bevel.backends.cpu.schedule import ANY_THREADS
from bevel.backends.cpu.table import CommandTable, Relocations
from bevel.backends.known import KnownValues
from bevel.dims import Dim, Expr, equal, less_equal, product, symbol, symbols_of
from bevel.errors import printable, quoted
from bevel.export import handle
from bevel.export.arena import aligned, place
from bevel.export.data import NUMBER, Data
from bevel.export.guards import worded
from bevel.export.steps import Operation, Phase, Register, Steps
from bevel.export.variants import Compilation
from bevel.graph import DType, TensorType
from bevel.jit import bundle, commands
from bevel.jit.code import Code
from bevel.jit.values import I64, I128
from bevel.program.variants import Partition, Variant
from bevel.system.draws import Draws

_WORD = I64.itemsize
_LINE_WORDS = 16


class Image:
    """An exported model but for its C functions: its data, its kernels, and its handle's words.

    `records` is where the variants' records are in the data, and `needs` has each variant's bytes
    of state and of arena.
    """

    def __init__(self, compiled: Compilation) -> None:
        self.compiled = compiled
        self.data = Data()
        self.functions: dict[Code, int] = {}
        self.operations: dict[Operation, int] = {}
        self.word_count = handle.DIMS
        self._counters: dict[Draws, int] = {}
        self.dims = {n: self.reserve(len(t.shape or ()), 1) for n, t in compiled.inputs.items()}
        self.variables = {
            name: self.reserve(-(-variable.first.nbytes // _WORD))
            for name, variable in compiled.variables.items()
        }
        ranks = [len(t.shape or ()) for n in compiled.outputs for t in compiled.output_types(n)]
        self.output_words = handle.SHAPE + max(ranks, default=0)
        bindings = [_Binding(self, variant) for variant in compiled.variants]
        self.needs = [(binding.state_bytes, binding.arena_bytes) for binding in bindings]
        self.records = self.data.array(np.array([each.record() for each in bindings], np.int64))

    def reserve(self, count: int, alignment: int = _LINE_WORDS) -> int:
        """The first of some new words of the handle."""
        start = self.word_count + -self.word_count % alignment
        self.word_count = start + count
        return start

    def counter(self, draws: Draws) -> int:
        """The word of the handle in which a seeded node counts its runs."""
        if draws not in self._counters:
            self._counters[draws] = self.reserve(1)
        return self._counters[draws]

    def function(self, code: Code) -> int:
        """The word of the directory that has its address."""
        return self.functions.setdefault(code, bundle.FIRST_FUNCTION + len(self.functions))


class _Binding:
    """A variant's state holds what depends only on shapes. Its arena ends with its outputs."""

    def __init__(self, image: Image, variant: Variant) -> None:
        self._image, self._variant = image, variant
        s = self._steps = Steps(image.operations)
        output_count = len(image.compiled.outputs)
        self._region = image.reserve(handle.OUTPUTS + output_count * image.output_words)
        self._directory = s.word(handle.DIRECTORY, Phase.CREATE)
        self._data = s.load(self._directory, bundle.DATA * _WORD, Phase.CREATE)
        self._state = s.word(self._region + handle.STATE, Phase.PLACE)
        self._arena = s.word(handle.ARENA, Phase.PLACE)
        self._complaints: list[int] = []
        self._slots = dict(enumerate(map(self._input, image.compiled.entry.inputs)))
        self._bind_symbols()
        self._check_shapes()
        self.state_bytes: Dim = 0
        offsets, self.arena_bytes = place(variant.arena_maps[0].buffers)
        self._fill_slots()
        self._context = image.reserve(commands.FIRST_TENSOR)
        if variant.steps:
            (partition,) = variant.steps
            assert isinstance(partition, Partition) and isinstance(partition.compiled, CommandTable)
            self._bind_table(partition.compiled, partition.slots, offsets)
        self._deliver()
        s.set_word(self._region + handle.STATE_BYTES, self.state_bytes)
        s.set_word(self._region + handle.ARENA_BYTES, self.arena_bytes)

    def record(self) -> list[int]:
        image, signature = self._image, self._variant.signature
        registers = image.reserve(self._steps.register_count * I128.itemsize // _WORD)
        elements = {name for names in signature.reads.values() for name in names}
        is_certain = elements.isdisjoint(symbols_of(signature.guards))
        complaints = image.data.array(np.array(self._complaints, np.int64))
        words = [self._region, self._context, registers, is_certain, complaints]
        for steps, first_register in self._steps.encoded():
            words += [image.data.array(steps), len(steps), first_register]
        return words

    def _input(self, name: str) -> Register:
        """Its address."""
        s, compiled = self._steps, self._image.compiled
        if name in compiled.variables:
            first, address = compiled.variables[name].first, self._variable(name)
            s.copy(address, self._constant(first, ("variable", name)), first.nbytes, Phase.CREATE)
            return address
        inputs = s.word(handle.INPUTS, Phase.INVOKE)
        return s.load(inputs, list(compiled.inputs).index(name) * _WORD, Phase.INVOKE)

    def _variable(self, name: str) -> Register:
        return self._steps.add(self._steps.handle, self._image.variables[name] * _WORD)

    def _constant(self, array: Any, key: Any = None) -> Register:
        return self._steps.add(self._data, self._image.data.array(array, key))

    def _given(self, name: str, axis: int) -> Dim:
        """A dim of an input, as the caller has it."""
        if name in self._image.variables:
            return int(self._image.compiled.variables[name].first.shape[axis])
        # No model's symbol has these bounds, so none is taken for this one.
        dim = symbol(f"{name}[{axis}]", -(1 << 64))
        self._steps.symbols[dim] = self._steps.word(self._image.dims[name] + axis, Phase.RESHAPE)
        return dim

    def _bind_symbols(self) -> None:
        s, signature, names = (
            self._steps,
            self._variant.signature,
            self._image.compiled.entry.inputs,
        )
        s.symbols[ANY_THREADS] = s.word(handle.THREADS, Phase.CREATE)
        for name, (index, axis) in signature.axes.items():
            s.symbols[name] = s.of(self._given(names[index], axis))
        for index, elements in signature.reads.items():
            dtype = _dtype(signature.types[index])
            for position, name in enumerate(elements):
                offset = position * dtype.itemsize
                s.symbols[name] = s.load(self._slots[index], offset, Phase.INVOKE, dtype)

    def _check_shapes(self) -> None:
        for condition, need in self._conditions():
            self._steps.require(condition, self._image.data.text(need), Phase.RESHAPE)

    def _conditions(self) -> Iterator[tuple[Dim, str]]:
        compiled, signature = self._image.compiled, self._variant.signature
        types = compiled.inputs | dict(zip(compiled.entry.inputs, signature.types, strict=True))
        for name, type in types.items():
            for axis, dim in enumerate(type.shape or ()):
                given, subject = self._given(name, axis), f"dim {axis} of {quoted(name)}"
                if isinstance(dim, Expr):
                    yield less_equal(0, given), f"{subject} to be at least 0"
                # An input that nothing reads may have no part in the variant.
                if symbols_of([dim]) <= signature.axes.keys():
                    yield equal(given, dim), f"{subject} to be {dim}"
        yield from worded(signature.guards)
        for name, type in zip(compiled.entry.outputs, self._variant.result_types, strict=True):
            for dim in type.shape or ():
                yield less_equal(0, dim), f"the dim {dim} of {quoted(name)} to be at least 0"

    def _fill_slots(self) -> None:
        variant, slots = self._variant, self._slots
        types = dict(zip(variant.results, variant.result_types, strict=True))
        for slot in range(len(slots), variant.first_fixed):
            slots[slot] = self._in_arena(_byte_size(types[slot]))
        slots[variant.first_fixed] = self._arena
        for slot, array in enumerate(variant.fixed[1:], variant.first_fixed + 1):
            if array is not None:
                slots[slot] = self._constant(array)
        sizes = [aligned(count * dtype.itemsize) for dtype, _, count in variant.known.layouts]
        *starts, self.state_bytes = accumulate(sizes, initial=0)
        slots.update(zip(variant.known_slots, map(self._in_state, starts), strict=True))
        self._store_known(variant.known, starts)

    def _in_arena(self, size: Dim) -> Register:
        start, self.arena_bytes = self.arena_bytes, self.arena_bytes + aligned(size)
        return self._steps.add(self._arena, start)

    def _in_state(self, offset: Dim) -> Register:
        return self._steps.add(self._state, offset)

    def _store_known(self, known: KnownValues, starts: Sequence[Dim]) -> list[Phase]:
        elements = iter(known.evaluate.dims)
        return [
            self._steps.store(self._in_state(start), position * dtype.itemsize, element, dtype)
            for start, (dtype, _, count) in zip(starts, known.layouts, strict=True)
            for position, element in enumerate(islice(elements, count))
        ]

    def _bind_table(
        self, table: CommandTable, slots: Sequence[int], offsets: Sequence[Dim]
    ) -> None:
        image, s, context = self._image, self._steps, self._context
        # The context goes on with a word for each slot.
        image.reserve(len(slots), 1)
        start, own_state = image.reserve(len(table.template)), self.state_bytes
        *numbers, state_size = table.evaluate.dims
        self.state_bytes += state_size
        phases = self._write_commands(table, start, offsets)
        known_starts = numbers[len(numbers) - table.known_count :]
        phases += self._store_known(table.known, [own_state + at for at in known_starts])
        s.set_word(context + commands.TABLE, s.add(s.handle, start * _WORD))
        s.set_word(context + commands.END, len(table.template))
        s.set_word(context + commands.THREADS, ANY_THREADS)
        s.set_word(context + commands.STATE, self._in_state(own_state))
        for word, slot in enumerate(slots, context + commands.FIRST_TENSOR):
            s.set_word(word, self._slots[slot])
        # The commands before `main` run once for a shape, unless elements can change their work.
        if Phase.INVOKE not in phases:
            s.set_word(self._region + handle.RESTART, table.main, phase=Phase.FINISH)
        self._complaints = [
            image.data.text(f"{node}: {printable(complaint).replace('{}', NUMBER)}")
            if complaint
            else 0
            for node, complaint in table.complaints
        ]

    def _write_commands(
        self, table: CommandTable, start: int, offsets: Sequence[Dim]
    ) -> list[Phase]:
        """The handle starts as zeros, and so those words are left alone."""
        image, s = self._image, self._steps
        added: dict[int, Register] = {}

        def relocate(relocations: Relocations, numbers: Sequence[Register | Dim]) -> None:
            for position, source in zip(*(part.tolist() for part in relocations), strict=True):
                number = s.of(numbers[source])
                added[position] = s.add(added[position], number) if position in added else number

        for position, code in zip(table.starts, table.codes, strict=False):
            added[position] = s.load(self._directory, image.function(code) * _WORD, Phase.CREATE)
        relocate(table.varying, table.evaluate.dims)
        relocate(table.in_arena, offsets)
        relocate(table.in_weights, [self._constant(block.memory, block) for block in table.weights])
        relocate(table.in_draws, [s.add(s.handle, image.counter(d) * _WORD) for d in table.draws])
        return [
            s.set_word(start + position, added.get(position, 0), word)
            for position, word in enumerate(table.template.tolist())
            if word or position in added
        ]

    def _deliver(self) -> None:
        """Says where each output is, and after a run, carries the variables over."""
        image, s, variant, compiled = self._image, self._steps, self._variant, self._image.compiled
        results = {}
        ports = zip(compiled.entry.outputs, variant.results, variant.result_types, strict=True)
        for name, slot, type in ports:
            address = self._slots[slot]
            if slot < len(variant.signature.types):
                # The caller may reuse an input's memory, and a variable is about to change.
                address = self._in_arena(_byte_size(type))
                s.copy(address, self._slots[slot], _byte_size(type), Phase.FINISH)
            results[name] = address, type.shape or ()
        for position, name in enumerate(compiled.outputs):
            address, shape = results[name]
            first = self._region + handle.OUTPUTS + position * image.output_words
            words: list[Register | Dim] = [address, len(shape), *shape]
            for word, content in enumerate(words, first):
                s.set_word(word, content)
        for name, variable in compiled.variables.items():
            final, _ = results[variable.final]
            s.copy(self._variable(name), final, variable.first.nbytes, Phase.FINISH)


def _dtype(type: TensorType) -> DType:
    assert type.dtype is not None
    return type.dtype


def _byte_size(type: TensorType) -> Dim:
    return product(type.shape or ()) * _dtype(type).itemsize
