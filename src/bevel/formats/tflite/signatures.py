"""A file's entry points, each as a model of its own."""

from dataclasses import replace

from bevel.errors import BevelError, quoted
from bevel.formats.tflite.extras import Signature, extras_of, refreshed
from bevel.graph import Graph, Model, Value


def with_signature(model: Model, key: str) -> Model:
    """A model of that signature alone, whose inputs and outputs have the signature's names."""
    extras = extras_of(model)
    signature = next((s for s in extras.signatures if s.key == key), None)
    if signature is None:
        keys = ", ".join(quoted(s.key) for s in extras.signatures) or "none"
        raise BevelError(f"it has no signature {quoted(key)}; it has {keys}")
    graph = (signature.graph or model.graph).copy()
    inputs, outputs = (
        {alias: graph.values[name] for alias, name in side.items()}
        for side in (signature.inputs, signature.outputs)
    )
    aliases: dict[Value, str] = {}
    for alias, value in (*inputs.items(), *outputs.items()):
        if alias not in aliases.values():
            aliases.setdefault(value, alias)
    for value, alias in aliases.items():
        _rename(graph, value, alias)
    names = ({alias: value.name for alias, value in side.items()} for side in (inputs, outputs))
    numbering = None if extras.other_graphs else extras.numbering
    only = (Signature(key, None, *names),)
    part = model.with_graph(graph)
    extras = replace(extras, other_graphs=(), signatures=only, numbering=numbering)
    part.meta["tflite"] = refreshed(extras, graph, [])
    return part


def _rename(graph: Graph, value: Value, name: str) -> None:
    holder, spare = graph.values.get(name, value), name
    if holder is not value:
        while spare in graph.values:
            spare += "_"
        graph.rename(holder, spare)
    graph.rename(value, name)
