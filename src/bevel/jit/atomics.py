"""Sequentially consistent operations on 64-bit words that threads share."""

from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import I64, Vec


def read(word: Pointer) -> Vec:
    ref = word.function.emit(f"load atomic i64, ptr {word.ref} seq_cst, align 8")
    return Vec(word.function, ref, I64)


def add(word: Pointer, amount: Index) -> Vec:
    """Gives what the word held before."""
    return _update("add", word, amount)


def swap(word: Pointer, value: Index) -> Vec:
    return _update("xchg", word, value)


def pause(k: Kernel) -> None:
    """Tells the core that this is a spin loop."""
    if k.target.is_x86:
        k.function.external("void", "llvm.x86.sse2.pause", [])
    else:
        k.function.external("void", "llvm.aarch64.isb", [("i32", "15")])


def _update(operation: str, word: Pointer, value: Index) -> Vec:
    operand = value.ref if isinstance(value, Vec) else value
    ref = word.function.emit(f"atomicrmw {operation} ptr {word.ref}, i64 {operand} seq_cst")
    return Vec(word.function, ref, I64)
