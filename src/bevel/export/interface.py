"""The six C functions of an exported model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from bevel import limits
from bevel.backends.cpu.schedule import ANY_THREADS
from bevel.dims import symbols_of
from bevel.errors import quoted
from bevel.export import handle as words
from bevel.export.binding import Image
from bevel.export.data import NUMBER
from bevel.export.guards import TOO_LARGE
from bevel.export.interpreter import PHASE_WORDS, run_phase
from bevel.export.messages import say
from bevel.export.steps import Phase
from bevel.jit import atomics, bundle, commands, pool, system
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.processor import has_instructions
from bevel.jit.target import Target
from bevel.jit.values import BOOL, I32, I64, U8, Vec, at_least, at_most, select
from bevel.system.memory import HUGE_PAGE

MOST_THREADS = int(ANY_THREADS.high)
_ALIGNMENT = 128
_WORD = I64.itemsize
# A message gives the needs of this many variants at most.
_MOST_NEEDS = 3
# The result and the parameters of each function. One may call those before it.
_SIGNATURES = {
    "reshape": ("i32", ("ptr", "ptr")),
    "create": ("ptr", ("i32",)),
    "invoke": ("i32", ("ptr", "ptr")),
    "output": ("ptr", ("ptr", "i32", "ptr", "ptr")),
    "error": ("ptr", ("ptr",)),
    "destroy": ("void", ("ptr",)),
}


def entries(image: Image, name: str, target: Target, target_name: str) -> list[bundle.Entry]:
    functions = _Functions(image, name, target, target_name)
    for verb, signature in _SIGNATURES.items():
        body = partial(functions.write, verb)
        functions.written[verb] = bundle.entry(f"{name}_{verb}", *signature, body, target)
    return list(functions.written.values())


class _Functions:
    """Writes the functions, one at a time. Each takes its pointers as addresses."""

    _handle: Pointer

    def __init__(self, image: Image, name: str, target: Target, target_name: str) -> None:
        self._image, self._name, self._target, self._target_name = image, name, target, target_name
        self.written: dict[str, bundle.Entry] = {}

    def write(self, verb: str, k: Kernel, directory: Pointer, answer: Pointer, *given: Vec) -> None:
        self._k, self._directory, self._answer = k, directory, answer
        self._data = Pointer.at(directory[bundle.DATA], U8)
        getattr(self, verb)(*given)

    def create(self, threads: Vec) -> None:
        k, image = self._k, self._image
        with k.when((threads < 1) | (threads > MOST_THREADS)):
            self._refuse(f"threads must be from 1 to {MOST_THREADS}")
        with k.when(~has_instructions(k, self._target)):
            self._refuse(f"this processor lacks the instructions of {quoted(self._target_name)}")
        own_words = image.reserve(0)
        size = (pool.pool_words(threads) + own_words) * _WORD + _ALIGNMENT
        allocation = system.allocate_zeros(k, size)
        with k.when(allocation == 0):
            self._refuse("there is not enough memory for a handle")
        handle = self._handle = Pointer.at(allocation + (-allocation & _ALIGNMENT - 1), I64)
        handle[words.ALLOCATION], handle[words.THREADS] = allocation, threads
        handle[words.DIRECTORY] = self._directory.address
        for record, region in self._variants():
            self._run(Phase.CREATE, record, region)
        if image.compiled.is_frozen:
            arguments = (self._directory, self._answer, handle, k.null())
            k.function.call(self.written["reshape"].code, [("ptr", x.ref) for x in arguments])
            with k.when(self._answer[0] != words.OK):
                system.free(k, allocation)
                self._refuse("there is not enough memory for the model's tensors")
        # More threads than can run at once would only hold each other up.
        most = system.processors(k)
        started = select(most > 0, at_most(threads, most), threads)
        with k.when(started > 1):
            worker = self._directory[image.function(pool.worker_code(k.target))]
            pool.open_pool(k, handle + own_words, started, worker)
            handle[words.POOL] = (handle + own_words).address
        self._return(handle.address)

    def reshape(self, address: Vec, shapes: Vec) -> None:
        k, handle = self._k, self._begin(address)
        is_same = k.variable(handle[words.IS_SHAPED] != 0)
        handle[words.IS_SHAPED] = 0
        for index, (name, type) in enumerate(self._image.compiled.inputs.items()):
            if not type.shape:
                continue
            row = self._item(shapes, index)
            if symbols_of(type.shape):
                with k.when(row == 0):
                    self._fail(words.BAD_CALL, f"the shape of input {quoted(name)} is NULL")
            for axis, declared in enumerate(type.shape):
                dim = k.variable(declared if isinstance(declared, int) else 0)
                with k.when(row != 0):
                    dim.value = Pointer.at(row, I64)[axis]
                place = handle + self._image.dims[name] + axis
                is_same.value = is_same.value & (place[0] == dim.value)
                place[0] = dim.value
        with k.when(~is_same.value):
            with k.when(~self._fit_shapes()):
                self._fail_guards()
            self._place(self._bytes_needed())
        handle[words.IS_SHAPED] = 1
        self._return(words.OK)

    def invoke(self, address: Vec, inputs: Vec) -> None:
        k, handle = self._k, self._begin(address)
        with k.when(handle[words.IS_SHAPED] == 0):
            self._fail(words.BAD_CALL, f"{self._name}_reshape has to succeed first")
        self._check_inputs(inputs)
        handle[words.INPUTS] = inputs
        for record, region in self._variants():
            region[words.FAULT] = region[words.UNFIT]
            with k.when(region[words.FAULT] == 0):
                self._run(Phase.INVOKE, record, region)
                with k.when(region[words.FAULT] == 0):
                    self._run_commands(record, region)
                    self._run(Phase.FINISH, record, region)
                    handle[words.CURRENT] = region.address
                    self._return(words.OK)
        self._fail_guards()

    def output(self, address: Vec, index: Vec, rank: Vec, shape: Vec) -> None:
        k, image = self._k, self._image
        with k.when((address == 0) | (index < 0) | (index >= len(image.compiled.outputs))):
            self._return(0)
        region = Pointer.at(address, I64)[words.CURRENT]
        with k.when(region == 0):
            self._return(0)
        output = Pointer.at(region, I64) + words.OUTPUTS + index * image.output_words
        with k.when(rank != 0):
            Pointer.at(rank, I32)[0] = output[words.RANK].to(I32)
        with k.when(shape != 0):
            Pointer.at(shape, I64)[0] = (output + words.SHAPE).address
        self._return(output[words.ADDRESS])

    def error(self, address: Vec) -> None:
        # Offset 0 of the data is an empty text.
        of_create = self._data + atomics.read(self._directory + bundle.SPARE)
        self._return(select(address == 0, of_create.address, address + words.MESSAGE * _WORD))

    def destroy(self, address: Vec) -> None:
        k, handle = self._k, Pointer.at(address, I64)
        with k.when(address != 0):
            with k.when(handle[words.POOL] != 0):
                pool.close_pool(k, Pointer.at(handle[words.POOL], I64))
            system.free(k, handle[words.BLOCK])
            system.free(k, handle[words.ALLOCATION])

    def _begin(self, address: Vec) -> Pointer:
        """Takes back the last outputs and the last message."""
        with self._k.when(address == 0):
            self._return(words.BAD_CALL)
        handle = self._handle = Pointer.at(address, I64)
        handle[words.CURRENT] = handle[words.MESSAGE_LENGTH] = handle[words.MESSAGE] = 0
        return handle

    def _variants(self, count: int = 0) -> Iterator[tuple[Pointer, Pointer]]:
        """A loop over their records and regions."""
        records = (self._data + self._image.records).cast(I64)
        for index in self._k.range(count or len(self._image.needs)):
            record = records + index * words.RECORD_WORDS
            yield record, self._handle + record[words.REGION]

    def _run(self, phase: Phase, record: Pointer, region: Pointer) -> None:
        self._k.call(
            run_phase,
            self._handle,
            self._data,
            record + (words.PHASES + phase * PHASE_WORDS),
            self._handle + record[words.REGISTERS],
            region + words.FAULT,
            operations=tuple(self._image.operations),
            too_large=self._image.data.text(TOO_LARGE),
        )

    def _fit_shapes(self) -> Vec:
        """Marks the variants that may serve the shapes, and gives whether there is one."""
        k = self._k
        has_one, has_enough = (k.variable(k.constant(False, BOOL)) for _ in range(2))
        for record, region in self._variants():
            region[words.FAULT], region[words.RESTART] = self._image.data.text(TOO_LARGE), 0
            with k.when(~has_enough.value):
                self._run(Phase.RESHAPE, record, region)
            region[words.UNFIT] = region[words.FAULT]
            fits = region[words.FAULT] == 0
            has_one.value = has_one.value | fits
            has_enough.value = has_enough.value | fits & (record[words.IS_CERTAIN] != 0)
        return has_one.value

    def _bytes_needed(self) -> Vec:
        k = self._k
        states, arena = k.variable(0), k.variable(1)
        # Even the sum of every variant's must not overflow.
        most = 1 << 55
        for _, region in self._variants():
            with k.when(region[words.UNFIT] == 0):
                states.value = states.value + at_most(region[words.STATE_BYTES], most)
                arena.value = at_least(arena.value, at_most(region[words.ARENA_BYTES], most))
        return states.value + arena.value

    def _place(self, size: Vec) -> None:
        """Gives the fitting variants their memory."""
        k, handle = self._k, self._handle
        with k.when(size > handle[words.CAPACITY]):
            with k.when(size <= limits.ARENA_BYTES.value):
                self._grow(size)
            with k.when(size > handle[words.CAPACITY]):
                self._fail(words.NO_MEMORY, f"there is no room for tensors of {NUMBER} bytes", size)
        handle[words.ARENA] = handle[words.BASE]
        for _, region in self._variants():
            with k.when(region[words.UNFIT] == 0):
                region[words.STATE] = handle[words.ARENA]
                handle[words.ARENA] = handle[words.ARENA] + region[words.STATE_BYTES]
        for record, region in self._variants():
            with k.when(region[words.UNFIT] == 0):
                self._run(Phase.PLACE, record, region)

    def _grow(self, size: Vec) -> None:
        """The old block goes first, since nothing in it is needed any more."""
        k, handle = self._k, self._handle
        system.free(k, handle[words.BLOCK])
        is_huge = (size >= HUGE_PAGE) & (k.target.system == "linux")
        alignment = select(is_huge, HUGE_PAGE, _ALIGNMENT)
        block = handle[words.BLOCK] = system.allocate_zeros(k, size + alignment)
        base = handle[words.BASE] = block + (-block & alignment - 1)
        handle[words.CAPACITY] = select(block == 0, 0, size)
        with k.when(is_huge & (block != 0)):
            system.prefer_huge_pages(k, base, size)

    def _check_inputs(self, inputs: Vec) -> None:
        k, handle = self._k, self._handle
        if self._image.compiled.inputs:
            with k.when(inputs == 0):
                self._fail(words.BAD_CALL, "the array of inputs is NULL")
        for index, (name, type) in enumerate(self._image.compiled.inputs.items()):
            is_read = k.constant(True, BOOL)
            for axis in range(len(type.shape or ())):
                is_read &= handle[self._image.dims[name] + axis] != 0
            address = Pointer.at(inputs, I64)[index]
            with k.when(is_read & (address == 0)):
                self._fail(words.BAD_CALL, f"input {quoted(name)} is NULL")
            offset = address - handle[words.BASE]
            with k.when(is_read & (offset >= 0) & (offset < handle[words.CAPACITY])):
                advice = "is an output of this handle, which the run would overwrite; pass a copy"
                self._fail(words.BAD_CALL, f"input {quoted(name)} {advice}")

    def _run_commands(self, record: Pointer, region: Pointer) -> None:
        k, context = self._k, self._handle + record[words.CONTEXT]
        context[commands.START] = region[words.RESTART]
        context[commands.POOL] = self._handle[words.POOL]
        context[commands.STATUS] = commands.FINISHED
        with k.repeat() as leave_if:
            k.call(commands.run_table, context)
            leave_if(context[commands.STATUS] != commands.PAUSED)
        with k.when(context[commands.STATUS] == commands.FAILED):
            command = Pointer.at(context[commands.TABLE], I64) + context[commands.POSITION]
            complaints = (self._data + record[words.COMPLAINTS]).cast(I64)
            self._say(complaints[command[commands.NUMBER]], context[commands.DETAIL])
            self._return(words.BAD_INPUT)

    def _fail_guards(self) -> None:
        k, image = self._k, self._image
        self._say("the model needs ")
        last = k.variable(0)
        for _, region in self._variants(min(image.compiled.usual_count, _MOST_NEEDS)):
            with k.when(region[words.FAULT] != last.value):
                with k.when(last.value != 0):
                    self._say(", or ")
                self._say(region[words.FAULT])
            last.value = region[words.FAULT]
        lead = "; the shapes are "
        for name, type in image.compiled.inputs.items():
            self._say(f"{lead}{quoted(name)} [")
            for axis in range(len(type.shape or ())):
                self._say(", " * bool(axis) + NUMBER, self._handle[image.dims[name] + axis])
            self._say("]")
            lead = ", "
        self._return(words.BAD_SHAPE)

    def _item(self, array: Vec, index: int) -> Vec:
        """Of an array of pointers. One that is NULL holds only NULLs."""
        item = self._k.variable(0)
        with self._k.when(array != 0):
            item.value = Pointer.at(array, I64)[index]
        return item.value

    def _say(self, text: str | Vec, number: Index = 0) -> None:
        offset = self._image.data.text(text) if isinstance(text, str) else text
        self._k.call(say, self._handle, self._data + offset, number)

    def _fail(self, status: int, text: str, number: Index = 0) -> None:
        self._say(text, number)
        self._return(status)

    def _refuse(self, text: str) -> None:
        """Fails to create a handle."""
        atomics.swap(self._directory + bundle.SPARE, self._image.data.text(text))
        self._return(0)

    def _return(self, result: Index) -> None:
        self._answer[0] = result
        self._k.stop()
