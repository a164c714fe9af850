"""Freeing sizes that an exporter fixed, and mending the constants that it baked them into.

The graph is typed node by node with the sizes as symbols, beside the types that it had. This only
proposes: `tools.rows` proves the result by running it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from bevel.dims import INT64_MAX, Dim, Expr, Facts, substitute, symbols_of
from bevel.errors import BevelError, near_matches, quoted
from bevel.graph import Graph, Model, Node, Shape, TensorType, Value, extract, present
from bevel.graph.edits import note_all_typed
from bevel.graph.inferred import inferred_types
from bevel.passes.infer import infer
from bevel.passes.optimize.spelling import Speller
from bevel.passes.optimize.targets import constant_target
from bevel.passes.surgery.reshapes import Doubt, Reshapes

_RESHAPES = ("Reshape", "tflite.RESHAPE")
_MOST_STRETCHED = 3
_MOST_RETRIES = 4


def free(model: Model, shapes: Mapping[str, Sequence[int | str]]) -> dict[str, int]:
    """Gives inputs these shapes, in which a name frees a size. Returns the freed sizes."""
    types = inferred_types(model.graph)
    old = {name: types[value] for name, value in model.graph.values.items()}
    sizes, renamed = _retype_inputs(model.graph, shapes)
    declared = [value.type.with_sizes(renamed) for value in model.graph.outputs]
    if sizes:
        model.graph = _mended(model, sizes, {n: t.with_sizes(renamed) for n, t in old.items()})
    graph = model.graph
    for value, type in zip(graph.outputs, declared, strict=True):
        value.type = _with_freed_axes(type, value.type, sizes)
    graph.meta["value_info"] = ()
    graph.facts, graph.types_are_stale = Facts(), False
    note_all_typed(graph)
    return sizes


def _mended(model: Model, sizes: dict[str, int], old: Mapping[str, TensorType]) -> Graph:
    """Where a node fails, the latest guess before it is reversed, if that gets any further."""
    guesses: set[Doubt] = set()
    trial, untried, failure, furthest = guesses, list[Doubt](), None, -1
    while True:
        graph, reshapes = model.graph.copy(), Reshapes(sizes, trial)
        mender = _Mender(graph, sizes, old, reshapes, is_onnx=model.format == "onnx")
        for place, node in enumerate(graph):
            try:
                mender.mend(node)
            except BevelError as error:
                if place > furthest:
                    guesses, failure, furthest = trial, error, place
                    untried = list(dict.fromkeys(reversed(reshapes.doubts)))[:_MOST_RETRIES]
                break
        else:
            graph.drop_dead()
            return graph
        if failure is not None and not untried:
            raise failure
        trial = guesses ^ {untried.pop(0)}


def _retype_inputs(
    graph: Graph, shapes: Mapping[str, Sequence[int | str]]
) -> tuple[dict[str, int], dict[str, Dim]]:
    """The number that each new name replaces, and what each of the file's own names becomes."""
    inputs = {value.name: value for value in graph.inputs}
    sizes: dict[str, int] = {}
    renamed: dict[str, Dim] = {}
    for name, dims in shapes.items():
        if name not in inputs:
            raise BevelError(f"the model has no input {quoted(name)}{near_matches(name, inputs)}")
        value = inputs[name]
        new = value.type.with_shape(dims).shape or ()  # type: ignore[arg-type]
        was = new if value.type.shape is None else value.type.shape
        is_fit = len(was) == len(new)
        for before, after in zip(was, new, strict=False):
            if isinstance(before, Expr):
                is_fit &= renamed.setdefault(str(before), after) == after
            elif isinstance(after, Expr):
                is_fit &= before > 0 and sizes.setdefault(str(after), before) == before
            else:
                is_fit &= before == after
        if not is_fit:
            raise BevelError(f"input {quoted(name)} is {value.type}, and cannot be {list(dims)}")
        value.type = value.type.with_shape(new)
    for value in graph.inputs:
        value.type = value.type if value.name in shapes else value.type.with_sizes(renamed)
    return sizes, renamed


def _with_freed_axes(
    declared: TensorType, found: TensorType, sizes: Mapping[str, int]
) -> TensorType:
    if declared.shape is None or found.shape is None or len(declared.shape) != len(found.shape):
        return found if sizes else declared
    pairs = zip(declared.shape, found.shape, strict=True)
    return declared.with_shape(
        new if isinstance(old, int) or symbols_of([new]) & sizes.keys() else old
        for old, new in pairs
    )


class _Mender:
    def __init__(
        self,
        graph: Graph,
        sizes: dict[str, int],
        old: Mapping[str, TensorType],
        reshapes: Reshapes,
        *,
        is_onnx: bool,
    ) -> None:
        self._graph, self._sizes, self._old, self._is_onnx = graph, sizes, old, is_onnx
        self._reshapes = reshapes
        # Typed at sizes other than the old ones, a node fails if it has them baked in.
        self._hints = {name: size + 2 if size < 8 else 2 * size for name, size in sizes.items()}
        graph.facts = Facts(exact=True)
        self._speller = Speller(graph) if is_onnx else None
        for value in graph.inputs if self._speller else ():
            self._offer(value)

    def mend(self, node: Node) -> None:
        x = node.input(0)
        is_free = x is not None and self._is_freed(x.type.shape or ())
        if x is not None and is_free and node.op in _RESHAPES:
            self._mend_reshape(node, x)
        elif x is not None and is_free and node.op in ("Expand", "Resize", "Slice"):
            self._mend_sizes(node, x)
        try:
            self._type(node)
        except BevelError as error:
            if not (self._is_onnx and self._stretch(node, _MOST_STRETCHED)):
                cause = str(error).removeprefix(f"{node}: ")
                raise BevelError(f"{node} holds to the fixed size: {cause}") from None
        for value in present(node.outputs):
            self._offer(value)

    def _offer(self, value: Value) -> None:
        if self._speller is not None:
            self._speller.offer(value)

    def _is_freed(self, dims: Sequence[Dim]) -> bool:
        return not self._sizes.keys().isdisjoint(symbols_of(dims))

    def _type(self, node: Node) -> None:
        inputs, outputs = list(dict.fromkeys(present(node.inputs))), present(node.outputs)
        for facts in (Facts(dict(self._hints)), Facts(exact=True)):
            alone = extract(self._graph, [node], inputs, outputs)
            for value in alone.outputs:
                value.type = TensorType(value.type.dtype, None, value.type.quantization)
            if self._is_onnx:
                infer(alone, facts)
            else:
                from bevel.passes.tflite.editing import retype

                alone.inputs = [value for value in alone.inputs if value.data is None]
                retype(next(iter(alone)), facts)
        for value, typed in zip(outputs, alone.outputs, strict=True):
            value.type, value.known = typed.type, typed.known
            if typed.type.shape is None and not any(
                self._is_freed(v.type.shape or ()) for v in inputs
            ):
                value.type = self._old[value.name]

    def _mend_reshape(self, node: Node, x: Value) -> None:
        asked, old = node.input(1), self._old[node.output.name].shape
        if old is None or (asked and (asked.known is None or self._is_freed(asked.known.tolist()))):
            return
        shape = self._reshapes.result(x.shape, old)
        if shape is None:
            raise BevelError(f"{node} spreads a freed size of {list(x.shape)} over {list(old)}")
        if self._is_onnx:
            target = constant_target(x.shape, shape, self._graph.facts)
            self._set(node, 1, shape if target is None else target)
            node.attributes.pop("allowzero", None)
            return
        numbers = [dim if isinstance(dim, int) else -1 for dim in shape]
        if numbers.count(-1) > 1:
            raise BevelError(f"{node} would need the computed shape {list(shape)}")
        self._graph.set_inputs(node, [x, self._graph.add_constant(np.array(numbers, np.int32))])
        node.attributes |= {"new_shape": tuple(numbers)} if "new_shape" in node.attributes else {}

    def _mend_sizes(self, node: Node, x: Value) -> None:
        """Of a node that states its result's sizes, or where a slice ends."""
        port = {"Expand": 1, "Resize": 3, "Slice": 2}[node.op]
        given, listed = node.input(port), node.input(3) if node.op == "Slice" else None
        if given is None or given.known is None or (listed and listed.constant is None):
            return
        stated = given.known.tolist()
        first = x.rank - len(stated) if node.op == "Expand" else 0
        axes = listed.contents.tolist() if listed else node.attributes.get("axes")
        mended = list(stated)
        for place, axis in enumerate(axes or range(first, first + len(stated))):
            dim = x.shape[axis] if axis >= 0 or axes else 1
            was, size = substitute(dim, self._sizes), stated[place]
            if not self._is_freed([dim]) or self._is_freed([size]):
                continue
            if node.op == "Resize":
                mended[place] = dim if size == was else dim * size // was
            elif size == was:
                mended[place] = 1 if node.op == "Expand" else INT64_MAX
        if mended != stated:
            self._set(node, port, mended, given.dtype)

    def _set(self, node: Node, port: int, dims: Sequence[Dim], dtype: Any = np.int64) -> None:
        self._graph.set_input(node, port, self._vector(node, dims, dtype))

    def _vector(self, node: Node, dims: Sequence[Dim], dtype: Any = np.int64) -> Value:
        if not symbols_of(dims):
            numbers = np.array(dims, np.int64).clip(max=np.iinfo(dtype).max)
            return self._graph.add_constant(numbers.astype(dtype))
        assert self._speller is not None
        plan = self._speller.plan(np.array(dims, object), np.dtype(np.int64))
        if plan is None:
            raise BevelError(f"{node} would need the sizes {list(dims)}, which nothing gives")
        return self._speller.build(plan)

    def _stretch(self, node: Node, depth: int) -> bool:
        """Repeats operands that are alike for each row, such as a class token, until they fit."""
        options = list(self._stretchings(node))
        for count in range(1, depth + 1):
            for chosen in _one_for_each_port(options, count):
                before = node.inputs
                for port, axis, dim in chosen:
                    operand = present([before[port]])[0]
                    self._graph.set_input(node, port, self._repeated(node, operand, axis, dim))
                with suppress(BevelError):
                    self._type(node)
                    return True
                self._graph.set_inputs(node, before)
        return False

    def _stretchings(self, node: Node) -> Iterator[tuple[int, int, Dim]]:
        shapes = [value.type.shape or () for value in present(node.operands)]
        freed = dict.fromkeys(dim for shape in shapes for dim in shape if self._is_freed([dim]))
        for port, value in enumerate(node.operands):
            for axis, size in enumerate((value and value.type.shape) or ()):
                for dim in freed:
                    if value and size == substitute(dim, self._sizes) and _is_uniform(value, axis):
                        yield port, axis, dim

    def _repeated(self, node: Node, x: Value, axis: int, dim: Dim) -> Value:
        graph = self._graph
        if x.constant is not None:
            x = graph.add_constant(x.constant.take([0], axis))
        elif x.shape[axis] != 1:
            x = graph.add("Gather", x, np.zeros(1, np.int64), axis=axis).output
        shape: Shape = tuple(dim if n == axis else 1 for n in range(x.rank))
        return graph.add("Expand", x, self._vector(node, shape)).output


def _is_uniform(value: Value, axis: int) -> bool:
    """Whether it may be the same all along an axis. Only running can tell, if it is computed."""
    array = value.constant
    return array is None or bool((array == array.take([0], axis)).all())


def _one_for_each_port(
    options: Sequence[tuple[int, int, Dim]], count: int
) -> Iterator[tuple[tuple[int, int, Dim], ...]]:
    for chosen in combinations(options, count):
        if len({port for port, _, _ in chosen}) == count:
            yield chosen
