"""Cutting a part out of a model, as a model of its own."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from bevel.errors import BevelError, quoted
from bevel.formats import Source, load
from bevel.formats.tflite.effects import notices_of_lost_updates, writers_left_out
from bevel.graph import Graph, Model, Node, Origin, Value, present, scopes
from bevel.graph.collector import collector_paused
from bevel.graph.inferred import inferred_types
from bevel.graph.order import inner_scope
from bevel.passes.select.cutting import cut
from bevel.passes.select.naming import (
    Ids,
    Names,
    NotFound,
    find_body,
    find_nodes,
    find_values,
    is_ids,
    listed,
    one_or_many,
)
from bevel.system.interrupts import whole_imports

logger = logging.getLogger("bevel")


def select(
    model: Model | Source,
    *,
    ids: Ids | None = None,
    names: Names | None = None,
    exclude: Ids | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
    within: str | int | Iterable[str | int] | None = None,
) -> Model:
    """A new model of some of a model's nodes, with the constants that they need.

    `ids` ("1-3,5") and `names` (of nodes or their outputs, or globs) add up. `inputs` and `outputs`
    keep only the nodes between those values, and `exclude` (ids or names) takes nodes away.
    `within` ("3/then_branch") selects in a body, as do names that only one body has.
    Each edge that is cut becomes a typed input or output; but `outputs`, if given, is all of them.
    """
    model = model if isinstance(model, Model) else load(model)
    return as_model(model, choose(model.graph, ids, names, exclude, inputs, outputs, within))


@dataclass(frozen=True)
class Choice:
    """Nodes of the model's graph or of one body, and the boundary values that were asked for."""

    graph: Graph
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value] | None


def choose(
    root: Graph,
    ids: Ids | None = None,
    names: Names | None = None,
    exclude: Ids | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
    within: str | int | Iterable[str | int] | None = None,
) -> Choice:
    """What `select` takes, before anything is copied."""
    if all(x is None for x in (ids, names, exclude, inputs, outputs, within)):
        raise BevelError("nothing is selected: give ids, names, inputs, outputs, exclude or within")
    # Each is read again for every body that is tried.
    lists = [x if x is None else list(one_or_many(x)) for x in (names, exclude, inputs, outputs)]

    def choose_in(graph: Graph) -> Choice:
        return _choose_in(graph, ids, *lists)

    graph = root if within is None else find_body(root, within)
    try:
        return choose_in(graph)
    except NotFound as error:
        # Ids mean other nodes in every body, so they never lead into one.
        found = _in_bodies(root, graph, choose_in) if ids is None else {}
        if len(found) > 1:
            raise BevelError(f"several bodies match; select within {listed(found)}") from None
        if not found:
            raise BevelError(str(error)) from None
        return found.popitem()[1]


@whole_imports()
@collector_paused()
def as_model(model: Model, choice: Choice, *, untyped_outputs: bool = False) -> Model:
    """The chosen nodes, fit to be written, and numbered as they then will be."""
    part = model.with_graph(as_graph(model, choice))
    _check_boundary(part.graph, untyped_outputs)
    for notice in notices_of_lost_updates(choice.graph, choice.nodes):
        logger.warning("%s", notice)
    package = "onnx" if model.format == "onnx" else "tflite"
    for notice in import_module(f"bevel.formats.{package}").after_cut(part):
        logger.warning("%s", notice)
    renumber(part.graph)
    return part


def as_graph(model: Model, choice: Choice, *, infer: bool = True) -> Graph:
    """The chosen nodes, under their ids in the model. Without `infer`, types stay as they are."""
    root = model.graph
    types = inferred_types(root) if infer and model.format == "onnx" else None
    graph = cut(
        choice.graph,
        choice.nodes,
        inputs=choice.inputs,
        outputs=choice.outputs,
        types=types,
        root=root,
    )
    if model.format == "onnx":
        graph.opsets = {**graph.opsets, **root.opsets}
        graph.meta["functions"] = root.meta.get("functions", {})
        for name, value in graph.values.items():
            original = choice.graph.values.get(name)
            if types and original is not None and original.producer is not None:
                value.type = types[original]
    return graph


def renumber(graph: Graph, scope: str = "") -> None:
    for id, node in enumerate(graph):
        node.id, node.origins = id, (Origin(id, node.name, node.op, scope),)
        for name, body in node.bodies.items() if node.attributes else ():
            renumber(body, inner_scope(scope, id, name))


def _in_bodies(
    root: Graph, graph: Graph, choose_in: Callable[[Graph], Choice]
) -> dict[str, Choice]:
    inside = {body for scope, body in scopes(graph) if scope}
    found = {}
    for scope, body in scopes(root):
        if body in inside:
            with suppress(BevelError):
                found[scope] = choose_in(body)
    return found


def _choose_in(
    graph: Graph,
    ids: Ids | None,
    names: list[Any] | None,
    exclude: list[Any] | None,
    inputs: list[Any] | None,
    outputs: list[Any] | None,
) -> Choice:
    everything = ids is None and names is None
    nodes = list(graph) if everything else find_nodes(graph, ids=ids, names=names)
    first = [] if inputs is None else find_values(graph, inputs)
    last = None if outputs is None else find_values(graph, outputs)
    if first or last is not None:
        between = _between(graph, first, last)
        nodes = [node for node in nodes if node in between]
    if exclude is not None:
        by_name = [item for item in exclude if not is_ids(item)]
        gone = set(find_nodes(graph, ids=filter(is_ids, exclude), names=by_name))
        nodes = [node for node in nodes if node not in gone]
    if not nodes:
        raise BevelError("the selection is empty")
    _check_reached(set(nodes), first, last or [])
    return Choice(
        graph, _with_writers(graph, nodes, first, everything and not exclude), first, last
    )


def _with_writers(
    graph: Graph, nodes: list[Node], inputs: list[Value], updates: bool
) -> list[Node]:
    """Adds what first sets the variables that the nodes use, as a cut adds their weights.

    With `updates` it adds the nodes that assign to them too, if these need no further input.
    """
    chosen, refused = set(nodes), set[Node]()
    while writers := [n for n in writers_left_out(graph, chosen) if n not in refused]:
        needed = {writers[0]} | before(present(writers[0].inputs), inputs)
        fed = {v for node in needed for v in node.inputs if v in graph.inputs and v not in inputs}
        is_open = bool(inputs) and any(chosen.isdisjoint(v.readers) for v in fed)
        if writers[0].op_type == "CALL_ONCE" or (updates and not is_open):
            chosen |= needed
        else:
            refused.add(writers[0])
    return [node for node in graph if node in chosen]


def _between(graph: Graph, inputs: list[Value], outputs: list[Value] | None) -> set[Node]:
    """The nodes on a path from an input to an output, and all that any other output needs."""
    after, reached = set(), set(inputs)
    for node in graph if inputs else ():
        if not reached.isdisjoint(node.inputs):
            after.add(node)
            reached.update(present(node.outputs))
    ends = [v for v in graph.outputs if v in reached] if outputs is None else outputs
    apart = [value for value in ends if value not in reached]
    return (after & before(ends, inputs)) | before(apart, inputs)


def before(values: Iterable[Value], stops: Iterable[Value]) -> set[Node]:
    nodes: set[Node] = set()
    pending, stops = list(values), set(stops)
    while pending:
        value = pending.pop()
        if value not in stops and value.producer is not None and value.producer not in nodes:
            nodes.add(value.producer)
            pending += present(value.producer.inputs)
    return nodes


def _check_reached(nodes: set[Node], inputs: list[Value], outputs: list[Value]) -> None:
    for value in inputs:
        if nodes.isdisjoint(value.readers) and value not in outputs:
            raise BevelError(f"nothing in the selection reads the input {quoted(value.name)}")
    for value in outputs:
        if value.producer is not None and value.producer not in nodes and value not in inputs:
            raise BevelError(f"nothing in the selection makes the output {quoted(value.name)}")


def _check_boundary(graph: Graph, untyped_outputs: bool) -> None:
    if not graph.outputs:
        raise BevelError("the selected nodes have no outputs")
    for value in graph.inputs if untyped_outputs else (*graph.inputs, *graph.outputs):
        if value.type.dtype is None:
            raise BevelError(
                f"cannot cut at {quoted(value.name)}: the file does not give its type, and it "
                "cannot be inferred; cut elsewhere, or set the value's `type` first"
            )
        if value.type.shape is None and not value.type.container:
            logger.warning("the rank of %s is not known, and is left open", quoted(value.name))
