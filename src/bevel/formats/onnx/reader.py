"""Reading ONNX's messages into graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from bevel.errors import BevelError, quoted
from bevel.formats.onnx.external import ExternalData
from bevel.formats.onnx.functions import read_functions
from bevel.formats.onnx.kept import Declared, Storage, Verbatim, other_fields
from bevel.formats.onnx.names import domain_of, module_path, qualified, text_of
from bevel.graph import Array, Graph, Model, Node, Origin, TensorType, Value
from bevel.graph.order import inner_scope
from bevel.limits import NESTING_DEPTH
from bevel.ops import protos
from bevel.ops.onnx_core.definitions import NEWEST_OPSET
from bevel.ops.onnx_core.messages import (
    IR_VERSION,
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

_MODEL_FIELDS = frozenset({"graph", "functions"})
_GRAPH_FIELDS = frozenset(
    {"node", "name", "initializer", "sparse_initializer", "input", "output", "value_info"}
)
_NODE_FIELDS = frozenset({"input", "output", "name", "op_type", "attribute", "overload"})
_TENSOR_NOTES = ("name", "doc_string", "data_location")


def read_model(proto: ModelProto, external: ExternalData | None = None) -> Model:
    if not proto.HasField("graph"):
        raise BevelError("it holds no graph")
    external = external or ExternalData(None)
    opsets = read_opsets(proto)
    newest = NEWEST_OPSET
    if opsets.get("", 0) > newest:
        raise BevelError(f"it uses opset {opsets['']}, and the newest that is known is {newest}")
    if min(opsets.values(), default=1) < 0:
        raise BevelError(f"it uses opset {min(opsets.values())}, which does not exist")
    model = Model(_GraphReader(proto.graph, opsets, external, proto.ir_version).read())
    model.meta["onnx"] = other_fields(proto, _MODEL_FIELDS)
    model.graph.meta["functions"] = read_functions(proto.functions, external)
    model.meta["external_files"] = tuple(external.paths)
    return model


def read_graph(proto: GraphProto, opsets: Mapping[str, int]) -> Graph:
    """A graph that stands alone, such as the body of a function."""
    return _GraphReader(proto, opsets, ExternalData(None), IR_VERSION).read()


def read_opsets(proto: ModelProto) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in proto.opset_import}
    if not opsets and proto.ir_version >= 3:
        raise BevelError("it names no opset, so it may be truncated")
    return opsets or {"": 1}


class _GraphReader:
    """Reads one graph. A name that it does not define is captured from the graph around it."""

    def __init__(
        self,
        proto: GraphProto,
        opsets: Mapping[str, int],
        external: ExternalData,
        ir_version: int,
        outer: _GraphReader | None = None,
        scope: str = "",
    ) -> None:
        self.proto, self.external, self.ir_version = proto, external, ir_version
        self.outer, self.scope = outer, scope
        self.depth: int = outer.depth + 1 if outer else 0
        NESTING_DEPTH.check(self.depth, "the depth to which graphs are nested")
        self.graph = Graph(text_of(proto.name), opsets)
        self.named: dict[str, Value] = {}
        self.captured: dict[Value, Value] = {}

    def read(self) -> Graph:
        graph, proto = self.graph, self.proto
        self._read_initializers()
        self._read_inputs()
        # Every output is named before any input is looked up, so the nodes may be in any order.
        nodes = [self._declare(index, node) for index, node in enumerate(proto.node)]
        for info in (*proto.value_info, *proto.output):
            self._advise(info)
        for node, node_proto in zip(nodes, proto.node, strict=True):
            self._connect(node, node_proto)
        graph.set_outputs(self._read_output(info) for info in proto.output)
        graph.meta["onnx"] = other_fields(proto, _GRAPH_FIELDS)
        graph.meta["value_info"] = tuple(
            (
                info.name,
                self._declared(info) if info.name in self.named else info.SerializeToString(),
            )
            for info in proto.value_info
        )
        iter(graph)  # Sorts it, which reports a cycle.
        return graph

    def find(self, name: str) -> Value | None:
        value = self.named.get(name)
        if value is None and self.outer and (source := self.outer.find(name)):
            value = self.captured[source] = self._define(name)
            value.type = source.type
        return value

    def _define(self, name: str) -> Value:
        if name in self.named:
            raise BevelError(f"value {quoted(name)} is defined twice")
        value = self.named[name] = self.graph.new_value(text_of(name))
        return value

    def _read_initializers(self) -> None:
        for tensor in self.proto.initializer:
            with _about(f"weight {quoted(tensor.name)}"):
                value = self._define_constant(tensor.name, self._array(tensor))
                value.meta["storage"] = _storage(tensor)
        for sparse in self.proto.sparse_initializer:
            with _about(f"weight {quoted(sparse.values.name)}"):
                data = protos.array_from_sparse(sparse, self._array)
                value = self._define_constant(sparse.values.name, data)
                value.meta["sparse"] = Verbatim(data, self._sparse_bytes(sparse))

    def _sparse_bytes(self, sparse: SparseTensorProto) -> bytes:
        sparse = deepcopy(sparse)
        for tensor in (sparse.values, sparse.indices):
            self.external.inline(tensor)
        return bytes(sparse.SerializeToString())

    def _define_constant(self, name: str, data: Array) -> Value:
        value = self._define(name)
        value.type, value.data, value.known = TensorType(data.dtype, data.shape), data, data
        return value

    def _read_inputs(self) -> None:
        inputs: dict[str, Value] = {}
        for info in self.proto.input:
            weight = None if info.name in inputs else self.named.get(info.name)
            value = weight or self._define(info.name)
            # Before IR version 4 every weight had to be listed as an input, and was constant.
            if weight is None or self.ir_version >= 4:
                inputs[info.name] = value
                value.known = None
                with _about(f"input {quoted(info.name)}"):
                    value.type = _merged(protos.type_from_proto(info.type, info.name), value.type)
            value.meta["input_info"] = self._declared(info)
        self.graph.inputs, self.graph.input_ids = list(inputs.values()), list(range(len(inputs)))
        if self.ir_version < 4:
            self.graph.meta["input_order"] = tuple(info.name for info in self.proto.input)

    def _advise(self, info: ValueInfoProto) -> None:
        value = self.named.get(info.name)
        if value is not None and value.producer is not None:
            with _about(f"value {quoted(info.name)}"):
                value.type = _merged(protos.type_from_proto(info.type, info.name), value.type)

    def _declared(self, info: ValueInfoProto) -> Declared:
        return Declared(self.named[info.name].type, info.SerializeToString())

    def _read_output(self, info: ValueInfoProto) -> Value:
        value = self.find(info.name)
        if value is None:
            raise BevelError(f"nothing defines the output {quoted(info.name)}")
        value.meta["output_info"] = self._declared(info)
        return value

    def _declare(self, index: int, proto: NodeProto) -> Node:
        domain = domain_of(proto.domain)
        op = qualified(domain, proto.op_type)
        node = Node(self.graph, op, domain, self.graph.opsets.get(domain, 1), {})
        node.id, node.name = index, text_of(proto.name)
        node.origins = (Origin(index, node.name, op, self.scope),)
        if op.startswith("bevel."):
            raise BevelError(f"{node}: the domain 'bevel' is Bevel's own, and no file may use it")
        if not proto.op_type or (not domain and "." in op):
            raise BevelError(f"{node}: {quoted(op)} is not the name of an operator")
        if not domain and not self.graph.opsets.get(""):
            raise BevelError(f"{node}: the model names no opset for ONNX's own operators")
        node.outputs = tuple(self._define(name) if name else None for name in proto.output)
        for value in node.outputs:
            if value is not None:
                value.producer = node
        if rest := other_fields(proto, _NODE_FIELDS):
            node.meta["onnx"] = rest
        if path := module_path(proto.metadata_props):
            node.meta["module path"] = path
        if proto.overload:
            node.meta["overload"] = text_of(proto.overload)
        return node

    def _connect(self, node: Node, proto: NodeProto) -> None:
        node.inputs = tuple(self._operand(node, name) for name in proto.input)
        bodies: list[_GraphReader] = []
        for attribute in proto.attribute:
            try:
                self._read_attribute(node, attribute, bodies)
            except BevelError as error:
                raise error if bodies else BevelError(f"{node}: {error}") from None
        if bodies:
            captures = list(dict.fromkeys(value for body in bodies for value in body.captured))
            node.inputs, node.capture_count = (*node.inputs, *captures), len(captures)
            for body in bodies:
                body.graph.captures = [body._capture(value) for value in captures]
        self.graph.attach(node)

    def _capture(self, source: Value) -> Value:
        """The value through which `source` enters, though only a sibling body may read it."""
        if source in self.captured:
            return self.captured[source]
        name = None if source.name in self.graph.values else source.name
        return self.graph.new_value(name, source.type)

    def _operand(self, node: Node, name: str) -> Value | None:
        value = self.find(name) if name else None
        if name and value is None:
            raise BevelError(f"{node} reads {quoted(name)}, which nothing defines")
        return value

    def _read_attribute(
        self, node: Node, proto: AttributeProto, bodies: list[_GraphReader]
    ) -> None:
        name = text_of(proto.name)

        def read_body(body: GraphProto) -> Graph:
            place = f"{name}[{len(bodies)}]" if proto.type == proto.GRAPHS else name
            scope = inner_scope(self.scope, node.origins[0].id, place)
            reader = _GraphReader(
                body, self.graph.opsets, self.external, self.ir_version, self, scope
            )
            bodies.append(reader)
            return reader.read()

        value = node.attributes[name] = protos.attribute_from_proto(proto, self._array, read_body)
        kept: Any = None
        if proto.type == proto.TENSOR:
            kept = (other_fields(proto, ("name", "type", "t")), _storage(proto.t))
        elif proto.type in (proto.GRAPH, proto.GRAPHS):
            kept = (other_fields(proto, ("name", "type", "g", "graphs")), Storage())
        elif protos.attribute_to_proto(name, value) != proto:
            proto = deepcopy(proto)
            for tensor in proto.tensors:
                self.external.inline(tensor)
            kept = Verbatim(value, proto.SerializeToString())
        if kept is not None and (isinstance(kept, Verbatim) or kept != (b"", Storage())):
            node.meta.setdefault("attributes", {})[name] = kept

    def _array(self, proto: TensorProto) -> Array:
        external = proto.data_location == proto.EXTERNAL
        return self.external.read(proto) if external else protos.array_from_proto(proto)


def _storage(proto: TensorProto) -> Storage:
    notes = {field: getattr(proto, field) for field in _TENSOR_NOTES if proto.HasField(field)}
    external = proto.data_location == proto.EXTERNAL
    if external:
        notes["data_location"] = proto.DEFAULT
    rest = TensorProto(**notes, metadata_props=proto.metadata_props)
    return Storage(rest.SerializeToString(), external or proto.HasField("raw_data"))


def _merged(declared: TensorType, fallback: TensorType) -> TensorType:
    dtype = fallback.dtype if declared.dtype is None else declared.dtype
    shape = fallback.shape if declared.shape is None else declared.shape
    return TensorType(dtype, shape, None, declared.container or fallback.container)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except BevelError as error:
        raise BevelError(f"{subject}: {error}") from None
