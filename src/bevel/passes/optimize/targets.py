"""Other ways to ask Reshape and Expand for the same shape, with fewer sizes to compute."""

from collections.abc import Iterator, Sequence

from bevel.dims import Dim, Expr, Facts, less
from bevel.graph import Node, Shape, Value, present


def constant_target(have: Shape, result: Shape, facts: Facts) -> list[int] | None:
    """What makes a Reshape turn `have` into `result` whatever the sizes, without `allowzero`."""
    target = _shortened(have, result, None, facts)
    numbers = [size for size in target if isinstance(size, int)]
    is_faithful = all(
        n or have[i : i + 1] == result[i : i + 1]
        for i, n in enumerate(target)
        if isinstance(n, int)
    )
    return numbers if len(numbers) == len(target) and is_faithful else None


def other_targets(node: Node, asked: Value) -> Iterator[Sequence[Dim]]:
    """Vectors that could stand for `asked`, the known second input of a node."""
    if node.op not in ("Reshape", "Expand") or asked is not node.inputs[1] or asked.rank != 1:
        return
    x, result = present(node.inputs)[0], node.output
    if x is asked or not x.type.is_complete or not result.type.is_complete:
        return
    sizes = asked.contents.tolist()
    if node.op == "Expand":
        have = ((1,) * len(sizes) + x.shape)[x.rank :]
        yield [1 if size == own else size for size, own in zip(sizes, have, strict=True)]
    elif not node.attributes.get("allowzero") and result.rank == len(sizes):
        yield _shortened(x.shape, result.shape, sizes, node.graph.facts)


def _shortened(have: Shape, result: Shape, asked: list[Dim] | None, facts: Facts) -> list[Dim]:
    """0 copies a size. -1 stands for one that is left, unless another might be 0 and hide it."""
    target = list(result if asked is None else asked)
    unknown = []
    for axis, size in enumerate(result):
        if isinstance(size, int) and size > 0:
            target[axis] = size
        elif have[axis : axis + 1] == (size,):
            target[axis] = 0
        elif isinstance(target[axis], Expr) or target[axis] == -1:
            unknown.append(axis)
    others = (size for axis, size in enumerate(result) if axis not in unknown)
    if len(unknown) == 1 and all(facts.proves(less(0, size)) for size in others):
        target[unknown[0]] = -1
    return target
