"""What `bevel inspect` tells of a model, as plain data."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bevel.dims import Dim, Expr, maximum, substitute
from bevel.errors import BevelError, near_matches, quoted
from bevel.graph import Array, Graph, Model, Node, Value, node_ids, present, scopes, walk
from bevel.graph.order import inner_scope
from bevel.graph.types import element_bits
from bevel.ops.cost import flops
from bevel.passes.infer import infer
from bevel.passes.ranks import infer_with_ranks
from bevel.passes.select.cuts import narrowest_cuts
from bevel.program.scales import quantization_of

Report = dict[str, Any]

logger = logging.getLogger("bevel")


def with_shapes(model: Model, shapes: Mapping[str, Sequence[int]]) -> Model:
    """A copy in which these inputs have these shapes, as do the dims that others share."""
    twin = model.copy()
    inputs = {value.name: value for value in twin.graph.inputs}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            have = f"; it has {', '.join(map(quoted, inputs)) or 'none'}"
            raise BevelError(
                f"the model has no input {quoted(name)}{near_matches(name, inputs) or have}"
            )
        sizes |= _sizes_given(inputs[name], shape)
    for name, value in inputs.items():
        declared = value.type.shape
        if name in shapes or declared is not None:
            others = (substitute(dim, sizes) for dim in declared or ())
            value.type = value.type.with_shape(shapes.get(name, others))
    return twin


def _sizes_given(value: Value, shape: Sequence[int]) -> dict[str, int]:
    declared = value.type.shape
    if declared is None:
        return {}
    pairs = list(zip(declared, shape, strict=False))
    if len(declared) != len(shape) or any(isinstance(d, int) and d != size for d, size in pairs):
        raise BevelError(f"input {quoted(value.name)} is {value.type}, which {list(shape)} is not")
    return {d.args[0]: size for d, size in pairs if isinstance(d, Expr) and d.op == "symbol"}


def typed(model: Model, shapes: Mapping[str, Sequence[int]]) -> tuple[Model, Graph | None]:
    """A copy with its types inferred, and the same in ONNX's operators if that can be had."""
    twin = with_shapes(model, shapes)
    if model.format == "onnx":
        try:
            infer_with_ranks(twin.graph, strict=True)
        except BevelError as error:
            if shapes:
                raise
            logger.warning("the model is not valid: %s", error)
            twin = model.copy()
            infer_with_ranks(twin.graph, strict=False)
        return twin, twin.graph
    from bevel.passes.tflite import lower

    try:
        lowered = lower(twin)
        infer(lowered)
    except BevelError:
        return twin, None
    for name, value in twin.graph.values.items():
        same = lowered.values.get(name)
        if same and same.type.is_complete and value.type.is_complete and same.rank == value.rank:
            value.type = value.type.with_shape(same.shape)
    return twin, lowered


def inspect_model(
    model: Model, shapes: Mapping[str, Sequence[int]], *, nodes: bool = False, cuts: bool = False
) -> Report:
    """A dim is a number or the text of an expression, and so is "flops"."""
    twin, lowered = typed(model, shapes)
    graph = twin.graph
    weights = list({id(array): array for array in _weights(graph)}.values())
    operators = Counter(node.op for node in walk(graph))
    report = {
        "source": model.source,
        "format": model.format,
        "opsets": {domain or "ai.onnx": version for domain, version in graph.opsets.items()},
        "inputs": [_value(v) | {"optional": v.data is not None} for v in graph.inputs],
        "outputs": list(map(_value, graph.outputs)),
        "node_count": operators.total(),
        "operators": dict(operators.most_common()),
        "parameters": sum(array.size for array in weights),
        "weight_bytes": sum(map(_stored_bytes, weights)),
        "flops": None if lowered is None else _plain(_flops(lowered)),
    }
    if model.format != "onnx":
        report["signatures"] = _signatures(model)
    if nodes:
        report["nodes"] = list(_nodes(graph, ""))
    if cuts:
        ids = node_ids(graph)
        report["cuts"] = [
            {
                "after": ids[cut.after],
                "name": cut.after.name,
                "values": list(map(_value, cut.values)),
            }
            for cut in narrowest_cuts(graph)
        ]
    return report


def _signatures(model: Model) -> Report:
    """Each one's inputs and outputs, under its own names for them."""
    from bevel.formats.tflite.extras import extras_of

    return {
        signature.key: {
            side: [
                _value((signature.graph or model.graph).values[name]) | {"name": alias}
                for alias, name in aliases.items()
            ]
            for side, aliases in (("inputs", signature.inputs), ("outputs", signature.outputs))
        }
        for signature in extras_of(model).signatures
    }


def _weights(graph: Graph) -> Iterator[Array]:
    for _, inner in scopes(graph):
        yield from (value.data for value in inner.values.values() if value.data is not None)
        yield from (v.meta["stand-in"] for v in inner.values.values() if "stand-in" in v.meta)
        for node in inner:
            if node.op == "Constant":
                yield from (a for a in node.attributes.values() if isinstance(a, np.ndarray))


def _stored_bytes(array: Array) -> int:
    if array.dtype.hasobject:
        return sum(len(text) for text in array.flat)
    return -(-array.size * element_bits(array.dtype) // 8)


def _flops(graph: Graph) -> Dim:
    """An If counts as its taken branch, or else its costlier one, and a loop as one trip."""
    total: Dim = 0
    for node in graph:
        costs = {name: _flops(body) for name, body in node.bodies.items()}
        if node.op == "If" and costs.keys() == {"then_branch", "else_branch"}:
            condition = node.input(0)
            known = condition.constant if condition else None
            if known is None:
                total += maximum(*costs.values())
            else:
                total += costs["then_branch" if known.any() else "else_branch"]
        else:
            total += flops(node) + sum(costs.values())
    resolved: Dim = graph.facts.resolve(total)
    return resolved


def _nodes(graph: Graph, scope: str) -> Iterator[Report]:
    for node, id in sorted(node_ids(graph).items(), key=lambda pair: pair[1]):
        yield _node(node) | {"id": id, "within": scope}
        for name, body in node.bodies.items():
            yield from _nodes(body, inner_scope(scope, id, name))


def _node(node: Node) -> Report:
    return {
        "name": node.name,
        "module": node.module_path,
        "op": node.op,
        "inputs": [value.name if value else "" for value in node.operands],
        "outputs": list(map(_value, present(node.outputs))),
    }


def _value(value: Value) -> Report:
    type = value.type
    report = {
        "name": value.name,
        "type": str(type),
        "dtype": None if type.dtype is None else type.dtype.name,
        "shape": None if type.shape is None else list(map(_plain, type.shape)),
    }
    is_end = value.producer is None or value.is_output
    quantization = type.quantization or (quantization_of(value) if is_end else None)
    return report | ({"quantization": str(quantization)} if quantization else {})


def _plain(dim: Dim) -> int | str:
    return str(dim) if isinstance(dim, Expr) else dim
