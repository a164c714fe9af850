"""The text of a kernel: a body in OpenCL C, with parameters made for its arguments.

A body sees each argument under its own name:

- a tensor `x` as a pointer, with its strides in `x_step`; `AT(x, at)` is its element at a position;
- a dim as an `int`, and a tuple of dims as an array of them, whose length is `COUNT(name)`;
- a NumPy scalar as a number of its type.

Only types and ranks reach the text, so that all layers of one kind share a program.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from bevel.backends.tensor import Tensor
from bevel.dims import Dim
from bevel.graph import DType, Shape

GROUP = 64
"""The work-items in every work-group. Small GPUs allow no more in a kernel with many registers."""

Argument: TypeAlias = "Tensor | Dim | Shape | np.generic"
Passed: TypeAlias = "Tensor | Dim | np.generic"

_INT, _LONG = np.dtype(np.int32), np.dtype(np.int64)
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_PRELUDE = (
    f"#define GROUP {GROUP}"
    + """
#define COUNT(array) ((int)(sizeof(array) / sizeof(int)))
#define RANK COUNT(shape)
#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define AT(x, at) x[offset_of(at, x##_step, COUNT(x##_step))]
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define INLINE __attribute__((always_inline))

INLINE int offset_of(const int *at, const int *step, int rank) {
    int offset = 0;
    for (int axis = 0; axis < rank; axis++) offset += at[axis] * step[axis];
    return offset;
}

INLINE void unravel(int index, const int *sizes, int rank, int *at) {
    for (int axis = rank - 1; axis > 0; axis--) {
        at[axis] = index % sizes[axis];
        index /= sizes[axis];
    }
    at[0] = index;
}

/* To the next position, without the divisions of unravel. */
INLINE void advance(const int *sizes, int rank, int *at) {
    int carry = 1;
    for (int axis = rank - 1; axis > 0; axis--) {
        at[axis] += carry;
        carry = at[axis] == sizes[axis];
        at[axis] = carry ? 0 : at[axis];
    }
    at[0] += carry;
}
"""
)


class Source(NamedTuple):
    """`parameters` has each number's type, and None for each buffer."""

    name: str
    text: str
    parameters: tuple[DType | None, ...]


def c_type(dtype: DType) -> str:
    if dtype == np.float32:
        return "float"
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize]


def write_kernel(
    name: str, body: str, arguments: Mapping[str, Argument]
) -> tuple[Source, list[Passed]]:
    """The source, and what to pass. A tensor is passed as its buffer and an offset in bytes."""
    writer = _Writer()
    for label, argument in arguments.items():
        writer.add(label, argument)
    head = f"__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void {name}"
    lines = [f"{head}({', '.join(writer.parameters)}) {{", *writer.prologue, body, "}"]
    return Source(name, "\n".join([_PRELUDE, *lines]), tuple(writer.dtypes)), writer.passed


class _Writer:
    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.dtypes: list[DType | None] = []
        self.prologue: list[str] = []
        self.passed: list[Passed] = []

    def add(self, name: str, argument: Argument) -> None:
        if isinstance(argument, Tensor):
            self._add_tensor(name, argument)
        elif isinstance(argument, tuple):
            names = [f"{name}_{index}" for index in range(len(argument))]
            for label, dim in zip(names, argument, strict=True):
                self.add(label, dim)
            self.prologue.append(f"const int {name}[] = {{{', '.join(names)}}};")
        else:
            dtype = argument.dtype if isinstance(argument, np.generic) else _INT
            self.parameters.append(f"const {c_type(dtype)} {name}")
            self.dtypes.append(dtype)
            self.passed.append(argument)

    def _add_tensor(self, name: str, tensor: Tensor) -> None:
        pointer = f"__global {c_type(tensor.dtype)} *"
        self.parameters += [f"__global char *{name}_buffer", f"const long {name}_offset"]
        self.dtypes += [None, _LONG]
        self.passed.append(tensor)
        self.prologue.append(f"{pointer}{name} = ({pointer})({name}_buffer + {name}_offset);")
        steps = tensor.broadcast_to(tensor.shape or (1,)).strides
        self.add(f"{name}_step", steps)
