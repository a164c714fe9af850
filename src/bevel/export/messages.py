"""Writing a handle's message in generated code, since C libraries differ in their `snprintf`."""

from bevel.export.data import NUMBER
from bevel.export.handle import MESSAGE, MESSAGE_BYTES, MESSAGE_LENGTH
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import U8, U64, Operand, Vec


def say(k: Kernel, handle: Pointer, text: Pointer, number: Vec) -> None:
    """Appends as much of a text as fits, with the number in its place."""
    position = k.variable(0)
    with k.repeat_while(lambda: text[position.value] != 0):
        for is_number in k.either(text[position.value] == ord(NUMBER)):
            if is_number:
                _append_number(k, handle, number)
            else:
                _append(k, handle, text[position.value])
        position.value = position.value + 1


def _append_number(k: Kernel, handle: Pointer, number: Vec) -> None:
    with k.when(number < 0):
        _append(k, handle, ord("-"))
    size, power = abs(number).to(U64), k.variable(k.constant(1, U64))
    with k.repeat_while(lambda: size // power.value >= 10):
        power.value = power.value * 10
    with k.repeat_while(lambda: power.value != 0):
        _append(k, handle, (size // power.value % 10).to(U8) + ord("0"))
        power.value = power.value // 10


def _append(k: Kernel, handle: Pointer, character: Operand) -> None:
    length = handle[MESSAGE_LENGTH]
    with k.when(length < MESSAGE_BYTES - 1):
        end = (handle + MESSAGE).cast(U8) + length
        end[0], end[1] = character, 0
        handle[MESSAGE_LENGTH] = length + 1
