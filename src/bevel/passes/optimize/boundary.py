"""What a model declares: set aside during the work, since files get it wrong, and put back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from operator import index

from bevel.dims import Dim, Expr, Facts, substitute, symbol
from bevel.errors import BevelError, near_matches, quoted
from bevel.graph import Graph, Model, Node, Shape, TensorType, Value, present, scopes
from bevel.graph.edits import note_all_typed
from bevel.passes.infer import infer

# The first versions in which a weight need not be an input, and a Constant may be of any type.
_FREE_WEIGHTS_IR = 4
_ANY_CONSTANT_OPSET = 9
# Kept in `meta`, which follows a body that is copied, and the name of an output.
_DECLARED = "declared type"


def freeze(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> None:
    """Gives inputs these shapes, and other inputs the sizes of the dims that share their names."""
    if not isinstance(shapes, Mapping):
        raise BevelError("shapes must map the inputs' names to tuples of sizes")
    inputs = {value.name: value for value in graph.inputs}
    types = {value: value.type for value in graph.inputs}
    sizes: dict[str, set[int]] = {}
    for name, given in shapes.items():
        if name not in inputs:
            raise BevelError(f"the model has no input {quoted(name)}{near_matches(name, inputs)}")
        value = inputs[name]
        shape = _fitting_shape(value, given, "cannot be")
        for dim, size in zip(value.type.shape or (), shape, strict=False):
            if isinstance(dim, Expr) and dim.op == "symbol":
                sizes.setdefault(dim.args[0], set()).add(size)
        value.type = value.type.with_shape(shape)
    agreed = {name: min(found) for name, found in sizes.items() if len(found) == 1}
    for value in graph.inputs:
        if value.type.shape is not None:
            value.type = value.type.with_shape(substitute(dim, agreed) for dim in value.type.shape)
        if value.data is not None and value.type != types[value]:
            _fitting_shape(value, value.data.shape, "its default is")


def _fitting_shape(value: Value, given: Sequence[int], verb: str) -> tuple[int, ...]:
    refusal = BevelError(f"input {quoted(value.name)} is {value.type}, and {verb} {given!r}")
    try:
        shape = tuple(map(index, given))
    except TypeError:
        raise refusal from None
    declared = shape if value.type.shape is None else value.type.shape
    if len(declared) != len(shape) or not all(0 <= size < 1 << 63 for size in shape):
        raise refusal
    if any(isinstance(dim, int) and dim != n for dim, n in zip(declared, shape, strict=True)):
        raise refusal
    return shape


class Boundary:
    """Trusts only the fixed sizes of the inputs. Two dims that share a name may differ."""

    def __init__(self, model: Model) -> None:
        self._model = model
        for _, graph in scopes(model.graph):
            foreign = (v for node in graph if node.domain for v in present(node.outputs))
            for value in (*graph.inputs, *graph.outputs, *foreign):
                value.meta[_DECLARED] = value.type
        self._inputs = {value: value.type for value in model.graph.inputs}

    def forget_types(self) -> None:
        for _, graph in scopes(self._model.graph):
            for node in graph:
                for value in present(node.outputs):
                    value.type, value.known = _unsized(value, node), None
        for value, type in self._inputs.items():
            if type.shape is not None:
                value.type = type.with_shape(_own_dims(value.name, type.shape))

    def restore(self, *, with_sizes: bool) -> None:
        """`with_sizes` adds to the outputs' types the sizes that are now fixed."""
        top = self._model.graph
        if with_sizes:
            self.forget_types()
            infer(top)
            for value in top.outputs:
                value.meta[_DECLARED] = _with_fixed_sizes(value.meta[_DECLARED], value)
            for _, body in list(scopes(top))[1:]:
                for value in (v for v in (*body.inputs, *body.outputs) if _DECLARED in v.meta):
                    value.meta[_DECLARED] = _with_fixed_sizes(_opened(value), value)
        unshadow(top, set())
        for _, graph in scopes(top):
            _restore_types(graph)
            _make_standard(graph)
        _allow_free_weights(self._model)
        note_all_typed(top)  # Or saving would infer them again, and lose the names of dims.


def _own_dims(name: str, shape: Shape) -> list[Dim]:
    return [symbol(f"{name}[{i}]") if isinstance(d, Expr) else d for i, d in enumerate(shape)]


def _unsized(value: Value, node: Node) -> TensorType:
    """Only the file can tell the rank of what another domain's operator makes."""
    declared: TensorType = value.meta.get(_DECLARED, value.type)
    shape = declared.shape if node.domain and _DECLARED in value.meta else None
    return replace(declared, shape=shape and tuple(symbol("?") for _ in shape))


def _with_fixed_sizes(declared: TensorType, output: Value) -> TensorType:
    found = output.type
    if found.shape is None or declared.container:
        return declared
    dims = declared.shape
    if dims is None or len(dims) != len(found.shape):
        dims = tuple(symbol(f"{output.name}[{i}]") for i in range(len(found.shape)))
    pairs = zip(dims, found.shape, strict=True)
    return declared.with_shape(new if isinstance(new, int) else old for old, new in pairs)


def _opened(value: Value) -> TensorType:
    """Exporters declare a body's types with the sizes of the example that they traced."""
    declared: TensorType = value.meta[_DECLARED]
    dims = (symbol(f"{value.name}[{i}]") for i, _ in enumerate(declared.shape or ()))
    return declared if declared.shape is None else declared.with_shape(dims)


def _restore_types(graph: Graph) -> None:
    graph.facts = Facts()
    graph.meta.pop("folded_bytes", None)
    inputs = set(graph.inputs)
    for value in graph.values.values():
        declared = value.meta.pop(_DECLARED, None)
        if value.data is None or value in inputs:
            value.type, value.known = replace(value.type, shape=None), None
        value.type = declared or value.type
    foreign = {v.name for node in graph if node.domain for v in present(node.outputs)}
    notes = graph.meta.get("value_info", ())
    graph.meta["value_info"] = tuple(note for note in notes if note[0] in foreign)
    for node in graph:
        for body in node.subgraphs:
            for inner, outer in zip(body.captures, node.captures, strict=True):
                inner.meta.setdefault(_DECLARED, outer.type)


def unshadow(graph: Graph, outer: set[str]) -> None:
    """An engine that orders the nodes anew refuses a body that shares a name with a later node."""
    names = outer | graph.values.keys()
    for value in [v for v in graph.values.values() if v.name in outer and v not in graph.captures]:
        name = next(n for i in count(1) if (n := f"{value.name}_{i}") not in names)
        graph.rename(value, name)
        names.add(name)
    for node in graph:
        for body in node.subgraphs:
            unshadow(body, names)


def _make_standard(graph: Graph) -> None:
    """Engines want node names to differ, and some want every output made by a node."""
    opset = graph.opsets.get("", 0)
    names: set[str] = set()
    for place, node in enumerate(graph):
        if not node.domain:
            node.version = opset
        while node.name and node.name in names:
            node.name += f"_{place}"
        names.add(node.name)
    for value in dict.fromkeys(graph.outputs) if opset >= _ANY_CONSTANT_OPSET else ():
        if value.data is not None and value not in graph.inputs and "sparse" not in value.meta:
            node = Node(graph, "Constant", "", opset, {"value": value.data})
            node.outputs, value.data, value.known = (value,), None, None
            graph.attach(node)


def _allow_free_weights(model: Model) -> None:
    from onnx import ModelProto

    if "onnx" in model.meta:
        header = ModelProto.FromString(model.meta["onnx"])
        header.ir_version = max(header.ir_version, _FREE_WEIGHTS_IR)
        model.meta["onnx"] = header.SerializeToString()
