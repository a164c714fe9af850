"""Writing an expression over sizes as standard nodes, from what a graph already has."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bevel.dims import INT64_MAX, Dim, Expr, exact_quotient, less, less_equal
from bevel.dims.expr import from_terms, terms
from bevel.graph import Array, Graph, Shape, Value
from bevel.ops import protos

# The opset from which each of these takes int64, and from which Shape can take a range of axes.
_SINCE = {"Mod": 10, "Min": 12, "Max": 12}
_SHAPE_RANGE_OPSET = 15
_OPERATORS = {"floordiv": "Div", "truncdiv": "Div", "mod": "Mod", "min": "Min", "max": "Max"}
_DEEPEST = 6
_MOST_RECALLED = 24


class Step(NamedTuple):
    """A node that could be added."""

    op: str
    inputs: tuple[Plan, ...]
    attributes: tuple[tuple[str, int], ...] = ()


class Numbers(NamedTuple):
    """An int64 constant: a scalar or a vector."""

    numbers: int | tuple[int, ...]


Plan: TypeAlias = Value | Step | Numbers

P = TypeVar("P", bound=Plan)


class _Unspellable(Exception):
    pass


class Speller:
    """Plans are made from the tensors and shape values offered so far, and cost nothing to make."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._opset = graph.opsets[""]
        self._values: dict[Hashable, Value] = {}
        self._elements: dict[Expr, tuple[Value, int]] = {}
        self._singles: list[Expr] = []
        self._shapes: dict[Shape, Value] = {}
        self._dims: dict[Expr, tuple[Value, int]] = {}
        self._built: dict[Step, Value] = {}

    def offer(self, value: Value) -> None:
        """Lets later plans read a value: its elements if they are known, or else its shape."""
        if value.known is None and value.type.is_complete:
            self._shapes.setdefault(value.shape, value)
            _note_places(self._dims, value, value.shape)
        elif value.known is not None and value.constant is None:
            self._values.setdefault(_key(value.known, value.dtype), value)
            if value.dtype == np.int64 and value.rank == 1:
                _note_places(self._elements, value, value.known)
                if value.known.size == 1:
                    self._singles.append(value.known[0])

    def plan(self, contents: Array, dtype: Any) -> Plan | None:
        if (found := self._values.get(_key(contents, dtype))) is not None:
            return found
        if contents.ndim > 1 or dtype not in (np.int64, np.int32):
            return None
        try:
            items = tuple(contents.flat)
            plan = self._vector(items, 0) if contents.ndim else self._scalar(items[0])
        except _Unspellable:
            return None
        to = protos.dtype_to_code(dtype)
        return plan if dtype == np.int64 else Step("Cast", (plan,), (("to", to),))

    def cost(self, plan: Plan) -> int:
        """The nodes that building would add."""
        steps, pending = set(), [plan]
        for each in pending:
            if isinstance(each, Step) and each not in self._built and each not in steps:
                steps.add(each)
                pending += each.inputs
        return len(steps)

    def build(self, plan: Plan) -> Value:
        if isinstance(plan, Value):
            return plan
        if isinstance(plan, Numbers):
            return self._graph.add_constant(np.array(plan.numbers, np.int64))
        if plan not in self._built:
            options: dict[str, Any] = dict(plan.attributes)
            node = self._graph.add(plan.op, *map(self.build, plan.inputs), **options)
            self._built[plan] = node.output
            self.offer(node.output)
        return self._built[plan]

    def _scalar(self, dim: Dim) -> Plan:
        vectors = [(self._vector((dim,), 0), 0), *self._holders(dim)]
        return self._cheapest(Step("Gather", (vector, Numbers(i))) for vector, i in vectors)

    def _vector(self, dims: Shape, depth: int) -> Plan:
        numbers = tuple(dim for dim in dims if not isinstance(dim, Expr))
        if depth > _DEEPEST or any(abs(number) > INT64_MAX for number in numbers):
            raise _Unspellable
        if len(numbers) == len(dims):
            return Numbers(numbers)
        if (found := self._values.get((np.dtype(np.int64), (len(dims),), dims))) is not None:
            return found
        plans = list(self._picked(dims))
        if not any(self.cost(plan) <= 1 for plan in plans):
            with suppress(_Unspellable):
                [first, *rest] = dims
                is_single = isinstance(first, Expr) and not rest
                plans.append(self._single(first, depth) if is_single else self._joined(dims, depth))
        return self._cheapest(plans)

    def _picked(self, dims: Shape) -> Iterator[Plan]:
        """Plans that take all the elements from one vector or one tensor's shape."""
        if dims in self._shapes:
            yield Step("Shape", (self._shapes[dims],))
        symbolic = [dim for dim in dims if isinstance(dim, Expr)]
        for vector in dict.fromkeys(self._elements[d][0] for d in symbolic if d in self._elements):
            yield from _gathered(vector, vector.contents.tolist(), dims)
        for tensor in dict.fromkeys(self._dims[d][0] for d in symbolic if d in self._dims):
            for start in range(tensor.rank) if self._opset >= _SHAPE_RANGE_OPSET else ():
                if tensor.shape[start : start + len(dims)] == dims:
                    yield Step("Shape", (tensor,), (("start", start), ("end", start + len(dims))))
            yield from _gathered(Step("Shape", (tensor,)), list(tensor.shape), dims)

    def _holders(self, dim: Dim) -> Iterator[tuple[Plan, int]]:
        if isinstance(dim, Expr) and dim in self._elements:
            yield self._elements[dim]
        if isinstance(dim, Expr) and dim in self._dims:
            tensor, axis = self._dims[dim]
            yield Step("Shape", (tensor,)), axis

    def _joined(self, dims: Shape, depth: int) -> Plan:
        pieces: list[Plan] = []
        for is_symbolic, group in groupby(dims, lambda dim: isinstance(dim, Expr)):
            run = tuple(group)
            if not is_symbolic:
                pieces.append(self._vector(run, depth))
                continue
            ways = [[plan] for plan in self._picked(run)]
            with suppress(_Unspellable):
                ways.insert(0, [self._vector((dim,), depth) for dim in run])
            pieces += self._cheapest(Step("Concat", tuple(way)) for way in ways).inputs
        return Step("Concat", tuple(pieces), (("axis", 0),))

    def _single(self, dim: Any, depth: int) -> Plan:
        """A vector of one element, by one operator from two others."""
        op, a, b = next(self._from_recalled(dim), None) or self._decomposed(dim)
        return Step(op, (self._vector((a,), depth + 1), self._vector((b,), depth + 1)))

    def _from_recalled(self, dim: Expr) -> Iterator[tuple[str, Dim, Dim]]:
        recalled = [x for x in self._singles if x.symbols <= dim.symbols][-_MOST_RECALLED:]
        for x in recalled:
            ways = ("Add", x, dim - x), ("Sub", dim + x, x), ("Mul", x, exact_quotient(dim, x))
            for op, a, b in ways:
                if b is not None and all(isinstance(y, int) or y in recalled for y in (a, b)):
                    yield op, a, b

    def _decomposed(self, dim: Expr) -> tuple[str, Dim, Dim]:
        if dim.op == "sum":
            *others, (monomial, factor) = sorted(terms(dim).items(), key=lambda t: -len(t[0]))
            if others:
                rest, last = from_terms(dict(others)), from_terms({monomial: factor})
                return ("Sub", rest, -last) if factor < 0 else ("Add", rest, last)
            if factor != 1:
                return "Mul", from_terms({monomial: 1}), factor
            return "Mul", from_terms({monomial[1:]: 1}), monomial[0]
        op = _OPERATORS.get(dim.op)
        if op is None or self._opset < _SINCE.get(op, 0):
            raise _Unspellable
        a, b = dim.args
        # Div rounds towards zero, and a divisor of zero would stop the model.
        proves = self._graph.facts.proves
        if op in ("Div", "Mod") and not proves(less(0, b)):
            raise _Unspellable
        if dim.op == "floordiv" and not proves(less_equal(0, a)):
            raise _Unspellable
        return op, a, b

    def _cheapest(self, plans: Iterable[P]) -> P:
        if (best := min(plans, key=self.cost, default=None)) is None:
            raise _Unspellable
        return best


def _key(contents: Array, dtype: Any) -> Hashable:
    return np.dtype(dtype), contents.shape, tuple(contents.flat)


def _note_places(places: dict[Expr, tuple[Value, int]], value: Value, dims: Iterable[Any]) -> None:
    for place, dim in enumerate(dims):
        if isinstance(dim, Expr):
            places.setdefault(dim, (value, place))


def _gathered(vector: Plan, elements: list[Dim], dims: Shape) -> Iterator[Plan]:
    if all(dim in elements for dim in dims):
        yield Step("Gather", (vector, Numbers(tuple(map(elements.index, dims)))))
