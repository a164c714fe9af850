"""The real inputs and outputs of a part, taken from a run of the whole model."""

from collections.abc import Mapping
from typing import Any

from bevel.errors import BevelError, printable
from bevel.graph import Graph, Model, scopes, walk
from bevel.runtime.session import Session

_LOOPS = ("Loop", "Scan", "tflite.WHILE")

Arrays = dict[str, Any]


def record_boundary(
    model: Model, source: Graph, part: Graph, feeds: Mapping[str, Any], **options: Any
) -> tuple[Arrays, Arrays]:
    """`part` was cut from `source`, which is the model's graph or a body in it.

    In a loop, the values are those of the first trip. `options` are the session's.
    """
    inputs = [v.name for v in part.inputs if v.data is None or v.name in feeds]
    outputs = [value.name for value in part.outputs]
    names = [name for name in dict.fromkeys([*inputs, *outputs]) if name in source.values]
    probes = dict(zip(names, names, strict=True))
    scope = next(scope for scope, graph in scopes(model.graph) if graph is source)
    depth = _loop_depth(model.graph, source)
    if scope and model.format == "onnx":
        model = model.copy()
        body = dict(scopes(model.graph))[scope]
        # Another body may use the same names.
        probes = {name: f"{name} in {scope}" for name in names}
        for name, probe in probes.items():
            body.add("Identity", body.values[name], outputs=[probe])
    results = Session(model, **options).run(feeds, outputs=list(probes.values()))
    found = dict(feeds)
    for name, probe in probes.items():
        if depth and 0 in results[probe].shape[:depth]:
            raise BevelError(f"the loop at {printable(scope)} makes no trip for this feed")
        found[name] = results[probe][(*[0] * depth, ...)] if depth else results[probe]
    return {name: found[name] for name in inputs}, {name: found[name] for name in outputs}


def _loop_depth(root: Graph, body: Graph) -> int:
    owners = {inner: node for node in walk(root) for inner in node.subgraphs}
    depth = 0
    while body in owners:
        depth += owners[body].op in _LOOPS
        body = owners[body].graph
    return depth
