"""The real inputs and outputs of a part, taken from a run of the whole model and kept beside it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bevel.errors import BevelError, printable
from bevel.graph import Graph, Model, Node, scopes, walk
from bevel.passes.inline import inline_branch
from bevel.runtime.session import Session
from bevel.tools.feeds import save_arrays

_LOOPS = ("Loop", "Scan", "tflite.WHILE")

Arrays = dict[str, Any]


def record_boundary(
    model: Model,
    source: Graph,
    part: Graph,
    feeds_for: Callable[[Model], Mapping[str, Any]],
    *,
    steer: bool = False,
    **options: Any,
) -> tuple[Arrays, Arrays]:
    """`part` was cut from `source`, which is the model's graph or a body in it.

    With `steer`, each If on the way there takes that branch, whatever its condition says. In a
    loop, the values are those of the first trip. `options` are the session's.
    """
    ports = (value.name for value in (*part.inputs, *part.outputs))
    probes = {name: name for name in ports if name in source.values}
    scope = next(scope for scope, graph in scopes(model.graph) if graph is source)
    depth = sum(owner.op in _LOOPS for owner, _ in _way_out(model.graph, source))
    if scope and model.format == "onnx":
        model = model.copy()
        body = dict(scopes(model.graph))[scope]
        # Another body may use the same names.
        probes = {name: f"{name} in {scope}" for name in probes}
        for name, probe in probes.items():
            body.add("Identity", body.values[name], outputs=[probe])
        for owner, branch in _way_out(model.graph, body) if steer else ():
            if owner.op == "If":
                inline_branch(owner, branch is owner.attributes["then_branch"])
    feeds = feeds_for(model)
    results = Session(model, **options).run(feeds, outputs=list(probes.values()))
    found = dict(feeds)
    for name, probe in probes.items():
        if depth and 0 in results[probe].shape[:depth]:
            raise BevelError(f"the loop at {printable(scope)} makes no trip for this feed")
        found[name] = results[probe][(*[0] * depth, ...)] if depth else results[probe]
    inputs = {v.name: found[v.name] for v in part.inputs if v.data is None or v.name in feeds}
    return inputs, {value.name: found[value.name] for value in part.outputs}


def save_with_arrays(part: Model, path: Path, inputs: Arrays, outputs: Arrays) -> dict[str, Path]:
    """For part.onnx, the arrays go in part.inputs.npz and part.outputs.npz."""
    part.save(path)
    files = {"model": path}
    for side, arrays in (("inputs", inputs), ("outputs", outputs)):
        files[side] = path.expanduser().with_suffix(f".{side}.npz")
        save_arrays(files[side], arrays)
    return files


def _way_out(root: Graph, body: Graph) -> Iterator[tuple[Node, Graph]]:
    """Each body from this one outwards, after the node that owns it."""
    owners = {inner: node for node in walk(root) for inner in node.subgraphs}
    while body in owners:
        yield owners[body], body
        body = owners[body].graph
