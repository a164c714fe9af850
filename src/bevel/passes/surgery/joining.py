"""Making one model of two, in which the second reads what the first gives."""

import logging
from collections.abc import Container, Mapping
from importlib import import_module
from itertools import count
from typing import NamedTuple

from bevel.dims import Dim, Expr, symbol, symbols_of
from bevel.errors import BevelError, near_matches, quoted
from bevel.graph import Graph, Model, TensorType, Value, copy_nodes, copy_value, walk
from bevel.graph.edits import note_all_typed
from bevel.graph.inferred import types_to_show
from bevel.passes.optimize.boundary import unshadow
from bevel.passes.select.choice import renumber

_log = logging.getLogger("bevel")


class Joined(NamedTuple):
    """The maps give the joined model's names for the values of the first and of the second."""

    model: Model
    first_names: dict[str, str]
    second_names: dict[str, str]


def joined(first: Model, second: Model, connect: Mapping[str, str] | None) -> Joined:
    if (first.format == "onnx") != (second.format == "onnx"):
        raise BevelError(f"cannot join a {first.format} model and a {second.format} one")
    model, second = _of_one_opset(first, second) if first.format == "onnx" else (first, second)
    model = model.copy()
    graph, other = model.graph, second.graph.copy()
    own, theirs = dict(graph.values), dict(other.values)
    mapping = _connections(graph, other, connect)
    left = [value for value in graph.outputs if value not in mapping.values()]
    sizes = _shared_sizes(graph, other, mapping)
    _make_room(graph, other, mapping, {*graph.inputs, *left})
    for value in other.values.values():
        if value not in mapping:
            twin = mapping[value] = copy_value(value, graph)
            twin.type = value.type.with_sizes(sizes)
    _keep_apart(graph, other)
    copy_nodes(other, graph, mapping)
    for value in other.inputs:
        if mapping[value] not in own.values():
            graph.mark_input(mapping[value])
    graph.set_outputs([*(mapping[value] for value in other.outputs), *left])
    if model.format == "onnx":
        graph.opsets |= {d: max(v, graph.opsets.get(d, 0)) for d, v in other.opsets.items()}
        graph.meta["functions"] = other.meta.get("functions", {}) | graph.meta.get("functions", {})
        unshadow(graph, set())
    elif second.format == "circle":
        model.format = "circle"
    package = "onnx" if model.format == "onnx" else "tflite"
    for notice in import_module(f"bevel.formats.{package}").after_cut(model):
        _log.warning("%s", notice)
    renumber(graph)
    graph.verify()
    graph.types_are_stale = False
    note_all_typed(graph)
    second_names = {name: mapping[value].name for name, value in theirs.items()}
    return Joined(model, {name: value.name for name, value in own.items()}, second_names)


def _of_one_opset(first: Model, second: Model) -> tuple[Model, Model]:
    from onnx import ModelProto

    from bevel.passes.surgery.opsets import inlined, with_opset

    opset = max(model.graph.opsets.get("", 0) for model in (first, second))
    first, second = (with_opset(model, opset) if opset else model for model in (first, second))
    ours, theirs = (model.graph.meta.get("functions", {}) for model in (first, second))
    if any(ours.get(key, function) != function for key, function in theirs.items()):
        second = inlined(second, opset)
    if "onnx" in first.meta and "onnx" in second.meta:
        header, other = (ModelProto.FromString(model.meta["onnx"]) for model in (first, second))
        header.ir_version = max(header.ir_version, other.ir_version)
        first = first.copy()
        first.meta["onnx"] = header.SerializeToString()
    return first, second


def _connections(
    graph: Graph, other: Graph, connect: Mapping[str, str] | None
) -> dict[Value, Value]:
    """For each input of the second that is connected, the first's output or input that feeds it."""
    offered = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    wanted = {value.name: value for value in other.inputs}
    if connect is None:
        connect = {value.name: value.name for value in graph.outputs if value.name in wanted}
    if not isinstance(connect, Mapping) or not connect:
        outputs, inputs = (
            ", ".join(quoted(v.name) for v in s) for s in (graph.outputs, other.inputs)
        )
        raise BevelError(f"say which outputs ({outputs}) connect to which inputs ({inputs})")
    types, found = types_to_show(graph), {}
    for source, target in connect.items():
        for name, names, side in (
            (source, offered, "first model has no output"),
            (target, wanted, "second model has no input"),
        ):
            if name not in names:
                raise BevelError(f"the {side} {quoted(name)}{near_matches(str(name), names)}")
        if wanted[target] in found:
            raise BevelError(f"the input {quoted(target)} is connected twice")
        given, needed = types[offered[source]], wanted[target].type
        if not _fits(given, needed):
            raise BevelError(
                f"cannot connect {quoted(source)}, {_spelled(given)}, "
                f"to {quoted(target)}, {_spelled(needed)}"
            )
        found[wanted[target]] = offered[source]
    return found


def _spelled(type: TensorType) -> str:
    return f"{type} with {type.quantization}" if type.quantization else str(type)


def _fits(given: TensorType, needed: TensorType) -> bool:
    if (given.container, given.quantization) != (needed.container, needed.quantization):
        return False
    if given.dtype is not None and needed.dtype is not None and given.dtype != needed.dtype:
        return False
    if given.shape is None or needed.shape is None:
        return True
    pairs = zip(given.shape, needed.shape, strict=False)
    agree = all(a == b or isinstance(a, Expr) or isinstance(b, Expr) for a, b in pairs)
    return agree and len(given.shape) == len(needed.shape)


def _shared_sizes(graph: Graph, other: Graph, mapping: Mapping[Value, Value]) -> dict[str, Dim]:
    """What the second's dim names become. One that only looks like the first's gets a new name."""
    ours, theirs = (
        symbols_of(dim for v in (*g.inputs, *g.outputs) for dim in v.type.shape or ())
        for g in (graph, other)
    )
    sizes: dict[str, Dim] = {name: symbol(_unused(name, ours | theirs)) for name in ours & theirs}
    for target, source in mapping.items():
        for dim, size in zip(target.type.shape or (), source.type.shape or (), strict=False):
            if isinstance(dim, Expr) and dim.op == "symbol":
                sizes[dim.args[0]] = size
    return sizes


def _make_room(
    graph: Graph, other: Graph, connected: Container[Value], ports: Container[Value]
) -> None:
    """Of two values with one name, an input or output keeps it, and else the first's does."""
    taken = {*graph.values, *other.values}
    for value in [
        v for v in other.values.values() if v.name in graph.values and v not in connected
    ]:
        rival, name = graph.values[value.name], _unused(value.name, taken)
        taken.add(name)
        is_port = value.is_output or value in other.inputs
        if is_port and rival not in ports:
            graph.rename(rival, name)
            continue
        if is_port:
            _log.warning("the second model's %s is now %s", quoted(value.name), quoted(name))
        other.rename(value, name)


def _keep_apart(graph: Graph, other: Graph) -> None:
    """Nodes get names of their own, and so do TFLite's variables and tables."""
    names = {node.name for node in graph}
    variables = {node.attributes.get("shared_name") for node in walk(graph)}
    tables = max((node.attributes.get("table_id", -1) for node in walk(graph)), default=-1)
    for node in other:
        node.name = node.name and (_unused(node.name, names) if node.name in names else node.name)
        node.meta.pop("index", None)
        names.add(node.name)
    for node in walk(other):
        if node.op == "tflite.VAR_HANDLE" and (name := node.attributes["shared_name"]) in variables:
            node.attributes["shared_name"] = _unused(name, variables)
        if node.op == "tflite.HASHTABLE":
            node.attributes["table_id"] += tables + 1


def _unused(name: str, taken: Container[object]) -> str:
    return next(new for number in count(2) if (new := f"{name}_{number}") not in taken)
