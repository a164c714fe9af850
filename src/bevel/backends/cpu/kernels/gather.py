"""The Gather and Scatter families: copies in which one side is found through indices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bevel import dims
from bevel.backends.cpu.kernels.copying import copy
from bevel.backends.cpu.kernels.walk import Plane, Walk
from bevel.backends.cpu.registry import NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Dim
from bevel.graph import Node, Shape, present
from bevel.jit.commands import Command
from bevel.jit.memory import Index, Pointer
from bevel.jit.runs import copy_run
from bevel.jit.values import I64, U64, Vec, maximum, minimum

_COMBINE: dict[str, Callable[[Vec, Vec], Vec]] = {
    "add": Vec.__add__,
    "mul": Vec.__mul__,
    "max": maximum,
    "min": minimum,
}


class Lookup(NamedTuple):
    """`indices`, which broadcast to the result, choose along an axis of `size` and `stride`.

    Without a `size` they are a table of our own making, and are used unchecked.
    """

    indices: Tensor
    size: "Dim | None"
    stride: Dim


class Indexed(NamedTuple):
    """A tensor whose elements are those of `base`, moved along by each of the lookups."""

    base: Tensor
    lookups: Sequence[Lookup]

    @staticmethod
    def along(x: Tensor, tables: dict[int, Tensor]) -> "Indexed":
        """Each of some axes is read through a table of indices that are known to be in range."""
        shape = [tables[a].size if a in tables else size for a, size in enumerate(x.shape)]
        base = x.view(shape, (0 if a in tables else stride for a, stride in enumerate(x.strides)))
        return Indexed(
            base,
            [Lookup(_leading(t, x.rank - 1 - a), None, x.strides[a]) for a, t in tables.items()],
        )

    def walk(self, other: Tensor, order: Sequence[int]) -> tuple[Walk, list[Any]]:
        indices = [lookup.indices.broadcast_to(other.shape) for lookup in self.lookups]
        return Walk.over([other, self.base, *indices], order), [(n, s) for _, n, s in self.lookups]

    @property
    def complaint(self) -> str:
        sizes = [lookup.size for lookup in self.lookups]
        fixed = len(sizes) == 1 and isinstance(sizes[0], int)
        return "index {} is out of range" + (f" for an axis of size {sizes[0]}" if fixed else "")


def _leading(x: Tensor, count: int) -> Tensor:
    """The tensor with `count` axes of one after its own."""
    return x.view((*x.shape, *[1] * count), (*x.strides, *[0] * count))


def take(s: Schedule, source: Indexed, target: Tensor) -> Tensor:
    """Copies into `target`, which may have any strides, and gives it back."""
    source = source._replace(base=source.base.as_bits())
    walk, axes = source.walk(target.as_bits(), target.order)
    cost = walk.block_size // 2 if _moves_rows(walk) else walk.block_size * 3
    s.launch(_take, walk, axes, items=walk.items, cost=cost, complaint=source.complaint)
    return target


def _moves_rows(walk: Walk) -> bool:
    """Whether one lookup serves a whole row of neighbours."""
    plain, indices = walk.planes[:2], walk.planes[2:]
    return all(p.step is None for p in plain) and all(isinstance(p.step, tuple) for p in indices)


def _offset(k: Command, lookups: Iterable[tuple[Plane, Any]], row: Vec, column: Index) -> Vec:
    total = k.constant(0)
    for plane, (size, stride) in lookups:
        index = plane.at(row, column).first[0].to(I64)
        if size is not None:
            place = k.variable(index)
            with k.when(index.to(U64) >= size.to(U64)):  # One comparison passes the usual index.
                k.check((index >= -size) & (index < 0), index)
                place.value = index + size
            index = place.value
        total += index * stride
    return total


def _runs(k: Command, walk: Walk, axes: Any) -> Iterator[tuple[Pointer, Pointer, Vec | None]]:
    """A place in the plain tensor, its match in the indexed one, and a count unless that is 1."""
    for (plain, indexed, *indices), rows, columns in walk.blocks(k):
        lookups = list(zip(indices, axes, strict=True))
        by_row = [lookup for lookup in lookups if isinstance(lookup[0].step, tuple)]
        by_column = [lookup for lookup in lookups if not isinstance(lookup[0].step, tuple)]
        for row in k.range(rows):
            offset = _offset(k, by_row, row, 0)
            if _moves_rows(walk):
                yield plain.row(row), indexed.row(row) + offset, columns
                continue
            for column in k.range(columns):
                found = indexed.at(row, column).first + (
                    offset + _offset(k, by_column, row, column)
                )
                yield plain.at(row, column).first, found, None


def _take(k: Command, walk: Walk, axes: Any) -> None:
    for target, source, count in _runs(k, walk, axes):
        if count is None:
            target[0] = source[0]
        else:
            copy_run(k, target, source, count)


@emitter("Gather")
def gather(s: Schedule, x: Tensor, indices: Tensor, *, node: Node, axis: int = 0) -> Tensor:
    axis %= x.rank
    shape, known = node.output.shape, present(node.inputs)[1].known
    strides = (*x.strides[:axis], *[0] * indices.rank, *x.strides[axis + 1 :])
    if known is not None and known.size == 1:
        index = node.graph.facts.resolve(known.item())
        index = dims.where(dims.less(index, 0), index + x.shape[axis], index)
        return x.view(shape, strides, index * x.strides[axis])
    order: list[int] = []
    for a in x.order:
        moved = a if a < axis else a + indices.rank - 1
        order += range(axis, axis + indices.rank) if a == axis else [moved]
    lookup = Lookup(_leading(indices, x.rank - 1 - axis), x.shape[axis], x.strides[axis])
    return take(s, Indexed(x.view(shape, strides), [lookup]), s.result(node.output, order))


def _by_elements(x: Tensor, indices: Tensor, axis: int) -> Indexed:
    strides = list(x.strides)
    strides[axis] = 0
    return Indexed(
        x.view(indices.shape, strides), [Lookup(indices, x.shape[axis], x.strides[axis])]
    )


def _by_tuples(x: Tensor, indices: Tensor, shape: Shape, batch: int = 0) -> Indexed:
    """The last axis of `indices` holds a position along the axes after the first `batch`."""
    trailing = len(shape) - (indices.rank - 1)
    chosen = range(batch, x.rank - trailing)
    strides = (*x.strides[:batch], *[0] * (indices.rank - 1 - batch), *x.strides[chosen.stop :])
    lookups = [
        Lookup(_leading(indices.pick(-1, a - batch), trailing), x.shape[a], x.strides[a])
        for a in chosen
    ]
    return Indexed(x.view(shape, strides), lookups)


@emitter("GatherElements")
def gather_elements(s: Schedule, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take(s, _by_elements(x, indices, axis), s.allocate(x.dtype, indices.shape))


@emitter("GatherND")
def gather_nd(
    s: Schedule, x: Tensor, indices: Tensor, *, node: Node, batch_dims: int = 0
) -> Tensor:
    shape = node.output.shape
    return take(s, _by_tuples(x, indices, shape, batch_dims), s.allocate(x.dtype, shape))


def _can_combine(node: Node) -> str | None:
    reduction, dtype = node.attributes.get("reduction", "none"), node.output.dtype
    if reduction == "none" or (reduction in _COMBINE and dtype in NUMBERS):
        return None
    return f"its kernel cannot reduce {dtype} by {reduction}"


@emitter("ScatterElements", "ScatterND", check=_can_combine)
def scatter(
    s: Schedule,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    node: Node,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    """Updates are applied in order, on one thread, as several may be for one place."""
    result = s.allocate(x.dtype, x.shape, x.order)
    copy(s, x, result)
    if node.op == "ScatterND":
        target = _by_tuples(result, indices, updates.shape)
    else:
        target = _by_elements(result, indices, axis)
    walk, axes = target.walk(updates, range(updates.rank))
    s.launch(
        _put,
        walk,
        axes,
        walk.items,
        items=dims.minimum(walk.items, 1),
        cost=updates.size * 3,
        complaint=target.complaint,
        reduction=reduction,
    )
    return result


def _put(k: Command, walk: Walk, axes: Any, blocks: Vec, *, reduction: str) -> None:
    def combined(old: Vec, new: Vec) -> Vec:
        return new if reduction == "none" else _COMBINE[reduction](old, new)

    k.begin, k.end = k.constant(0), blocks
    for source, target, count in _runs(k, walk, axes):
        if count is None:
            target[0] = combined(target[0], source[0])
        else:
            for chunk in k.chunks(count):
                chunk.store(target, combined(chunk.load(target), chunk.load(source)))
