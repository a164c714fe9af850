"""Putting a function's body in place of its call: a model's own function, or one of ONNX's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from bevel.errors import BevelError
from bevel.graph import Node, Value, copy_nodes, present
from bevel.limits import NESTING_DEPTH, Limit
from bevel.ops import protos
from bevel.ops.traits import having
from bevel.passes.lower.registry import LOWERINGS
from bevel.passes.rewrite import Patch, Replacement

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, NodeProto

FUNCTION_NODES = Limit("BEVEL_MAX_FUNCTION_NODES", 1_000_000)

# These have bodies, but also kernels; or their bodies are of no use to a backend.
KEPT_WHOLE = frozenset(
    {*having("elementwise"), "Range", "DynamicQuantizeLinear", "Bernoulli", "SequenceMap"}
)


def inline_function(patch: Patch) -> Replacement:
    node = patch.node
    function = None if node.subgraphs else _local_function(node) or _standard_function(node)
    if function is None:
        return None
    if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
        raise BevelError(f"{node}: it has more inputs or outputs than its function")

    from bevel.formats.onnx import read_graph

    opsets = node.graph.opsets | {entry.domain: entry.version for entry in function.opset_import}
    try:
        body = read_graph(_bound_body(function, node), opsets)
    except BevelError as error:
        raise BevelError(f"{node}: in its function, {error}") from None
    mapping = dict(zip(body.inputs, present(node.inputs), strict=True))
    mapping |= {value: node.graph.new_value() for inner in body for value in present(inner.outputs)}
    patch.added += copy_nodes(body, node.graph, mapping)
    _attribute_to(node, patch.added)
    results: Iterator[Value] = (mapping[value] for value in body.outputs)
    return [value and next(results) for value in node.outputs]


def _local_function(node: Node) -> FunctionProto | None:
    functions = node.graph.meta.get("functions", {})
    function: FunctionProto | None = functions.get((node.op, node.meta.get("overload", "")))
    if function is not None:
        FUNCTION_NODES.check(_inlined_size(function, functions, {}), f"the size of {node}")
    return function


def _inlined_size(
    function: FunctionProto,
    functions: Mapping[Any, FunctionProto],
    sizes: dict[int, int],
    depth: int = 1,
) -> int:
    NESTING_DEPTH.check(depth, "the depth to which functions call each other")
    if id(function) not in sizes:
        calls = (
            (f"{inner.domain}.{inner.op_type}".removeprefix("."), inner.overload)
            for inner in _walk(function.node)
        )
        sizes[id(function)] = sum(
            _inlined_size(functions[key], functions, sizes, depth + 1) if key in functions else 1
            for key in calls
        )
    return sizes[id(function)]


def has_standard_function(node: Node) -> bool:
    if node.op in KEPT_WHOLE or node.op in LOWERINGS or node.domain == "bevel":
        return False
    schema: Any = protos.schema(node.op_type, node.domain, node.version)
    return bool(schema and schema.all_function_opset_versions)


def _standard_function(node: Node) -> FunctionProto | None:
    if not has_standard_function(node) or not all(v.type.is_complete for v in present(node.inputs)):
        return None
    schema: Any = protos.schema(node.op_type, node.domain, node.version)
    versions = schema.all_function_opset_versions

    import onnx

    version = max((v for v in versions if v <= node.version), default=min(versions))
    if version in schema.function_opset_versions:
        message = schema.get_function_with_opset_version(version)
    else:
        types = [protos.type_to_proto(v.type) if v else onnx.TypeProto() for v in node.inputs]
        message = schema.get_context_dependent_function_with_opset_version(
            version,
            protos.node_to_proto(node).SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    function = onnx.FunctionProto.FromString(message)
    function.attribute_proto.extend(
        a.default_value for a in schema.attributes.values() if a.default_value.name
    )
    return function if function.node else None


def _bound_body(function: FunctionProto, call: Node) -> GraphProto:
    """The body with the call's attributes filled in, and without the inputs that it leaves out."""
    import onnx

    given = [name for name, value in zip(function.input, call.inputs, strict=False) if value]
    absent = set(function.input) - set(given)
    offered = {
        a.name: a for a in (*function.attribute_proto, *protos.node_to_proto(call).attribute)
    }
    body = onnx.GraphProto(node=function.node)
    body.input.extend(onnx.ValueInfoProto(name=name) for name in given)
    wanted = (name for name, value in zip(function.output, call.outputs, strict=False) if value)
    body.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    for inner in _walk(body.node):
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        for attribute in [a for a in inner.attribute if a.ref_attr_name]:
            if attribute.ref_attr_name in offered:
                name = attribute.name
                attribute.CopyFrom(offered[attribute.ref_attr_name])
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    return body


def _walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _walk(graph.node)


def _attribute_to(call: Node, nodes: Iterable[Node]) -> None:
    """To the user, the nodes of a function are the node that calls it."""
    for node in nodes:
        node.id, node.origins = None, call.origins
        for body in node.subgraphs:
            _attribute_to(call, body)
