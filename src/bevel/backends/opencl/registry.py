"""How an operator gets an OpenCL kernel.

An emitter is a function `(schedule, node, *inputs)`, whose inputs are `Tensor`s. It launches
kernels, and returns a tensor for each output.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bevel.graph import Node, present

F = TypeVar("F", bound=Callable[..., Any])
Check: TypeAlias = Callable[[Node], str | None]

F32 = np.dtype(np.float32)

# Each axis of each tensor is a parameter, and a driver need only allow 1,024 bytes of them.
_MOST_AXES = 8


class Emitter(NamedTuple):
    function: Callable[..., Any]
    checks: tuple[Check, ...]
    takes_chain: bool


EMITTERS: dict[str, Emitter] = {}


def emitter(
    *ops: str, checks: tuple[Check, ...] = (), takes_chain: bool = False
) -> Callable[[F], F]:
    """`checks` give reasons to decline a node.

    With `takes_chain`, the emitter writes through `Schedule.output`, and so also computes the
    element-wise chain that follows its node.
    """

    def register(function: F) -> F:
        EMITTERS.update(dict.fromkeys(ops, Emitter(function, checks, takes_chain)))
        return function

    return register


def only_float32(node: Node) -> str | None:
    dtype = present(node.inputs)[0].dtype
    return None if dtype == F32 else f"its kernel does not take {dtype}"


def one_output(node: Node) -> str | None:
    return "its kernel gives only the first output" if present(node.outputs[1:]) else None


def is_free(node: Node) -> bool:
    """Whether the host can tell all the elements of the outputs from the shapes."""
    return all(value.known is not None for value in present(node.outputs))


def declines(node: Node) -> str | None:
    if is_free(node):
        return None
    if node.op not in EMITTERS:
        return "it has no kernel for this operator"
    for value in present((*node.inputs, *node.outputs)):
        if value.dtype.kind not in "biuf":
            return f"it has no kernels for {value.dtype}"
        if value.rank > _MOST_AXES:
            return f"its kernels take at most {_MOST_AXES} axes"
    return next(filter(None, (check(node) for check in EMITTERS[node.op].checks)), None)
