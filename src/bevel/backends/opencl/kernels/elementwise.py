"""Chains of element-wise operators, and copies: one work-item for each element."""

from collections.abc import Sequence

import numpy as np

from bevel.backends.opencl.formula import Output, unknown_function
from bevel.backends.opencl.registry import emitter
from bevel.backends.opencl.schedule import Call, Schedule
from bevel.backends.opencl.source import GROUP, Argument
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, ceil_div
from bevel.graph import Node
from bevel.ops.traits import having

_EACH_ELEMENT = """
if (get_global_id(0) >= count) return;
int at[RANK];
unravel(get_global_id(0), shape, RANK, at);
"""


def for_each_element(
    s: Schedule, name: str, body: str, output: Output, **arguments: Argument
) -> Call:
    """`body` works out the `value` for the position `at`."""
    count = output.tensor.size
    text = f"{_EACH_ELEMENT}{body}\n$store"
    return s.launch(name, text, output, ceil_div(count, GROUP), count=count, **arguments)


def simplified(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of tensors of one shape with few axes, in the first one's order in memory.

    The number of axes is made even, which halves the number of programs.
    """
    ordered = [x.permute(tensors[0].order) for x in tensors]
    sizes, strides = coalesce(ordered[0].shape, [x.strides for x in ordered])
    extra = len(sizes) % 2 if sizes else 2
    return [
        x.view([1] * extra + sizes, [0] * extra + steps)
        for x, steps in zip(tensors, strides, strict=True)
    ]


@emitter(*having("elementwise"), checks=(unknown_function,))
def _unfused(s: Schedule, node: Node, *_: Tensor | None) -> Tensor:
    raise AssertionError(f"fusion has left {node} outside a chain")


@emitter("bevel.Elementwise")
def elementwise(s: Schedule, node: Node, *operands: Tensor) -> Tensor:
    largest = max(operands, key=lambda x: typical(x.size))
    output = s.output(largest.broadcast_to(node.output.shape).order)
    result, *spread = simplified(output.tensors)
    for_each_element(s, "elementwise", "", Output(result, spread, output.steps))
    return output.tensor


def copy(s: Schedule, source: Tensor, target: Tensor) -> None:
    target, source = simplified([target.as_bits(), source.as_bits()])
    for_each_element(s, "copy", "", Output(target, [source]))


def laid_out(s: Schedule, x: Tensor) -> Tensor:
    """The tensor, dense and in row-major order. A constant is rearranged now."""
    if x.is_dense():
        return x
    if x.array is not None and 0 not in x.strides:
        return Tensor.of(np.ascontiguousarray(x.array))
    result = s.allocate(x.dtype, x.shape)
    copy(s, x, result)
    return result


def reshaped(s: Schedule, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """A view if the strides allow it, and else a copy."""
    result = x.reshape(shape) or laid_out(s, x).reshape(shape)
    assert result is not None
    return result


def deliver(s: Schedule, x: Tensor, port: Tensor) -> None:
    if not x.move_into(port):
        copy(s, x.view(port.shape, x.strides), port)
