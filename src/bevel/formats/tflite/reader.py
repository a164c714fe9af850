"""Reading a TFLite or Circle file."""

import struct
from functools import partial
from typing import Any

import numpy as np

from bevel import limits
from bevel.errors import BevelError, quoted
from bevel.formats.tflite.archive import read_archive
from bevel.formats.tflite.extras import Extras, Numbering, Signature
from bevel.formats.tflite.options import CUSTOM_DOMAIN, read_options
from bevel.formats.tflite.schema import Schema, Table, format_of, item_at, listed, schema_of, text
from bevel.formats.tflite.tensors import read_tensor, stored, tells_ranks
from bevel.graph import Array, Graph, Model, Node, Origin, Value, present

_SCHEMA_VERSIONS = {"tflite": (3,), "circle": (0, 1, 3)}
_PLAIN_FIELDS = ("version", "description", "external_buffer_groups", "external_buffers")
# Subgraphs that call each other several times stand for exponentially many nodes.
_MOST_EXPANDED_NODES = 2_000_000


def read(data: Any, source: str = "") -> Model:
    """`data` is bytes or a memory map, which the weights go on sharing."""
    format = format_of(data)
    if format is None:
        raise BevelError("it is not a TFLite or Circle file")
    model = _Reader(data, schema_of(format)).model()
    model.source = source
    return model


class _Reader:
    def __init__(self, data: Any, schema: Schema) -> None:
        self.data = data
        self.schema = schema
        try:
            self.fields = schema.parse(data).fields
        except (struct.error, IndexError, OverflowError, TypeError, ValueError):
            raise BevelError(f"the {schema.title} file is truncated or damaged") from None
        self.graphs: dict[int, Graph] = {}
        self.tensors: dict[int, list[Value]] = {}
        self.open: list[int] = []
        self.expanded_sizes: dict[Graph, int] = {}
        self.buffers_follow = False

    def model(self) -> Model:
        if self.fields["version"] not in _SCHEMA_VERSIONS[self.schema.format]:
            raise BevelError(f"its schema version {self.fields['version']} is not one Bevel knows")
        count = len(listed(self.fields["subgraphs"]))
        if count == 0:
            raise BevelError("it has no subgraph")
        model = Model(self.graph(0), format=self.schema.format)
        others = tuple(self.graph(index) for index in range(count) if index not in self.graphs)
        metadata = [entry.fields for entry in listed(self.fields["metadata"])]
        model.meta["tflite"] = Extras(
            numbering=Numbering.of(model.graph),
            fields={name: self.fields.get(name) for name in _PLAIN_FIELDS},
            other_graphs=others,
            signatures=tuple(map(self.signature, listed(self.fields["signature_defs"]))),
            metadata=tuple((text(m["name"]), self.buffer(m["buffer"])) for m in metadata),
            metadata_buffers=tuple(map(self.buffer, listed(self.fields["metadata_buffer"]))),
            buffers_follow=self.buffers_follow,
            archive=read_archive(self.data),
        )
        return model

    def signature(self, table: Table) -> Signature:
        index = table.fields["subgraph_index"]
        graph = self.graph(index)
        inputs, outputs = (
            {
                text(entry.fields["name"]): self.tensor(index, entry.fields["tensor_index"]).name
                for entry in listed(table.fields[side])
            }
            for side in ("inputs", "outputs")
        )
        key = text(table.fields["signature_key"])
        return Signature(key, graph if index else None, inputs, outputs)

    def buffer(self, index: int) -> Array | None:
        if index == 0 and not self.fields["buffers"]:
            return None
        fields = item_at(self.fields["buffers"], index, "buffer").fields
        return self.stored_bytes(fields["data"], fields["offset"], fields["size"])

    def stored_bytes(self, inline: Array | None, offset: int, size: int) -> Array | None:
        """An offset above 1 says that the bytes are in the file after the flatbuffer."""
        if offset <= 1:
            return inline if inline is not None and inline.size else None
        if offset + size > len(self.data):
            raise BevelError(f"the file is truncated: it has no bytes {offset} to {offset + size}")
        self.buffers_follow = True
        return np.frombuffer(self.data, np.uint8, size, offset) if size else None

    def tensor(self, graph_index: int, index: int) -> Value:
        value: Value = item_at(self.tensors[graph_index], index, "tensor")
        return value

    def graph(self, index: int, scope: str = "") -> Graph:
        if index in self.open:
            raise BevelError(f"subgraph {index} calls itself")
        if index not in self.graphs:
            table = item_at(self.fields["subgraphs"], index, "subgraph")
            limits.NESTING_DEPTH.check(len(self.open), "the depth of nested subgraphs")
            self.open.append(index)
            scope = scope or (f"subgraph {index}" if index else "")
            self.graphs[index] = self.new_graph(table, index, scope)
            self.open.pop()
        return self.graphs[index]

    def new_graph(self, table: Table, index: int, scope: str) -> Graph:
        fields = table.fields
        graph = Graph(text(fields["name"]), {})
        graph.meta["subgraph index"] = index
        graph.meta["debug metadata index"] = fields.get("debug_metadata_index", -1)
        self.read_tensors(graph, fields, index)
        inputs = dict.fromkeys(self.tensor(index, i) for i in listed(fields["inputs"]))
        if len(inputs) != len(listed(fields["inputs"])):
            raise BevelError(f"subgraph {index} lists an input twice")
        graph.inputs, graph.input_ids = list(inputs), list(range(len(inputs)))
        for id, operator in enumerate(listed(fields["operators"])):
            try:
                node = self.node(graph, operator, id, scope)
                for value in present(node.outputs):
                    if value.producer or value in inputs or node.outputs.count(value) > 1:
                        raise BevelError(f"tensor {quoted(value.name)} is written twice")
            except BevelError as error:
                raise BevelError(f"operator {id} of subgraph {index}: {error}") from None
            graph.attach(node)
        graph.set_outputs(self.tensor(index, i) for i in listed(fields["outputs"]))
        bodies = (body for node in graph for body in node.subgraphs)
        self.expanded_sizes[graph] = len(graph) + sum(self.expanded_sizes[b] for b in bodies)
        if self.expanded_sizes[graph] > _MOST_EXPANDED_NODES:
            raise BevelError(f"subgraph {index} expands to over {_MOST_EXPANDED_NODES:,} operators")
        return graph

    def read_tensors(self, graph: Graph, fields: dict[str, Any], graph_index: int) -> None:
        given = set(listed(fields["inputs"]))
        given.update(i for op in listed(fields["operators"]) for i in listed(op.fields["outputs"]))
        values = self.tensors[graph_index] = []
        read = partial(read_tensor, graph, tells_ranks=tells_ranks(listed(fields["tensors"])))
        for index, table in enumerate(listed(fields["tensors"])):
            try:
                raw = self.buffer(table.fields["buffer"])
                values.append(read(table, index, raw, is_given=index in given))
            except BevelError as error:
                raise BevelError(f"tensor {quoted(text(table.fields['name']))}: {error}") from None
        for tensor in filter(None, map(stored, values)):
            details = tensor.details.fields if tensor.details else {}
            for field in ("scales", "zero_points"):
                if details.get(field, -1) >= 0:
                    tensor.linked[field] = self.tensor(graph_index, details[field])

    def node(self, graph: Graph, operator: Table, id: int, scope: str) -> Node:
        fields, graph_index = operator.fields, graph.meta["subgraph index"]
        code = item_at(self.fields["operator_codes"], fields["opcode_index"], "operator code")
        domain, name = self.operator_name(code.fields)
        path = f"{scope}/{id}".lstrip("/")
        attributes = read_options(operator, lambda i, name: self.graph(i, f"{path}/{name}"))
        custom = self.stored_bytes(
            fields["custom_options"],
            fields["large_custom_options_offset"],
            fields["large_custom_options_size"],
        )
        if custom is not None:
            attributes["custom_options"] = custom
        node = Node(graph, f"{domain}.{name}", domain, code.fields["version"], attributes)
        node.inputs, node.outputs, intermediates = (
            tuple(None if i == -1 else self.tensor(graph_index, i) for i in listed(fields[side]))
            for side in ("inputs", "outputs", "intermediates")
        )
        node.id, node.name = id, next((value.name for value in present(node.outputs)), "")
        node.origins = (Origin(id, node.name, name, scope),)
        node.meta = {"operator": operator, "index": id, "intermediates": intermediates}
        return node

    def operator_name(self, code: dict[str, Any]) -> tuple[str, str]:
        """Old files have only the 8-bit code. Circle's own operators are the negative ones."""
        codes = code["builtin_code"], code["deprecated_builtin_code"]
        number = codes[0] if codes[0] < 0 else codes[1] if codes[1] < 0 else max(codes)
        name = self.schema.name("BuiltinOperator", number)
        if name == "CUSTOM":
            return CUSTOM_DOMAIN, text(code["custom_code"])
        return "circle" if number < 0 else "tflite", name
