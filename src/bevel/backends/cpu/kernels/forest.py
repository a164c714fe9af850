"""Walking decision trees. `ops/forest.py` describes the tables.

A step waits for two loads in a row, so several trees are walked side by side, with no branch that
depends on one of them. Their results are joined in the trees' order, whatever the threads.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import FLOATS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec, at_most, maximum, minimum, select
from bevel.ops.forest import CHILD, COLUMN, COMBINE, THRESHOLD, key_type

# As many as x86-64 has registers for.
_ABREAST = 8
# A block of rows passes each group of trees while that is in cache. Its keys must stay there too.
_MOST_ROWS, _KEY_BYTES = 32, 16 << 10
_JOINS: dict[str, Callable[[Vec, Vec], Vec]] = {"SUM": Vec.__add__, "MIN": minimum, "MAX": maximum}


@emitter("bevel.Forest", dtypes=FLOATS)
def emit_forest(
    s: Schedule, x: Tensor, columns: Tensor, *_: Tensor, node: Node, targets: int, combine: str
) -> Tensor:
    nodes, trees, *leaves = (value.contents for value in present(node.inputs)[2:])
    groups = np.pad(trees, [(0, -len(trees) % _ABREAST), (0, 0)], mode="edge")
    groups = groups.reshape(-1, _ABREAST, 3).swapaxes(1, 2).copy()
    groups[:, 1] = groups[:, 1].max(axis=1, keepdims=True)
    # The trees that fill the last group up are walked, and their results go to a spare target.
    groups[-1, 2, (len(trees) - 1) % _ABREAST + 1 :] = targets
    lanes = s.target.lanes * 4 // x.dtype.itemsize
    span = targets + -targets % lanes
    table = Tensor.of(np.pad(leaves[0], [(0, 0), (0, span - targets)])) if leaves else None
    (rows, features), width = x.shape, 1 + len(present(node.inputs)[1].contents)
    block = min(max(_KEY_BYTES // (width * x.dtype.itemsize), 4), _MOST_ROWS)
    out = s.allocate(x.dtype, (rows, targets))
    s.launch(
        walk_trees,
        (laid_out(s, x), rows, features, block),
        (laid_out(s, columns), s.scratch(block * width, key_type(x.dtype)), width),
        (Tensor.of(nodes), Tensor.of(groups.astype(np.uint32)), len(groups), table),
        (out, targets, s.scratch(block * 2 * span, x.dtype), span),
        items=ceil_div(rows, block),
        cost=block * (2 * int(trees[:, 1].sum()) + 3 * width),
        combine=combine,
    )
    return out


def walk_trees(
    k: Command,
    given: tuple[Pointer, Vec, Vec, Vec],
    staged: tuple[Pointer, Pointer, Vec],
    forest: tuple[Pointer, Pointer, Vec, Pointer | None],
    results: tuple[Pointer, Vec, Pointer, Vec],
    *,
    combine: str,
) -> None:
    (x, rows, features, block), (columns, keys, width) = given, staged
    (nodes, groups, group_count, leaves), (out, targets, totals, span) = forest, results
    join, lanes = _JOINS[combine], k.lanes * 4 // x.dtype.itemsize
    for item in k.items():
        first = item * block
        count = at_most(rows - first, block)
        for row in k.range(count):
            _stage(k, x + (first + row) * features, columns, keys + row * width, width)
        for chunk in k.chunks(count * 2 * span, lanes, whole=True):
            chunk.store(totals, k.constant(COMBINE[combine][1], x.dtype))
        for number in k.range(group_count):
            group = groups + number * (3 * _ABREAST)
            for row in k.range(count):
                held = _leaves_reached(k, nodes, group, keys + row * width)
                for tree, result in enumerate(held):
                    target, total = group[2 * _ABREAST + tree].to(I64), totals + row * 2 * span
                    if leaves is None:
                        total[target] = join(total[target], result.bitcast(x.dtype))
                        continue
                    total, leaf = total + select(target == targets, span, 0), result.to(I64) * span
                    for chunk in k.chunks(span, lanes, whole=True):
                        chunk.store(total, join(chunk.load(total), chunk.load(leaves + leaf)))
        for row in k.range(count):
            for target in k.range(targets):
                out[(first + row) * targets + target] = totals[row * 2 * span + target]


def _stage(k: Kernel, x: Pointer, columns: Pointer, keys: Pointer, width: Vec) -> None:
    """As `keys_of`, on the bits alone, since the processor may take tiny numbers for zero."""
    sign, infinity = np.array([-0.0, np.inf], x.dtype).view(keys.dtype).tolist()
    keys[0] = 0
    for column in k.range(width - 1):
        bits = x.cast(keys.dtype)[columns[2 * column]]
        size = bits & (sign - 1)
        key = select(bits > sign, ~bits, bits | sign)
        keys[column + 1] = select(size > infinity, -columns[2 * column + 1].to(keys.dtype), key)


def _leaves_reached(k: Kernel, nodes: Pointer, group: Pointer, keys: Pointer) -> list[Vec]:
    """What the leaves hold. The walk ends at the group's depth, or once every tree has ended."""
    slots = [k.variable(group[tree].to(I64)) for tree in range(_ABREAST)]
    left = k.variable(group[_ABREAST].to(I64))
    with k.repeat_while(lambda: left.value > 0):
        read = []
        for slot in slots:
            node = nodes + slot.value
            read.append(node[COLUMN])
            slot.value = node[CHILD].to(I64) + (keys[read[-1]] > node[THRESHOLD]).to(I64)
        left.value = select(reduce(Vec.__or__, read) == 0, 0, left.value - 1)
    return [(nodes + slot.value)[THRESHOLD] for slot in slots]
