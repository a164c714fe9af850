"""How an operator gets a native kernel.

An emitter is a function `(schedule, *inputs, **attributes)`. Its inputs are `Tensor`s, and it may
also ask for `node`. It launches commands, and returns a tensor for each output.
"""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from bevel.graph import DType, Node, Shape, present
from bevel.jit.values import BOOL, F32, F64
from bevel.lazy import lazy

F = TypeVar("F", bound=Callable[..., Any])
Check: TypeAlias = Callable[[Node], str | None]

INTEGERS = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
FLOATS = frozenset({F32, F64})
NUMBERS = INTEGERS | FLOATS
ARITHMETIC = NUMBERS | {BOOL}


@dataclass(frozen=True)
class Emitter:
    function: Callable[..., Any]
    dtypes: Collection[DType] | None
    check: Check | None

    @lazy
    def parameters(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.function).parameters)


EMITTERS: dict[str, Emitter] = {}
# For an operator that pads its first input: `(node, schedule)` gives the amounts before and after,
# so that the input can be computed with room for them.
MARGINS: dict[str, Callable[..., tuple[Shape, Shape] | None]] = {}
# `(schedule, steps)` gives the steps again, with some that are better computed together as one.
JOINS: list[Callable[..., list[Any]]] = []


def emitter(
    *ops: str,
    dtypes: Collection[DType] | None = None,
    check: Check | None = None,
) -> Callable[[F], F]:
    """Registers an emitter.

    `dtypes` are those that the first input may have; None allows any that can be moved by its
    width. `check` gives the reason to decline any other node. An emitter with a parameter
    `epilogue` is given the `bevel.Elementwise` node after it, if any, and computes that too.
    """

    def register(function: F) -> F:
        EMITTERS.update(dict.fromkeys(ops, Emitter(function, dtypes, check)))
        return function

    return register


def is_free(node: Node) -> bool:
    """Whether inference has told all the elements of the outputs already."""
    return all(value.known is not None for value in present(node.outputs))


def declines(node: Node) -> str | None:
    for value in present((*node.inputs, *node.outputs)):
        if not value.type.is_complete:
            return f"it has a value of type {value.type}"
        if value.dtype.kind in "OcSU":
            return f"it has no kernels for {value.type.with_shape(())}".removesuffix("[]")
    if is_free(node):
        return None
    found = EMITTERS.get(node.op)
    if found is None:
        return "it has no kernel for this operator"
    first = node.input(0)
    if found.dtypes is not None and first is not None and first.dtype not in found.dtypes:
        return f"its kernel does not take {first.dtype}"
    return found.check(node) if found.check else None
