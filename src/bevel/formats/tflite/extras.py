"""What a file holds besides its main graph, and keeping that true when the graph changes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import quoted
from bevel.formats.tflite.archive import Archive
from bevel.formats.tflite.tensors import stored
from bevel.graph import Array, Graph, Model, Value

# Metadata that refers to tensors or operators by position, and to the inputs and outputs.
_POSITIONAL = ("OfflineMemoryAllocation", "ONE_execution_plan_table", "model_control_dependencies")
_OPERATOR_ORIGINS = "ONE_op_table"
_INTERFACE = "TFLITE_METADATA"


class Signature(NamedTuple):
    """A named entry point. Each alias maps to a value's name. `graph` is None for the main one."""

    key: str
    graph: Graph | None
    inputs: dict[str, str]
    outputs: dict[str, str]


class Numbering(NamedTuple):
    """Where in the file a graph, its operators and its tensors were, and its boundary's names."""

    graph: int | None
    operators: tuple[int | None, ...]
    tensors: frozenset[int | None]
    boundary: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, graph: Graph) -> Numbering:
        tensors = (stored(value) for value in graph.values.values())
        return cls(
            graph.meta.get("subgraph index"),
            tuple(node.meta.get("index") for node in graph),
            frozenset(tensor.index if tensor else None for tensor in tensors),
            tuple(tuple(value.name for value in side) for side in (graph.inputs, graph.outputs)),
        )


@dataclass(frozen=True)
class Extras:
    """`fields` are the model table's plain fields. The rest describes `numbering`."""

    numbering: Numbering | None = None
    fields: dict[str, Any] = field(default_factory=lambda: {"version": 3})
    other_graphs: tuple[Graph, ...] = ()
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[tuple[str, Array | None], ...] = ()
    metadata_buffers: tuple[Array | None, ...] = ()
    buffers_follow: bool = False
    archive: Archive | None = None


def extras_of(model: Model) -> Extras:
    extras: Extras = model.meta.get("tflite") or Extras()
    return extras


def graphs_by_index(model: Model) -> list[Graph]:
    """The main graph and then every other, bodies included, in the order of the file."""
    extras = extras_of(model)
    pending = [*extras.other_graphs, *(s.graph for s in extras.signatures if s.graph), model.graph]
    found: dict[Graph, None] = {}
    while pending:
        graph = pending.pop()
        if graph not in found:
            found[graph] = None
            pending.extend(body for node in graph for body in node.subgraphs)
    main, *others = found
    return [main, *sorted(others, key=lambda graph: graph.meta.get("subgraph index", np.inf))]


def after_cut(part: Model) -> list[str]:
    """Mends what a part took over from its model. Returns a notice for each change."""
    extras = extras_of(part)
    notices = [
        f"dropped the signature {quoted(signature.key)}, whose subgraph is not in the selection"
        for signature in extras.signatures
        if signature.graph is not None
    ]
    notices += [
        f"the output {quoted(value.name)} is only unpacked weights, which LiteRT cannot give out "
        "while it uses XNNPACK"
        for value in part.graph.outputs
        if value.producer and _is_weight(value)
    ]
    signatures = tuple(s for s in extras.signatures if s.graph is None)
    numbering = None if extras.other_graphs else extras.numbering
    extras = replace(extras, other_graphs=(), signatures=signatures, numbering=numbering)
    part.meta["tflite"] = refreshed(extras, part.graph, notices)
    return notices


def _is_weight(value: Value) -> bool:
    while (node := value.producer) and node.op_type in ("DEQUANTIZE", "DENSIFY"):
        if (packed := node.input(0)) is None:
            return False
        value = packed
    return value.data is not None


def refreshed(extras: Extras, graph: Graph, notices: list[str]) -> Extras:
    """Updates or drops what is stale for `graph`, and adds a notice of each change."""
    old, new = extras.numbering, Numbering.of(graph)
    if old == new:
        return extras
    same_boundary = old is not None and old.boundary == new.boundary
    metadata = []
    for name, contents in extras.metadata:
        is_stale = name in _POSITIONAL or (name == _INTERFACE and not same_boundary)
        if name == _OPERATOR_ORIGINS:
            contents = _renumbered(contents, old, new)
            is_stale = contents is None
        if is_stale:
            notices.append(f"dropped the metadata {quoted(name)}, which no longer fits the graph")
        else:
            metadata.append((name, contents))
    signatures = tuple(_refitted(s, graph, notices) for s in extras.signatures)
    buffers = extras.metadata_buffers if same_boundary else ()
    return replace(
        extras,
        numbering=new,
        metadata=tuple(metadata),
        metadata_buffers=buffers,
        signatures=signatures,
    )


def _refitted(signature: Signature, graph: Graph, notices: list[str]) -> Signature:
    if signature.graph is not None:
        return signature
    inputs = _aliases(signature.inputs, graph.inputs)
    outputs = _aliases(signature.outputs, graph.outputs)
    if (inputs, outputs) != (signature.inputs, signature.outputs):
        notices.append(f"updated the signature {quoted(signature.key)} to the new boundary")
    return signature._replace(inputs=inputs, outputs=outputs)


def _aliases(old: dict[str, str], values: list[Value]) -> dict[str, str]:
    names = dict.fromkeys(value.name for value in values)
    aliases = {alias: name for alias, name in old.items() if name in names}
    for name in [name for name in names if name not in aliases.values()]:
        alias = name
        while alias in aliases:
            alias += "_"
        aliases[alias] = name
    return aliases


def _renumbered(table: Array | None, old: Numbering | None, new: Numbering) -> Array | None:
    """ONE's table is a count, then for each operator its index, a count and its sources' ids."""
    if table is None or table.size % 4 or old is None or old.graph != new.graph:
        return None
    words, at = np.frombuffer(table.tobytes(), "<u4").tolist(), 1
    sources = {}
    while at + 2 <= len(words):
        index, count = words[at : at + 2]
        if index < len(old.operators):
            sources[old.operators[index]] = words[at + 2 : at + 2 + count]
        at += 2 + count
    if at != len(words):
        return None
    entries = [
        [index, len(sources[id]), *sources[id]]
        for index, id in enumerate(new.operators)
        if id is not None and id in sources
    ]
    renumbered = [len(entries), *(word for entry in entries for word in entry)]
    return np.array(renumbered, "<u4").view(np.uint8)
