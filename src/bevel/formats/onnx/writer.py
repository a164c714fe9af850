"""Writing graphs as ONNX's messages."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from bevel.errors import BevelError, quoted
from bevel.formats.onnx.kept import Declared, Storage, Verbatim
from bevel.formats.onnx.reader import read_opsets
from bevel.graph import Array, Graph, Model, Node, Value
from bevel.ops import protos
from bevel.ops.onnx_core.messages import (
    IR_VERSION,
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

Divert: TypeAlias = Callable[[TensorProto, Array], bool]
"""Is offered each tensor that lacks only its elements, and says whether it has taken them."""


def write_model(model: Model, divert: Divert | None = None) -> ModelProto:
    import onnx

    if model.format != "onnx":
        raise BevelError(f"converting a {model.format} model to ONNX is not supported")
    proto: ModelProto = ModelProto.FromString(model.meta.get("onnx", b""))
    opsets = dict(model.graph.opsets)
    if "onnx" not in model.meta:
        proto.producer_name = "bevel"
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
        proto.ir_version = max(onnx.helper.find_min_ir_version_for(imports, True), 4)
    _GraphWriter(model.graph, _Context(opsets, proto.ir_version, divert)).write(proto.graph)
    if not proto.opset_import or read_opsets(proto) != opsets:
        del proto.opset_import[:]
        proto.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in opsets.items())
    proto.functions.extend(model.graph.meta.get("functions", {}).values())
    return proto


def write_graph(graph: Graph, captures: Sequence[str] | None = None) -> GraphProto:
    """One graph. Its captures are read by the names in `captures`, or else by their own."""
    names = [value.name for value in graph.captures] if captures is None else captures
    proto = GraphProto()
    context = _Context(dict(graph.opsets), IR_VERSION, None)
    _GraphWriter(graph, context, names, set(names), set(names)).write(proto)
    return proto


class _Context:
    """What all the graphs of one model share."""

    def __init__(self, opsets: dict[str, int], ir_version: int, divert: Divert | None) -> None:
        self.opsets, self.ir_version, self.divert = opsets, ir_version, divert

    def admit(self, node: Node) -> None:
        if node.domain in ("bevel", "tflite", "circle"):
            raise BevelError(f"{node} is not an ONNX operator")
        version = self.opsets.setdefault(node.domain, node.version)
        if version != node.version:
            ours, theirs = (
                protos.schema(node.op_type, node.domain, v) for v in (node.version, version)
            )
            if ours and (theirs is None or theirs.since_version != ours.since_version):
                raise BevelError(f"{node} is of opset {node.version}, and the model of {version}")

    def write_tensor(self, proto: TensorProto, data: Array, storage: Storage) -> None:
        import onnx

        proto.MergeFromString(storage.rest)
        code = protos.dtype_to_code(data.dtype)
        proto.data_type = code
        proto.dims.extend(data.shape)
        if storage.raw and self.divert and self.divert(proto, data):
            return
        if storage.raw or data.dtype == object:
            whole = protos.array_to_proto(data)
        else:
            whole = onnx.helper.make_tensor("", code, data.shape, data.reshape(-1))
        for field in ("name", "dims"):
            whole.ClearField(field)
        proto.MergeFrom(whole)


@dataclass(frozen=True)
class _Either:
    """The names of a graph and of those around it, without a copy for each body."""

    own: Container[str]
    outer: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.own or name in self.outer


def _is_new(value: Value) -> bool:
    return value.producer is not None and value.producer.id is None


class _GraphWriter:
    """Writes one graph.

    ONNX lets no body reuse an outer name that is defined before it, so such a value is renamed.
    ONNX Runtime sorts nodes in its own way, so only a file's own values may share any name at all.
    """

    def __init__(
        self,
        graph: Graph,
        context: _Context,
        captures: Sequence[str] = (),
        visible: Container[str] = (),
        taken: Container[str] = (),
    ) -> None:
        self.graph, self.context = graph, context
        self.renamed = dict(zip(graph.captures, captures, strict=True))
        self.captures = set(graph.captures)
        self.own_names = set(graph.values)
        self.taken = _Either(self.own_names, taken)
        for name, value in graph.values.items():
            if name in (taken if _is_new(value) else visible) and value not in self.captures:
                self.renamed[value] = self._invent(name)
        self.defined = {
            self._name(v) for v in graph.values.values() if v.producer is None or _is_new(v)
        }
        self.visible = _Either(self.defined, visible)

    def write(self, proto: GraphProto) -> None:
        graph = self.graph
        proto.MergeFromString(graph.meta.get("onnx", b""))
        if graph.name or "onnx" not in graph.meta:
            proto.name = graph.name or "graph"
        proto.input.extend(self._info(v, v.meta.get("input_info")) for v in self._inputs())
        for value in graph.values.values():
            if value.data is not None and value not in self.captures:
                self._write_weight(proto, value, value.data)
        for node in graph:
            self._write_node(proto.node.add(), node)
        for value in graph.outputs:
            proto.output.append(self._info(value, value.meta.get("output_info")))
            if value in self.captures:
                # A body must make its outputs itself, by ONNX's checker.
                name = proto.output[-1].name = self._invent(value.name)
                proto.node.add(op_type="Identity", input=[self._name(value)], output=[name])
        for name, kept in graph.meta.get("value_info", ()):
            if not isinstance(kept, Declared):
                proto.value_info.add().MergeFromString(kept)
            elif name in graph.values:
                proto.value_info.append(self._info(graph.values[name], kept))

    def _invent(self, base: str) -> str:
        serial = 1
        while (name := f"{base}_{serial}") in self.taken:
            serial += 1
        self.own_names.add(name)
        return name

    def _name(self, value: Value | None) -> str:
        return "" if value is None else self.renamed.get(value, value.name)

    def _inputs(self) -> list[Value]:
        if self.context.ir_version >= 4:
            return self.graph.inputs
        order = {name: i for i, name in enumerate(self.graph.meta.get("input_order", ()))}
        listed = [*self.graph.inputs, *self.graph.constants]
        if all(value.name in order for value in self.graph.inputs):
            listed.sort(key=lambda value: order.get(value.name, len(order)))
        return listed

    def _info(self, value: Value, declared: Declared | None) -> ValueInfoProto:
        info: ValueInfoProto = ValueInfoProto.FromString(declared.message if declared else b"")
        info.name = self._name(value)
        spelled_by_file = declared and (
            declared.type == value.type or "map" in value.type.container
        )
        if not spelled_by_file:
            info.type.CopyFrom(protos.type_to_proto(value.type, value.name))
        return info

    def _write_weight(self, proto: GraphProto, value: Value, data: Array) -> None:
        sparse = value.meta.get("sparse")
        if sparse and sparse.value is data:
            proto.sparse_initializer.add().MergeFromString(sparse.message)
            proto.sparse_initializer[-1].values.name = self._name(value)
            return
        tensor = proto.initializer.add()
        try:
            self.context.write_tensor(tensor, data, value.meta.get("storage", Storage()))
        except BevelError as error:
            raise BevelError(f"weight {quoted(value.name)}: {error}") from None
        tensor.name = self._name(value)

    def _write_node(self, proto: NodeProto, node: Node) -> None:
        self.context.admit(node)
        if "onnx" in node.meta:
            proto.MergeFromString(node.meta["onnx"])
        proto.op_type = node.op_type
        if node.domain or proto.domain not in ("", "ai.onnx"):
            proto.domain = node.domain
        if node.name:
            proto.name = node.name
        if "overload" in node.meta:
            proto.overload = node.meta["overload"]
        proto.input.extend(map(self._name, node.operands))
        proto.output.extend(map(self._name, node.outputs))
        for name in node.attributes:
            self._write_attribute(proto.attribute.add(), node, name)
        self.defined.update(map(self._name, node.outputs))

    def _write_attribute(self, proto: AttributeProto, node: Node, name: str) -> None:
        value, kept = node.attributes[name], node.meta.get("attributes", {}).get(name)
        if isinstance(kept, Verbatim) and kept.value is value:
            proto.MergeFromString(kept.message)
            return
        rest, storage = (b"", Storage()) if kept is None or isinstance(kept, Verbatim) else kept
        wanted = protos.attribute_kinds(node.op_type, node.domain, node.version).get(name)
        kind = protos.fitted_kind(value, wanted)
        proto.MergeFromString(rest)
        proto.name, proto.type = name, getattr(AttributeProto, kind)
        if kind == "TENSOR":
            self.context.write_tensor(proto.t, value, storage)
        elif kind in ("GRAPH", "GRAPHS"):
            captures = [self._name(capture) for capture in node.captures]
            for body in [value] if kind == "GRAPH" else value:
                target = proto.g if kind == "GRAPH" else proto.graphs.add()
                _GraphWriter(body, self.context, captures, self.visible, self.taken).write(target)
        else:
            proto.MergeFrom(protos.attribute_to_proto(name, value, kind))
